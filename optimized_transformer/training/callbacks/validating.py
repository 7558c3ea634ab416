"""Scores the weights on dev, keeps the best, and counts validations without a new best."""

import logging
from typing import Any

from optimized_transformer.store.runs import Validation
from optimized_transformer.training import schedule
from optimized_transformer.training.best import BestWeights
from optimized_transformer.training.callbacks.base import RunCallback, RunState

logger = logging.getLogger(__name__)


class Validating(RunCallback):
    """Only the chief has `best`. Every worker's epoch logs get "val_bleu" and "val_chrf"."""

    def __init__(self, state: RunState, best: BestWeights | None):
        super().__init__(state)
        self.best = best
        self._logs: dict[str, float] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.best:
            return
        self.best.score_stored()
        if self.run.info.fine_tuned and self.progress.step == 0:
            self._validate(self.best)  # The parent's is the score to beat.

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self.is_due(self.settings.validate_every):
            return
        progress, outcome = self.progress, [0.0, 0.0, 0.0]
        if self.best:
            result = self._validate(self.best)
            # A sparse output has yet to show what it can do while it trains as softmax.
            early = schedule.in_dense_start(self.run.info, progress.step - 1, progress.seconds)
            stale = 0 if result is progress.best or early else progress.stale_validations + 1
            outcome = [result.bleu, result.chrf, stale]
        bleu, chrf, stale_count = self.cluster.largest(outcome)
        self._logs = {"val_bleu": bleu, "val_chrf": chrf}
        progress.stale_validations = int(stale_count)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(self._logs)

    def _validate(self, best: BestWeights) -> Validation:
        result = best.offer(self.present_weights())
        self.progress.validations.append(result)
        line = f"step {result.step}  dev BLEU {result.bleu:.2f}  chrF {result.chrf:.2f}"
        each = (f"  {name}: BLEU {bleu:.2f}" for name, bleu in result.bleu_by_corpus.items())
        logger.info("%s%s", line, "".join(each))
        return result
