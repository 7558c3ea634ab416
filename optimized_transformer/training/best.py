"""The run's `weights.npz`, which only weights that score better on dev replace."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from optimized_transformer.errors import UserError
from optimized_transformer.store.files import write_arrays
from optimized_transformer.store.runs import Progress, Run, Validation
from optimized_transformer.training.validation import Validator

logger = logging.getLogger(__name__)

Weights = Mapping[str, np.ndarray]


class BestWeights:
    """Keeps the file and `progress.best` in step."""

    def __init__(self, run: Run, progress: Progress, validator: Validator):
        self.run, self.progress, self.validator = run, progress, validator
        self.last_scores: dict[str, Any] = {}

    def score_stored(self) -> None:
        """Sets the score to beat from the file itself, which may be newer than the checkpoint."""
        recorded, self.progress.best = self.progress.best, None
        if not self.run.weights_path.exists():
            return
        try:
            weights = self.run.weights()
        except UserError as error:
            logger.warning("The best weights will be replaced: %s", error)
            return
        result = self._score(weights)
        scores = result.model_dump(include={"bleu", "chrf", "bleu_by_corpus"})
        self.progress.best = (recorded or result).model_copy(update=scores)
        self.progress.best_signature = self.last_scores["signatures"]["bleu"]

    def offer(self, weights: Weights, is_average: bool = False) -> Validation:
        """Scores `weights`. If they are kept, the result is `progress.best` itself."""
        progress, result = self.progress, self._score(weights)
        best = progress.best
        ahead = not best or (result.bleu, result.chrf) > (best.bleu, best.chrf)
        # After a crash between the two files, the same weights come by again.
        repeated = best and not ahead and result.bleu == best.bleu and self._are_stored(weights)
        if ahead:
            write_arrays(self.run.weights_path, weights)
        if ahead or repeated:
            progress.best, progress.best_is_average = result, is_average
            progress.best_signature = self.last_scores["signatures"]["bleu"]
        return result

    def _are_stored(self, weights: Weights) -> bool:
        stored = self.run.weights()
        return all(np.array_equal(stored[name], array) for name, array in weights.items())

    def _score(self, weights: Weights) -> Validation:
        scores = self.last_scores = self.validator.score(weights)
        when = self.progress.model_dump(include={"step", "seconds", "target_tokens"})
        each = {name: own["bleu"] for name, own in scores["by_corpus"].items()}
        return Validation(**when, bleu=scores["bleu"], chrf=scores["chrf"], bleu_by_corpus=each)
