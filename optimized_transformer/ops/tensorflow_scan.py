"""`scanning.scan` on TensorFlow, with a backward loop whose trip count XLA knows.

TensorFlow's own gradient counts its trips at run time, so a GPU waits for the host at each.
This one keeps only the states, and computes each step again on the way back.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf


def scan(
    step: Callable[..., Any],
    inputs: tf.Tensor,
    states: Sequence[tf.Tensor],
    constants: Sequence[tf.Tensor],
    weights: Sequence[keras.Variable],
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    state_count, constant_count, length = len(states), len(constants), tf.shape(inputs)[0]

    def pure_step(time: tf.Tensor, present: tf.Tensor, states: Any, fixed: Any) -> list[tf.Tensor]:
        with keras.StatelessScope(list(zip(weights, fixed[constant_count:], strict=True))):
            output, states = step(time, present, states, fixed[:constant_count])
        return [output, *states]

    @tf.custom_gradient
    def run(inputs: tf.Tensor, *others: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        first, fixed = list(others[:state_count]), list(others[state_count:])

        def forward(time: tf.Tensor, states: Any, records: Any) -> tuple[Any, ...]:
            output, *following = pure_step(time, tf.gather(inputs, time), states, fixed)
            noted = zip(records, (output, *states), strict=True)
            return time + 1, following, [record.write(time, value) for record, value in noted]

        records = [tf.TensorArray(tensor.dtype, length) for tensor in (inputs, *first)]
        _, last, records = _count_to(length, forward, first, records)
        outputs, *histories = (record.stack() for record in records)

        def gradients(to_outputs: tf.Tensor, *to_last: tf.Tensor) -> list[tf.Tensor]:
            def backward(trip: tf.Tensor, to_states: Any, to_fixed: Any, record: Any) -> Any:
                time = length - 1 - trip
                present, *states = (tf.gather(whole, time) for whole in (inputs, *histories))
                with tf.GradientTape() as tape:
                    tape.watch(sources := (present, states, fixed))
                    results = pure_step(time, *sources)
                upstream = [tf.gather(to_outputs, time), *to_states]
                to_present, to_states, parts = tape.gradient(results, sources, upstream, "zero")
                to_fixed = tf.nest.map_structure(_add_in_float32, to_fixed, parts)
                return trip + 1, _like(to_states, first), to_fixed, record.write(time, to_present)

            zeros = [tf.zeros_like(tensor, _sum_type(tensor)) for tensor in fixed]
            record = tf.TensorArray(inputs.dtype, length)
            start = _like(to_last, first)
            _, to_first, to_fixed, record = _count_to(length, backward, start, zeros, record)
            return [record.stack(), *to_first, *_like(to_fixed, fixed)]

        return [outputs, *last], gradients

    outputs, *last = run(inputs, *states, *constants, *map(tf.convert_to_tensor, weights))
    return tf.ensure_shape(outputs, [*inputs.shape[:2], outputs.shape[2]]), last


def _count_to(length: tf.Tensor, body: Callable[..., Any], *values: Any) -> Any:
    return tf.while_loop(lambda trip, *_: trip < length, body, (tf.constant(0), *values))


def _sum_type(tensor: tf.Tensor) -> tf.DType:
    return tf.float64 if tensor.dtype == tf.float64 else tf.float32


def _add_in_float32(total: tf.Tensor, part: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(total + tf.cast(part, total.dtype), total.shape)


def _like(gradients: Sequence[tf.Tensor], tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    pairs = zip(gradients, tensors, strict=True)
    return [tf.ensure_shape(tf.cast(one, like.dtype), like.shape) for one, like in pairs]
