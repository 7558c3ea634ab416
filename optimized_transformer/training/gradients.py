"""The gradient of one batch: the part of a training step that XLA compiles for each shape."""

from typing import NamedTuple

import keras
import tensorflow as tf

from optimized_transformer.config import Settings
from optimized_transformer.losses import loss_terms
from optimized_transformer.metrics import gold_in_support, support_size
from optimized_transformer.models import TranslationModel
from optimized_transformer.training.schedule import has_dense_start

CPU_CHUNK_ROWS = 128
GPU_CHUNK_ROWS = 4096


class Totals(NamedTuple):
    """Sums over real target tokens, so that batches and replicas add up by their weight."""

    loss: tf.Tensor
    accuracy: tf.Tensor
    output_support: tf.Tensor
    gold_in_support: tf.Tensor
    attention_support: tf.Tensor
    target_tokens: tf.Tensor
    padding: tf.Tensor  # On both sides, like `slots`.
    slots: tf.Tensor


class BatchGradients:
    def __init__(self, model: TranslationModel, settings: Settings):
        self.model, self.settings = model, settings
        self.chunk_rows = (
            GPU_CHUNK_ROWS if tf.config.list_logical_devices("GPU") else CPU_CHUNK_ROWS
        )
        self.dropout_states = [v for v in model.variables if v.name == "seed_generator_state"]

    def __call__(
        self,
        source: tf.Tensor,
        target: tf.Tensor,
        key: tf.Tensor,
        dense: tf.Tensor,
        scale: tf.Tensor,
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Returns the gradients of the summed loss times `scale`, and `Totals` as a vector.

        Dropout follows from `key`, [seed, batch number], so it has no state to save or share.
        """
        model, weights = self.model, self.model.trainable_weights
        seeds = [
            (state, tf.cast(key * [1021, 16] + [index, 0], state.dtype))
            for index, state in enumerate(self.dropout_states)
        ]
        with tf.GradientTape() as tape, keras.StatelessScope(seeds):
            memory = model.encode(source, training=True)
            inputs = model.decoder_inputs(target)
            hidden, attention = model.decode_sequence(memory, inputs, training=True)
            hidden = tf.reshape(hidden, (-1, hidden.shape[-1]))
        hidden_gradient, output_gradients, sums = self._output_layer(
            hidden, tf.reshape(target, (-1,)), dense, scale
        )
        gradients = tape.gradient(hidden, [w.value for w in weights], hidden_gradient, "zero")
        direct = dict(zip(map(id, model.output_weights()), output_gradients, strict=True))
        gradients = [
            gradient + direct[id(weight)] if id(weight) in direct else gradient
            for gradient, weight in zip(gradients, weights, strict=True)
        ]

        real = tf.cast(target != model.target.pad, tf.float32)
        attended = 0.0 if attention is None else tf.reduce_mean(support_size(attention), axis=1)
        tokens, slots = tf.reduce_sum(real), tf.cast(tf.size(source) + tf.size(target), tf.float32)
        padding = slots - tokens - tf.reduce_sum(tf.cast(memory.mask, tf.float32))
        rest = tf.stack([tf.reduce_sum(attended * real), tokens, padding, slots])
        return gradients, tf.concat([sums, rest], 0)

    def _output_layer(
        self, hidden: tf.Tensor, labels: tf.Tensor, dense: tf.Tensor, scale: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor], tf.Tensor]:
        """Runs the output layer and its loss on real tokens alone, a chunk at a time.

        The logits of a whole batch never exist at once, and a chunk's stay in the CPU's cache.
        """
        model, size = self.model, tf.shape(labels)[0]
        rows = tf.minimum(self.chunk_rows, size)
        is_real = labels != model.target.pad
        count = tf.reduce_sum(tf.cast(is_real, tf.int32))
        real_first = tf.pad(tf.argsort(tf.cast(~is_real, tf.int32), stable=True), [[0, rows]])

        def add_chunk(start: tf.Tensor, *so_far: tf.Tensor) -> list[tf.Tensor]:
            places = start + tf.range(rows)
            picks, live = tf.gather(real_first, places), tf.cast(places < count, tf.float32)
            chunk = tf.gather(hidden, picks)
            with tf.GradientTape() as tape:
                tape.watch(chunk)
                logits = model.project(chunk)
            gradient, measures = self._loss(
                tf.stop_gradient(logits), tf.gather(labels, picks), dense
            )
            to_chunk, *to_weights = tape.gradient(
                logits, [chunk, *model.output_weights()], gradient * (scale * live)[:, None]
            )
            to_hidden, *totals = so_far
            parts = [tf.reduce_sum(measures * live, axis=1), *to_weights]
            to_hidden = tf.tensor_scatter_nd_add(to_hidden, picks[:, None], to_chunk)
            return [start + rows, to_hidden, *map(tf.add, totals, parts)]

        zeros = [tf.zeros(weight.shape) for weight in model.output_weights()]
        _, to_hidden, sums, *to_weights = tf.while_loop(
            lambda start, *_: start < count,
            add_chunk,
            [tf.constant(0), tf.zeros_like(hidden), tf.zeros(4), *zeros],
        )
        return to_hidden, to_weights, sums

    def _loss(
        self, logits: tf.Tensor, labels: tf.Tensor, dense: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The gradient by the logits, and the first four `Totals` of each token, [4, tokens]."""
        training = self.settings.training

        def terms(alpha: float, factor: float) -> tuple[tf.Tensor, tf.Tensor]:
            smoothing = training.label_smoothing if alpha == 1 else training.sparse_label_smoothing
            loss, gradient, p = loss_terms(labels, logits * factor, alpha, smoothing)
            right = tf.gather(logits, labels, batch_dims=1) >= tf.reduce_max(logits, axis=-1)
            support = tf.zeros_like(loss) + p.shape[-1] if alpha == 1 else support_size(p)
            measures = [loss, tf.cast(right, tf.float32), support, gold_in_support(labels, p)]
            return gradient * factor, tf.stack(measures)

        if not has_dense_start(self.settings):
            return terms(self.model.alpha, 1.0)
        return tf.cond(
            dense,
            lambda: terms(1.0, 1 / self.model.output_scale),
            lambda: terms(self.model.alpha, 1.0),
        )
