"""Saves checkpoints: on schedule, at each validation, and where training stops."""

from typing import Any

from optimized_transformer.training.callbacks.base import RunCallback, RunState
from optimized_transformer.training.callbacks.reading import Reading
from optimized_transformer.training.checkpoints import Checkpoints


class Saving(RunCallback):
    def __init__(self, state: RunState, checkpoints: Checkpoints, reading: Reading):
        super().__init__(state)
        self.checkpoints, self.reading = checkpoints, reading
        self._saved = self._moment()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        due = self.is_due(self.settings.checkpoint_every) or self.is_due(
            self.settings.validate_every
        )
        # In a run of skipped steps, saving could push the last good checkpoint out.
        if (due and self.progress.good_steps) or self.model.stop_training:
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # A stop is saved before EarlyStopping can put earlier weights back.
        if self.model.stop_training or self._saved[0] == self.progress.step:
            self._save()

    def _moment(self) -> tuple[int, float | None]:
        """A user's callback may change the rate after this step's checkpoint."""
        return self.progress.step, self.progress.callbacks_rate

    def _save(self) -> None:
        if self._saved != self._moment():
            self.reading.catch_up()
            self.checkpoints.save(self.progress)
            self._saved = self._moment()
