"""Stored outputs, and the scores that follow from them."""

import functools
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from experiments.intervals import Gain, Scored, gain_over, resampled_bleu
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.evaluation import scoring
from optimized_transformer.text.lines import read_lines


class Results:
    """`runs` has each system's output folders, one a seed. Every figure is read from there."""

    def __init__(
        self, data: PreparedData, runs: dict[str, list[Path]], tokenize: str | None = None
    ):
        self.data, self.runs, self.tokenize = data, runs, tokenize
        self.language = data.languages.target_language
        self.sets = sorted(data.manifest.sets.keys() - {"dev"})
        self.scores = functools.cache(self._scores)
        self.scored = functools.cache(self._scored)

    def record(self, system: str, name: str, seed_index: int = 0) -> dict[str, Any]:
        return json.loads((self.runs[system][seed_index] / f"{name}.json").read_bytes())

    def dev_bleu(self, system: str) -> float:
        """Greedy, at the best validation, as a mean over the seeds."""
        records = (self.record(system, "training", i) for i in range(len(self.runs[system])))
        return statistics.mean(record["best"]["bleu"] for record in records)

    def hypotheses(self, run: Path, *sets: str) -> list[str]:
        return [line for name in sets for line in read_lines(run / f"{name}.txt")]

    def references(self, *sets: str) -> list[str]:
        return [line for name in sets for line in self.data.read_set(name)[1]]

    def score(self, hypotheses: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
        return scoring.score(hypotheses, [references], self.language, tokenize=self.tokenize)

    def _scores(self, run: Path, name: str) -> dict[str, Any]:
        return self.score(self.hypotheses(run, name), self.references(name))

    def by_seed(self, system: str, metric: str = "bleu", sets: Sequence[str] = ()) -> list[float]:
        """The mean over the test sets, for each seed."""
        return [
            statistics.mean(self.scores(run, name)[metric] for name in sets or self.sets)
            for run in self.runs[system]
        ]

    def gain(self, system: str, baseline: str) -> Gain:
        return gain_over(self.scored(system), self.scored(baseline))

    def _scored(self, system: str) -> Scored:
        metric = scoring.bleu_metric(self.language, self.tokenize)
        resampled = [
            resampled_bleu(metric, self.hypotheses(run, name), self.references(name), number)
            for run in self.runs[system]
            for number, name in enumerate(self.sets)
        ]
        return Scored(self.by_seed(system), np.mean(resampled, axis=0))


def mean_and_spread(values: Sequence[float]) -> str:
    spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.2f}{spread}"
