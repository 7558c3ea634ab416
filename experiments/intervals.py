"""How sure a gain in BLEU is, given the luck of the seeds and the choice of test sentences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU

_RESAMPLES = 1000


class Gain(NamedTuple):
    mean: float
    margin: float | None
    """Half the 95% interval. One seed tells nothing of the others, so it has none."""

    def __str__(self) -> str:
        if self.margin is None:
            return f"{self.mean:+.2f}"
        return (
            f"{self.mean:+.2f} ({self.mean - self.margin:+.2f} to {self.mean + self.margin:+.2f})"
        )

    def verdict(self) -> str:
        if self.margin is None:
            return "none: one seed"
        if abs(self.mean) <= self.margin:
            return "not shown"
        return "held" if self.mean > 0 else "reversed"


class Scored(NamedTuple):
    by_seed: Sequence[float]
    resampled: np.ndarray  # [resamples]: the mean over the seeds


def resampled_bleu(
    metric: BLEU, hypotheses: Sequence[str], references: Sequence[str], seed: int
) -> np.ndarray:
    """BLEU on sentences drawn with replacement. One `seed` draws the same for every system."""
    pairs = zip(hypotheses, references, strict=True)
    scores = [metric.corpus_score([text], [[reference]]) for text, reference in pairs]
    counts = np.array([[*one.counts, *one.totals, one.sys_len, one.ref_len] for one in scores])
    size = len(scores)
    draws = np.random.default_rng(seed).multinomial(size, [1 / size] * size, _RESAMPLES)
    return np.array(
        [
            BLEU.compute_bleu(row[:4], row[4:8], *row[8:], smooth_method="exp").score
            for row in (draws @ counts).tolist()
        ]
    )


def gain_over(system: Scored, baseline: Scored) -> Gain:
    """A Welch interval. Its variance sums the seeds' and that of a paired bootstrap."""
    mean = float(np.mean(system.by_seed) - np.mean(baseline.by_seed))
    seeds = np.array([len(system.by_seed), len(baseline.by_seed)])
    if seeds.min() < 2:
        return Gain(mean, None)
    of_seeds = np.array([np.var(one.by_seed, ddof=1) for one in (system, baseline)]) / seeds
    variance = of_seeds.sum() + np.var(system.resampled - baseline.resampled)
    freedom = variance**2 / (of_seeds**2 / (seeds - 1)).sum() if of_seeds.any() else _RESAMPLES
    quantile = np.quantile(np.abs(np.random.default_rng(0).standard_t(freedom, 10**6)), 0.95)
    return Gain(mean, float(quantile * variance**0.5))
