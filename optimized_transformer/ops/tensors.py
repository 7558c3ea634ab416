"""Small helpers on tensors and their rows, for every backend."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

type Tensor = Any

serializable = keras.saving.register_keras_serializable("optimized_transformer")


def at_least_float32(values: Tensor) -> Tensor:
    values = ops.convert_to_tensor(values)
    return values if ops.dtype(values) == "float64" else ops.cast(values, "float32")


def row_sum(values: Tensor) -> Tensor:
    return ops.sum(values, axis=-1, keepdims=True)


def row_max(values: Tensor) -> Tensor:
    if 0 in tuple(values.shape[:-1]):  # Keras refuses a batch of no rows.
        return values[..., :1]
    return ops.max(values, axis=-1, keepdims=True)


def row_peak(logits: Tensor) -> Tensor:
    """The maximum of each row, or zero for a row that is wholly masked."""
    peak = row_max(logits)
    return ops.where(peak == -math.inf, 0.0, peak)


def leading_sizes(tensor: Tensor, end: int) -> Sequence[Tensor]:
    """The sizes of the axes before `end`, for a reshape. A lone unknown one costs no op, as -1."""
    sizes = tuple(tensor.shape[:end])
    if sizes.count(None) > 1 or (None in sizes and 0 in sizes):
        return ops.shape(tensor)[:end]
    return [-1 if size is None else size for size in sizes]


def merge_leading(tensor: Tensor) -> Tensor:
    """Merges all but the last axis, also of an empty tensor."""
    if None in tuple(tensor.shape[:-1]) and tensor.shape[-1]:
        return ops.reshape(tensor, (-1, tensor.shape[-1]))
    *leading, last = ops.shape(tensor)
    return ops.reshape(tensor, (math.prod(leading), last))
