"""Sets the learning rate and the dense start before each step."""

from typing import Any

import numpy as np

from optimized_transformer.training import schedule
from optimized_transformer.training.callbacks.base import RunCallback, RunState


class Scheduling(RunCallback):
    """Once another callback has set the rate, the rate is that callback's to keep."""

    def __init__(self, state: RunState, has_rivals: bool):
        super().__init__(state)
        self.has_rivals = has_rivals  # Reading the rate makes the host wait for the device.
        self._rate = 0.0  # As this callback left it.

    def on_train_begin(self, logs: Any = None) -> None:
        self._set_rate(self.progress.callbacks_rate or self.settings.learning_rate)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.note_rate()
        progress = self.progress
        if progress.callbacks_rate is None:
            self._set_rate(schedule.learning_rate(self.settings, progress.step, progress.seconds))
        self.model.dense = schedule.in_dense_start(self.run.info, progress.step, progress.seconds)

    def note_rate(self, *_: Any) -> None:
        """Also called between users' callbacks and a checkpoint, which must have their rate."""
        if self.has_rivals and (present := self._present_rate()) != self._rate:
            self.progress.callbacks_rate = self._rate = present

    def _set_rate(self, rate: float) -> None:
        self.model.optimizer.learning_rate = self._rate = float(np.float32(rate))

    def _present_rate(self) -> float:
        return float(self.model.optimizer.learning_rate.numpy())
