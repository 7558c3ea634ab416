"""Reports the means of the last `log_every` steps, to TensorBoard and to whoever watches."""

import datetime
import logging
import statistics
import time
from typing import Any

from optimized_transformer.progress import progress_bar
from optimized_transformer.training.board import Board
from optimized_transformer.training.callbacks.base import RunCallback, RunState
from optimized_transformer.training.totals import NO_TOTALS, Totals

logger = logging.getLogger(__name__)

_PACE_STEPS = 10


class Reporting(RunCallback):
    """A terminal or notebook gets a bar, and a log file gets a line for each report."""

    def __init__(self, state: RunState, board: Board):
        super().__init__(state)
        self.board = board
        self.bar = progress_bar(None, self.settings.steps, "steps", initial=self.progress.step)
        self._totals, self._step_times = NO_TOTALS, list[float]()
        self._forecast_step = self.progress.step + _PACE_STEPS

    def note(self, step: int, totals: Totals) -> None:
        self._totals = self._totals.plus(totals)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._started = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._step_times.append(time.monotonic() - self._started)
        self.bar.update()
        if self.progress.step == self._forecast_step:
            self._forecast()
        if self.is_due(self.settings.log_every) and self._totals.updates:
            self._report()
            self._totals, self._step_times = NO_TOTALS, []

    def _forecast(self) -> None:
        if self.cluster.target == "cpu":  # A GPU's pace shows only in a report, which waits for it.
            left = self._time_left()
            logger.info("%s steps: about %s to go, at this pace.", f"{self.settings.steps:,}", left)

    def _report(self) -> None:
        values = self._totals.means()
        values["learning_rate"] = float(self.model.optimizer.learning_rate.numpy())
        values["tokens_per_second"] = self._totals.target_tokens / sum(self._step_times)
        step = self.progress.step
        self.board.scalars(step, "train", values)
        status = (
            "loss {loss:.3f}  accuracy {accuracy:.1%}  {tokens_per_second:.0f} tokens/s".format(
                **values
            )
        )
        if self.bar.disable:
            logger.info(
                "step %d/%d  %s  %s left", step, self.settings.steps, status, self._time_left()
            )
        else:
            self.bar.set_postfix_str(status)

    def _time_left(self) -> datetime.timedelta:
        # On a GPU only the step that reads the totals waits, for all the others too.
        average = statistics.mean if self.cluster.target == "gpu" else statistics.median
        left = (self.settings.steps - self.progress.step) * average(self._step_times)
        if self.settings.max_minutes:
            left = min(left, max(0, 60 * self.settings.max_minutes - self.progress.seconds))
        return datetime.timedelta(seconds=round(left))
