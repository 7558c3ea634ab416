"""Writes each validation's scores, samples and attention maps to TensorBoard."""

from typing import Any

from optimized_transformer.training.best import BestWeights
from optimized_transformer.training.board import Board
from optimized_transformer.training.callbacks.base import RunCallback, RunState
from optimized_transformer.training.validation import METRICS


class DevSummaries(RunCallback):
    def __init__(self, state: RunState, best: BestWeights, board: Board):
        super().__init__(state)
        self.best, self.board = best, board
        self._written = len(self.progress.validations)

    def on_train_begin(self, logs: Any = None) -> None:
        self._write_if_new()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._write_if_new()

    def _write_if_new(self) -> None:
        if self._written == len(self.progress.validations):
            return
        self._written = len(self.progress.validations)
        step, scores, validator = self.progress.step, self.best.last_scores, self.best.validator
        self.board.samples(step, validator.samples)
        for number, attention in enumerate(validator.attention_maps()):
            self.board.attention(step, number, attention)
        by_corpus = {f"dev/{name}": own for name, own in scores["by_corpus"].items()}
        for group, own in ({"dev": scores} | by_corpus).items():
            self.board.scalars(step, group, {name: own[name] for name in METRICS})
