"""The callback that schedules, logs, validates, saves and stops a run."""

import collections
import datetime
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from optimized_transformer.errors import UserError
from optimized_transformer.runs import Progress, Run, Validation
from optimized_transformer.storage import write_arrays
from optimized_transformer.training import schedule
from optimized_transformer.training.board import Board
from optimized_transformer.training.checkpoints import Checkpoints
from optimized_transformer.training.cluster import Cluster
from optimized_transformer.training.trainer import Controls
from optimized_transformer.training.validation import Validator

logger = logging.getLogger(__name__)

MAX_SKIPPED_STEPS = 25
_STEPS_TO_DOUBLE_LOSS_SCALE = 2000
_PROFILED_STEPS = 5
_MEANS = ("loss", "accuracy", "output_support", "gold_in_support", "attention_support")


class Supervisor(keras.callbacks.Callback):
    """Runs on every worker. Only the chief has a `board`, and only it writes to the run."""

    def __init__(
        self,
        run: Run,
        progress: Progress,
        cluster: Cluster,
        checkpoints: Checkpoints,
        validator: Validator,
        board: Board | None,
    ):
        super().__init__()
        self.run, self.progress, self.cluster = run, progress, cluster
        self.checkpoints, self.validator, self.board = checkpoints, validator, board
        self.settings, self.training = run.info.settings, run.info.settings.training
        self.signal = 0  # Set by a signal handler.
        self._skipped = 0
        self._window: dict[str, float] = collections.defaultdict(float)
        self._step_times: collections.deque[float] = collections.deque(maxlen=200)
        self._clock = time.monotonic()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step, seconds = self.progress.step, self.progress.seconds
        rate = schedule.learning_rate(self.training, step, seconds)
        dense = schedule.in_dense_start(self.settings, step, seconds)
        self.model.controls = Controls(step, rate, dense, self.progress.loss_scale)
        if self.board and self.training.profile_step:
            self.board.profile(0 <= step + 1 - self.training.profile_step < _PROFILED_STEPS)
        self._step_started = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        progress, training = self.progress, self.training
        now = time.monotonic()
        progress.step += 1
        self._record(logs, now - self._step_started)
        elapsed, signal = self.cluster.largest([now - self._clock, self.signal])
        self._clock, self.signal = now, self.signal or int(signal)
        progress.seconds += elapsed

        spent = schedule.budget_used(training, progress.step, progress.seconds) >= 1
        if self.board and (spent or progress.step % training.log_every == 0):
            self._log(self.board)
        validating = spent or progress.step % training.validate_every == 0
        if validating:
            if self.board:
                self._validate(self.board)
            progress.stale_validations = int(
                self.cluster.largest([progress.stale_validations if self.board else 0])[0]
            )
        progress.finished = is_finished(self.run, progress)
        if progress.finished and self.board:
            self._try_average()
        due = validating or signal or progress.step % training.checkpoint_every == 0
        # In a run of skipped steps, saving could push the last good checkpoint out.
        if self.board and due and (not self._skipped or progress.finished or signal):
            self.checkpoints.save(progress)
        self.model.stop_training = bool(progress.finished or signal)

    def _record(self, logs: Mapping[str, float], seconds: float) -> None:
        progress, scaling = self.progress, self.model.model.compute_dtype == "float16"
        self._step_times.append(seconds)
        if math.isfinite(logs["gradient_norm"]):
            self._skipped = 0
            progress.target_tokens += round(logs["target_tokens"])
            progress.good_steps += 1
            if scaling and progress.good_steps % _STEPS_TO_DOUBLE_LOSS_SCALE == 0:
                progress.loss_scale *= 2
            for name, value in {**logs, "steps": 1, "seconds": seconds}.items():
                self._window[name] += value
            return
        self._skipped += 1
        progress.good_steps = 0
        progress.loss_scale /= 2 if scaling else 1
        logger.warning("Step %d is skipped: its gradient is not finite.", progress.step)
        if self._skipped >= MAX_SKIPPED_STEPS:
            raise UserError(
                f"training diverged: {self._skipped} gradients in a row were not finite. The last "
                "good checkpoint is kept; try a lower training.learning_rate"
            )

    def _log(self, board: Board) -> None:
        window, progress = self._window, self.progress
        if not window:
            return
        values = {name: window[name] / max(window["target_tokens"], 1) for name in _MEANS} | {
            "learning_rate": self.model.controls.learning_rate,
            "gradient_norm": window["gradient_norm"] / window["steps"],
            "tokens_per_second": window["target_tokens"] / window["seconds"],
            "padding_share": window["padding"] / window["slots"],
        }
        window.clear()
        board.scalars(progress.step, "train", values)
        left = (self.training.steps - progress.step) * float(np.median(self._step_times))
        if self.training.max_minutes:
            left = min(left, max(0, 60 * self.training.max_minutes - progress.seconds))
        logger.info(
            "step %d/%d  loss %.3f  accuracy %.1f%%  %.0f tokens/s  %s left",
            *(progress.step, self.training.steps, values["loss"], 100 * values["accuracy"]),
            *(values["tokens_per_second"], datetime.timedelta(seconds=round(left))),
        )

    def _validate(self, board: Board) -> None:
        progress = self.progress
        weights = {
            name: weight.numpy() for name, weight in self.model.model.named_weights().items()
        }
        result, scores = self._score(weights)
        progress.validations.append(result)
        self.validator.show(board, progress.step)
        board.scalars(
            progress.step, "dev", {k: scores[k] for k in ("bleu", "chrf", "length_ratio")}
        )
        logger.info("step %d  dev BLEU %.2f  chrF %.2f", progress.step, result.bleu, result.chrf)

        # Weights from the dense start stand in only until there are some trained as the model.
        best = progress.best
        provisional = not best or schedule.in_dense_start(
            self.settings, best.step - 1, best.seconds
        )
        if provisional or (best and (result.bleu, result.chrf) > (best.bleu, best.chrf)):
            self._keep(weights, result, scores, is_average=False)
            progress.stale_validations = 0
        else:
            progress.stale_validations += 1

    def _try_average(self) -> None:
        """Keeps the mean of the last checkpoints and the present weights if it is best on dev."""
        progress, count = self.progress, self.training.average_checkpoints
        steps = [
            step
            for step in self.run.checkpoint_steps()
            if step < progress.step and not schedule.in_dense_start(self.settings, step - 1)
        ][1 - count :]
        if count < 2 or not steps or not progress.best:
            return
        earlier, share = self.checkpoints.average(steps), 1 / (len(steps) + 1)
        weights = {
            name: share * weight.numpy() + (1 - share) * earlier[name]
            for name, weight in self.model.model.named_weights().items()
        }
        result, scores = self._score(weights)
        logger.info("The mean of %d checkpoints has dev BLEU %.2f.", len(steps) + 1, result.bleu)
        if result.bleu > progress.best.bleu:
            self._keep(weights, result, scores, is_average=True)

    def _score(self, weights: dict[str, np.ndarray]) -> tuple[Validation, dict[str, Any]]:
        scores = self.validator.score(weights)
        when = self.progress.model_dump(include={"step", "seconds", "target_tokens"})
        return Validation(**when, bleu=scores["bleu"], chrf=scores["chrf"]), scores

    def _keep(
        self, weights: dict[str, np.ndarray], result: Validation, scores: Any, is_average: bool
    ) -> None:
        write_arrays(self.run.weights_path, weights)
        self.progress.best, self.progress.best_is_average = result, is_average
        self.progress.best_signature = scores["signatures"]["bleu"]


def is_finished(run: Run, progress: Progress) -> bool:
    training = run.info.settings.training
    out_of_patience = 0 < training.patience <= progress.stale_validations
    return out_of_patience or schedule.budget_used(training, progress.step, progress.seconds) >= 1
