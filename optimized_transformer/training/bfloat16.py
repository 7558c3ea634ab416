"""Products whose inputs are rounded to bfloat16. Their sums, and all else, stay float32."""

import functools
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from optimized_transformer.models import TranslationModel
from optimized_transformer.ops.products import Products, kernels_of


def cpu_has_bfloat16() -> bool:
    """Any other CPU would widen each input again, and only lose time."""
    info = Path("/proc/cpuinfo")
    return info.exists() and "avx512_bf16" in info.read_text()


def bfloat16_products(model: TranslationModel) -> Products:
    table = model.output_layer.table
    return {
        id(weight): functools.partial(_product, weight, weight is table)
        for weight in (*kernels_of(model), table)
    }


def _product(weight: keras.Variable, transposed: bool, rows: tf.Tensor) -> tf.Tensor:
    multiply = functools.partial(tf.matmul, output_type=tf.float32)

    @tf.custom_gradient
    def rounded_product(rows: tf.Tensor, matrix: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        rows, matrix = tf.cast(rows, tf.bfloat16), tf.cast(matrix, tf.bfloat16)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.cast(upstream, tf.bfloat16)
            left, right = (upstream, rows) if transposed else (rows, upstream)
            to_rows = multiply(upstream, matrix, transpose_b=not transposed)
            return to_rows, multiply(left, right, transpose_a=True)

        return multiply(rows, matrix, transpose_b=transposed), gradients

    return rounded_product(rows, tf.convert_to_tensor(weight))
