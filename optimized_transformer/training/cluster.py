"""The devices and machines that train together."""

import json
import os
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from optimized_transformer.errors import UserError
from optimized_transformer.ops.targets import Target
from optimized_transformer.training.bfloat16 import cpu_has_bfloat16


class Cluster:
    """Several machines where `TF_CONFIG` is set; otherwise every GPU here, or the CPU."""

    def __init__(
        self, strategy: tf.distribute.Strategy | None = None, target: Target | None = None
    ):
        self.strategy = strategy or _strategy()
        self.has_workers = isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy)
        self.is_chief = self.strategy.extended.should_checkpoint
        self.replicas = self.strategy.num_replicas_in_sync
        self.target: Target = target or ("gpu" if tf.config.get_visible_devices("GPU") else "cpu")
        self._gather = tf.function(self._gather_from_all, autograph=False)

    def largest(self, values: Sequence[float]) -> list[float]:
        """The maximum of each value over the workers, so that all take the same decision."""
        if not self.has_workers:
            return list(values)
        return (
            self._gather(tf.constant([list(map(float, values))], tf.float64))
            .numpy()
            .max(0)
            .tolist()
        )

    def _gather_from_all(self, values: tf.Tensor) -> tf.Tensor:
        return self.strategy.gather(self.strategy.run(tf.identity, (values,)), axis=0)

    def describe(self) -> str:
        """Such as "2 x NVIDIA H100" or "the CPU"."""
        names = [detail.get("device_name", "GPU") for detail in _gpu_details()]
        own = (
            " and ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
            or "the CPU"
        )
        return own if self.replicas == 1 else f"{own}, with {self.replicas} replicas in all"

    def precision(self, setting: str) -> str:
        """Resolves "auto": bfloat16 as far as the device gains by it, else float32."""
        if setting != "auto":
            return setting
        if self.target == "cpu":
            return "bfloat16_products" if cpu_has_bfloat16() else "float32"
        capabilities = [detail.get("compute_capability", (0, 0)) for detail in _gpu_details()]
        return "mixed_bfloat16" if capabilities and min(capabilities) >= (8, 0) else "float32"


def _gpu_details() -> list[dict[str, Any]]:
    gpus = tf.config.get_visible_devices("GPU")
    return [tf.config.experimental.get_device_details(gpu) for gpu in gpus]


def _strategy() -> tf.distribute.Strategy:
    if config := os.environ.get("TF_CONFIG"):
        try:
            if json.loads(config).get("cluster"):
                return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, KeyError, AttributeError) as error:
            raise UserError(f"TF_CONFIG is not a valid cluster: {error}") from None
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()
