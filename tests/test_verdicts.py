import numpy as np
import pytest
import toys

from experiments.intervals import Gain, Scored, gain_over, resampled_bleu
from experiments.tuning import DROPOUT, RATE, Trial, read_trials, tuned_changes, write_trials
from optimized_transformer.evaluation import scoring

STEADY = np.zeros(10)


def test_without_noise_from_sentences_the_interval_is_students():
    gain = gain_over(Scored([4, 5, 6], STEADY), Scored([1, 2, 3], STEADY))
    assert gain == pytest.approx((3, 2.776 * (2 / 3) ** 0.5), rel=0.01)


def test_equal_systems_get_a_verdict_once_in_twenty_at_most():
    """Each trial draws three seeds a side, and a test set that favours one system."""
    generator = np.random.default_rng(1)
    resampled = generator.normal(0, 0.4, 1000)
    verdicts = [
        gain_over(
            Scored(generator.normal(generator.normal(0, 0.4), 0.5, 3), resampled),
            Scored(generator.normal(0, 0.5, 3), np.zeros(1000)),
        ).verdict()
        for _ in range(300)
    ]
    assert 0.92 < verdicts.count("not shown") / 300 < 0.99


def test_one_seed_gives_no_verdict():
    gain = gain_over(Scored([30], STEADY), Scored([1, 2, 3], STEADY))
    assert (str(gain), gain.verdict()) == ("+28.00", "none: one seed")
    assert [Gain(mean, 1).verdict() for mean in (2, 0.9, -2)] == ["held", "not shown", "reversed"]


def test_resamples_scatter_around_the_corpus_score():
    references = [target for _, target in toys.pairs(300)]
    hypotheses = [line.replace("six", "ten") for line in references]
    bleu = scoring.score(hypotheses, [references], "en")["bleu"]
    resampled = resampled_bleu(scoring.bleu_metric("en"), hypotheses, references, 0)
    assert resampled.mean() == pytest.approx(bleu, abs=0.2) and 1 < resampled.std() < 3


def test_the_best_trial_on_dev_serves_a_system_and_its_variants(tmp_path):
    tried = [Trial(20.5, 1e-5, 0.1, 100), Trial(21.0, 6e-3, 0.25, 100)]
    write_trials(tmp_path / "tuned.toml", {"optimized": tried, "a.b": tried})
    trials = read_trials(tmp_path / "tuned.toml")
    assert trials["a.b"] == tried[::-1] and not tuned_changes(trials, "rnn")
    for system in ("optimized", "literal"):
        assert tuned_changes(trials, system) == {RATE: 6e-3, DROPOUT: 0.25}
