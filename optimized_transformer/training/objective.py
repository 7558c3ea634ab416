"""The objective: the Fenchel-Young loss of each real target token, summed."""

from typing import NamedTuple

import tensorflow as tf

from optimized_transformer.config import Settings
from optimized_transformer.losses import loss_terms
from optimized_transformer.metrics import gold_in_support, support_size
from optimized_transformer.models import TranslationModel
from optimized_transformer.ops.targets import present_target

_CHUNK_ROWS = {"cpu": 128, "gpu": 8192}


class OutputMeasures(NamedTuple):
    """For each token, or summed over tokens."""

    loss: tf.Tensor
    accuracy: tf.Tensor
    output_support: tf.Tensor
    gold_in_support: tf.Tensor


class Objective:
    """Runs the output layer and its loss a chunk of tokens at a time; a CPU skips the padding.

    The logits of a whole batch never exist at once, and a chunk's stay in the CPU's cache.
    """

    def __init__(self, model: TranslationModel, settings: Settings):
        self.model, self.settings = model, settings
        self.readings = 2 if settings.training.consistency else 1

    def for_each_reading(self, ids: tf.Tensor) -> tf.Tensor:
        """[batch, length] -> [readings * batch, length]: the rows whose states `__call__` takes."""
        return tf.tile(ids, (self.readings, 1))

    def __call__(
        self, hidden: tf.Tensor, target: tf.Tensor, dense: bool, scale: tf.Tensor
    ) -> tuple[tf.Tensor, OutputMeasures]:
        """The summed loss times `scale`, which has a gradient, and the summed measures.

        `hidden` is [readings * batch, length, width], and `target` is [batch, length].
        `dense` asks for the dense start's softmax loss.
        """
        hidden = self._by_token(hidden)
        weights = self._output_weights(hidden)
        labels = self._by_token(self.for_each_reading(target)[..., None])[:, 0]
        sums, gradients = self._by_chunks(tf.stop_gradient(hidden), labels, weights, dense, scale)

        @tf.custom_gradient
        def scaled_loss(*_: tf.Tensor) -> tuple[tf.Tensor, object]:
            def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
                return [tf.cast(upstream, part.dtype) * part for part in gradients]

            return sums.loss * scale, backward

        return scaled_loss(hidden, *map(tf.convert_to_tensor, weights)), sums

    def token_terms(
        self, labels: tf.Tensor, logits: tf.Tensor, dense: bool
    ) -> tuple[tf.Tensor, OutputMeasures]:
        """The loss's gradient by the logits [tokens, vocabulary], and each token's measures."""
        training = self.settings.training

        def terms(alpha: float, factor: float) -> tuple[tf.Tensor, OutputMeasures]:
            smoothing = training.label_smoothing if alpha == 1 else training.sparse_label_smoothing
            loss, p, q = loss_terms(labels, logits * factor, alpha, smoothing)
            right = tf.gather(logits, labels, batch_dims=1) >= tf.reduce_max(logits, axis=-1)
            support = tf.zeros_like(loss) + p.shape[-1] if alpha == 1 else support_size(p)
            measures = OutputMeasures(
                loss, tf.cast(right, tf.float32), support, gold_in_support(labels, p)
            )
            return self._drawn_together(p - q) * factor, measures

        return terms(1.0, 1 / self.model.output_scale) if dense else terms(self.model.alpha, 1.0)

    def _by_token(self, values: tf.Tensor) -> tf.Tensor:
        """[readings * batch, length, width] -> [rows, width], a token's readings as neighbours."""
        width = values.shape[-1]
        by_reading = tf.reshape(values, (self.readings, -1, width))
        return tf.reshape(tf.transpose(by_reading, (1, 0, 2)), (-1, width))

    def _drawn_together(self, errors: tf.Tensor) -> tf.Tensor:
        """Adds the gradient of a loss whose target is the token's other reading, held fixed.

        That is p - p', which is the difference of their errors p - q for any normaliser.
        """
        if self.readings == 1:
            return errors
        twins = tf.reshape(errors, (-1, 2, errors.shape[-1]))
        apart = tf.reshape(twins - tf.reverse(twins, [1]), tf.shape(errors))
        return errors + self.settings.training.consistency * apart

    def _output_weights(self, hidden: tf.Tensor) -> list[tf.Variable]:
        """The weights that `project` reads. Only the tracing runs this: XLA drops it."""
        weights = [weight.value for weight in self.model.trainable_weights]
        with tf.GradientTape() as tape:
            logits = self.model.project(tf.stop_gradient(hidden[:1]))
        gradients = tape.gradient(logits, weights)
        return [w for w, gradient in zip(weights, gradients, strict=True) if gradient is not None]

    def _by_chunks(
        self,
        hidden: tf.Tensor,
        labels: tf.Tensor,
        weights: list[tf.Variable],
        dense: bool,
        scale: tf.Tensor,
    ) -> tuple[OutputMeasures, list[tf.Tensor]]:
        """The summed measures, and the scaled loss's gradients by `hidden` and by `weights`."""
        slots = tf.shape(labels)[0]
        chunks = -(-slots // _CHUNK_ROWS[present_target()])
        rows = -(-slots // (chunks * self.readings)) * self.readings
        is_real = labels != self.model.target.pad
        if present_target() == "gpu":  # The padding is computed too, so that XLA knows the count.
            order, count = tf.range(slots), slots
        else:
            order = tf.argsort(tf.cast(~is_real, tf.int32), stable=True)
            count = tf.reduce_sum(tf.cast(is_real, tf.int32))
        order = tf.pad(order, [[0, rows]])

        def add_chunk(
            start: tf.Tensor,
            sums: OutputMeasures,
            to_hidden: tf.Tensor,
            to_weights: list[tf.Tensor],
        ) -> tuple[object, ...]:
            places = start + tf.range(rows)
            picks = tf.gather(order, places)
            live = tf.cast(tf.gather(is_real, picks) & (places < count), tf.float32) / self.readings
            chunk = tf.gather(hidden, picks)  # [rows, width]
            with tf.GradientTape() as tape:
                tape.watch(chunk)
                logits = self.model.project(chunk)  # [rows, vocabulary]
            to_logits, measures = self.token_terms(
                tf.gather(labels, picks), tf.stop_gradient(logits), dense
            )
            to_chunk, parts = tape.gradient(
                logits, [chunk, weights], to_logits * (scale * live)[:, None]
            )
            return (
                start + rows,
                tf.nest.map_structure(
                    lambda total, each: total + tf.reduce_sum(each * live), sums, measures
                ),
                tf.tensor_scatter_nd_add(to_hidden, picks[:, None], to_chunk),
                tf.nest.map_structure(tf.add, to_weights, parts),
            )

        nothing = OutputMeasures._make(tf.constant(0.0) for _ in OutputMeasures._fields)
        zeros = [tf.zeros(weight.shape) for weight in weights]
        _, sums, to_hidden, to_weights = tf.while_loop(
            lambda start, *_: start < count, add_chunk, (0, nothing, tf.zeros_like(hidden), zeros)
        )
        return tf.nest.map_structure(tf.stop_gradient, (sums, [to_hidden, *to_weights]))
