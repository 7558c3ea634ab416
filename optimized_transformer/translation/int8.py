"""Products in 8 bits. Scales are for each row and each unit, so no row depends on another."""

import functools

import numpy as np
import tensorflow as tf

from optimized_transformer.models import TranslationModel
from optimized_transformer.ops import Tensor
from optimized_transformer.ops.products import Products, kernels_of

_SMALLEST_MATRIX = 2**18  # Below this, calling XLA costs more than 8 bits save.
# XLA compiles for each number of rows, so rows are padded to one of these.
_ROW_COUNTS = [8, 16, 32, 48] + [
    quarters << power for power in range(4, 28) for quarters in (4, 5, 6, 7)
]


def quantize(weight: np.ndarray, axis: int) -> list[np.ndarray]:
    """The weight as int8, and the scales by which it is multiplied, one for all of `axis`."""
    scale = np.maximum(np.abs(weight).max(axis, keepdims=True), 1e-30) / 127
    return [np.round(weight / scale).astype(np.int8), scale]


def int8_products(model: TranslationModel) -> Products:
    """Stand-ins for the model's large matrices, with the values that they have now."""
    table = model.output_layer.table
    matrices = {id(kernel): kernel.numpy().T for kernel in kernels_of(model)}
    return {
        key: functools.partial(_product, *map(tf.constant, quantize(matrix, axis=1)))
        for key, matrix in (matrices | {id(table): table.numpy()}).items()
        if matrix.size >= _SMALLEST_MATRIX
    }


def _product(matrix: Tensor, scales: Tensor, rows: Tensor) -> Tensor:
    count = tf.shape(rows)[:1]
    spare = tf.gather(_ROW_COUNTS, tf.searchsorted(_ROW_COUNTS, count)) - count
    padded = tf.pad(rows, spare * tf.constant([[0, 1], [0, 0]]))
    return tf.ensure_shape(_compiled(matrix, scales, padded)[: count[0]], [None, matrix.shape[0]])


@tf.function(
    input_signature=[
        tf.TensorSpec([None, None], kind) for kind in (tf.int8, tf.float32, tf.float32)
    ],
    jit_compile=True,
    autograph=False,
)
def _compiled(matrix: Tensor, scales: Tensor, rows: Tensor) -> Tensor:
    """`matrix` is [units, inputs], and `scales` [units, 1]."""
    steps = tf.maximum(tf.reduce_max(tf.abs(rows), axis=1, keepdims=True), 1e-30) / 127
    rounded = tf.cast(tf.round(rows * (1 / steps)), tf.int8)
    sums = tf.matmul(rounded, matrix, transpose_b=True, output_type=tf.int32)
    return tf.cast(sums, tf.float32) * steps * tf.transpose(scales)
