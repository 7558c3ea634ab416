"""Counts steps and seconds."""

import time
from typing import Any

from optimized_transformer.training.callbacks.base import RunCallback


class Counting(RunCallback):
    def on_train_begin(self, logs: Any = None) -> None:
        self._clock = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.monotonic()
        (elapsed,) = self.cluster.largest([now - self._clock])  # Every worker keeps one time.
        self._clock = now
        self.progress.step += 1
        self.progress.seconds += elapsed
