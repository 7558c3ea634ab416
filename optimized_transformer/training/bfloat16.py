"""Products whose inputs are rounded to bfloat16. Their sums, and all else, stay float32."""

import functools
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from optimized_transformer.models import TranslationModel
from optimized_transformer.ops.products import Products, kernels_of

_BLOCK = 16


def cpu_has_bfloat16() -> bool:
    """Any other CPU would widen each input again, and only lose time."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


def bfloat16_products(model: TranslationModel) -> Products:
    table = model.output_layer.table
    return {
        id(weight): functools.partial(bfloat16_product, weight, weight is table)
        for weight in (*kernels_of(model), table)
    }


def bfloat16_product(weight: keras.Variable, transposed: bool, rows: tf.Tensor) -> tf.Tensor:
    multiply = functools.partial(tf.matmul, output_type=tf.float32)

    @tf.custom_gradient
    def rounded_product(rows: tf.Tensor, matrix: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        rows, matrix = tf.cast(rows, tf.bfloat16), tf.cast(matrix, tf.bfloat16)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.cast(upstream, tf.bfloat16)
            left, right = (upstream, rows) if transposed else (rows, upstream)
            to_rows = multiply(upstream, matrix, transpose_b=not transposed)
            return to_rows, multiply(_columns(left), right)[: left.shape[1]]

        return multiply(rows, matrix, transpose_b=transposed), gradients

    return rounded_product(rows, tf.convert_to_tensor(weight))


def _columns(rows: tf.Tensor) -> tf.Tensor:
    """The transpose, with rows of zeros added to fill at least two blocks.

    XLA folds a plain transpose into the product, for which it then has only a float32 kernel.
    """
    width = rows.shape[1]
    blocks = max(2, -(-width // _BLOCK))
    padded = tf.pad(rows, [[0, 0], [0, blocks * _BLOCK - width]])
    by_blocks = tf.transpose(tf.reshape(padded, (-1, blocks, _BLOCK)), (1, 2, 0))
    return tf.reshape(by_blocks, (blocks * _BLOCK, -1))
