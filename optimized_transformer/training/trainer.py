"""The training step, as a Keras model whose `fit` drives it."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from optimized_transformer.config import Settings, TrainingSettings
from optimized_transformer.models import TranslationModel
from optimized_transformer.training.gradients import BatchGradients, Totals


class Controls(NamedTuple):
    """What a callback sets before each step. As inputs, they never cause a new compilation."""

    step: int = 0
    learning_rate: float = 0.0
    dense: bool = False
    loss_scale: float = 1.0


def make_optimizer(settings: TrainingSettings) -> keras.Optimizer:
    if settings.optimizer == "nesterov":
        return keras.optimizers.SGD(momentum=0.99, nesterov=True)
    if settings.optimizer == "muon":
        return keras.optimizers.Muon(adam_beta_2=0.98, epsilon=1e-9, exclude_layers=["table"])
    return keras.optimizers.Adam(beta_1=0.9, beta_2=0.98, epsilon=1e-9)


class Trainer(keras.Model):
    """One step sums `accumulate` batches on each replica, and weighs every token alike.

    Stock `fit` turns XLA off under `tf.distribute`, and fails on several workers. So Keras
    sees no strategy: the step enters it, and only the sum across replicas is outside XLA.
    `model` must have been built in the strategy's scope.
    """

    def __init__(
        self, model: TranslationModel, settings: Settings, strategy: tf.distribute.Strategy
    ):
        super().__init__()
        self.model, self.settings, self.strategy = model, settings.training, strategy
        self.built = True
        self.controls = Controls()
        with strategy.scope():
            optimizer = make_optimizer(self.settings)
            optimizer.build(model.trainable_weights)
        self.compile(optimizer=optimizer, jit_compile=True, auto_scale_loss=False)
        if not self.jit_compile or tf.config.functions_run_eagerly():
            raise RuntimeError("Training needs XLA, but it has been turned off")
        self.batch_gradients = tf.function(
            BatchGradients(model, settings).__call__, jit_compile=True, autograph=False
        )
        self._apply = tf.function(self._update_weights, jit_compile=True, autograph=False)
        self._step = tf.function(self._step_everywhere, autograph=False)

    @property
    def batches_per_step(self) -> int:
        return self.strategy.num_replicas_in_sync * self.settings.accumulate

    def grouped(self, batches: tf.data.Dataset) -> tf.data.Dataset:
        """One element a step: its batches stacked, with the shape to cut each one back to."""
        shaped = batches.map(lambda s, t: (s, t, tf.concat([tf.shape(s), tf.shape(t)[1:]], 0)))
        steps = shaped.padded_batch(self.batches_per_step, drop_remainder=True).prefetch(8)
        options = tf.data.Options()
        options.autotune.enabled = False  # Its sleeping thread would delay the exit by a minute.
        return steps.with_options(options)

    def make_train_function(self, force: bool = False) -> None:
        self.train_function = lambda iterator: self.train_step(next(iterator))

    def train_step(self, data: tuple[tf.Tensor, ...]) -> dict[str, float]:
        step, rate, dense, scale = self.controls
        key = tf.constant([self.settings.seed, step * self.batches_per_step], tf.int32)
        if not hasattr(self, "_traced_step"):  # Once, with open shapes.
            specs = [tf.TensorSpec([None] * part.shape.rank, tf.int32) for part in data]
            self._traced_step = self._step.get_concrete_function(
                *specs, key, tf.constant(rate), tf.constant(dense), tf.constant(scale)
            )
        results = self._traced_step(*data, key, *map(tf.constant, (rate, dense, scale)))
        return dict(zip((*Totals._fields, "gradient_norm"), results.numpy().tolist(), strict=True))

    def _step_everywhere(self, *inputs: tf.Tensor) -> tf.Tensor:
        results = self.strategy.experimental_local_results(
            self.strategy.run(self._replica_step, inputs)
        )[0]
        self.optimizer.iterations.assign_add(tf.cast(tf.math.is_finite(results[-1]), tf.int64))
        return results

    def _replica_step(self, *inputs: tf.Tensor) -> tf.Tensor:
        sources, targets, shapes, key, rate, dense, loss_scale = inputs
        replica, accumulate = tf.distribute.get_replica_context(), self.settings.accumulate
        scale = loss_scale / self.settings.batch_tokens  # Near a mean, for float16's range.
        summed: Any = None
        for index in range(accumulate):
            own = tf.cast(replica.replica_id_in_sync_group, tf.int32) * accumulate + index
            rows, source_length, target_length = tf.unstack(shapes[own], 3)
            with tf.control_dependencies(
                tf.nest.flatten(summed) if summed else []
            ):  # One at a time.
                result = self.batch_gradients(
                    sources[own, :rows, :source_length],
                    targets[own, :rows, :target_length],
                    key + tf.stack([0, own]),
                    dense,
                    scale,
                )
            summed = tf.nest.map_structure(tf.add, summed, result) if summed else result
        if self.strategy.num_replicas_in_sync > 1:
            summed = replica.all_reduce("sum", summed)
        gradients, totals = summed
        tokens = tf.maximum(Totals(*tf.unstack(totals)).target_tokens, 1)
        norm = self._apply(gradients, 1 / (scale * tokens), rate)
        return tf.concat([totals, [norm]], 0)

    def _update_weights(
        self, gradients: list[tf.Tensor], factor: tf.Tensor, rate: tf.Tensor
    ) -> tf.Tensor:
        """Clips and applies `gradients * factor`, unless they overflowed. Returns their norm."""
        norm = tf.linalg.global_norm(gradients) * factor
        if self.settings.clip_norm:
            factor *= tf.minimum(1.0, self.settings.clip_norm / norm)

        def update() -> None:
            for gradient, weight in zip(gradients, self.model.trainable_weights, strict=True):
                self.optimizer.update_step(gradient * factor, weight, rate)

        tf.cond(tf.math.is_finite(norm), update, lambda: None)
        return norm
