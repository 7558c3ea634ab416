"""Reads the steps' totals, but only when they are needed, so that a GPU is never left idle."""

from collections.abc import Callable
from typing import Any

from optimized_transformer.training.callbacks.base import RunCallback, RunState
from optimized_transformer.training.totals import NO_TOTALS, Totals


class Reading(RunCallback):
    """Counts the tokens, tells `listeners` of each step, and puts the epoch's means in the logs."""

    def __init__(self, state: RunState, each_step: bool):
        super().__init__(state)
        self.each_step = each_step
        self.listeners: list[Callable[[int, Totals], None]] = []
        self._epoch = NO_TOTALS

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = NO_TOTALS

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        settings = self.settings
        periods = (settings.log_every, settings.validate_every, settings.checkpoint_every)
        if self.each_step or any(map(self.is_due, periods)):
            self.catch_up()
            logs.update(self._epoch.means())

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(self._epoch.means())

    def catch_up(self) -> None:
        unread = self.model.read_totals()
        for step, totals in enumerate(unread, self.progress.step - len(unread) + 1):
            self.progress.target_tokens += round(totals.target_tokens)
            self._epoch = self._epoch.plus(totals)
            for listener in self.listeners:
                listener(step, totals)
