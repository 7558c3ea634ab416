"""Watches for gradients that are not finite: scales the float16 loss, and ends a lost run."""

import logging
from typing import Any

from optimized_transformer.errors import UserError
from optimized_transformer.training.callbacks.base import RunCallback
from optimized_transformer.training.totals import Totals

logger = logging.getLogger(__name__)

MAX_SKIPPED_STEPS = 25
_FIRST_LOSS_SCALE = 2.0**15
_STEPS_TO_DOUBLE_LOSS_SCALE = 2000


class OverflowGuard(RunCallback):
    def on_train_begin(self, logs: Any = None) -> None:
        self._skipped = 0
        self._scales = self.model.network.compute_dtype == "float16"
        scale = self.progress.loss_scale  # One, until the run has trained in float16.
        if not self._scales:
            scale = 1.0
        elif scale == 1:
            scale = _FIRST_LOSS_SCALE
        self._set_scale(scale)

    def note(self, step: int, totals: Totals) -> None:
        progress = self.progress
        if totals.updates:
            self._skipped = 0
            progress.good_steps += 1
            if self._scales and progress.good_steps % _STEPS_TO_DOUBLE_LOSS_SCALE == 0:
                self._set_scale(2 * progress.loss_scale)
            return
        self._skipped += 1
        progress.good_steps = 0
        if self._scales:
            self._set_scale(progress.loss_scale / 2)
        logger.warning("Step %d is skipped: its gradient is not finite.", step)
        if self._skipped >= MAX_SKIPPED_STEPS:
            raise UserError(
                f"training diverged: {self._skipped} gradients in a row were not finite. The last "
                "good checkpoint is kept; try a lower training.learning_rate"
            )

    def _set_scale(self, scale: float) -> None:
        self.progress.loss_scale = scale
        self.model.loss_scale.assign(scale)
