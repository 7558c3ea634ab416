"""Picking from tensors: the largest values of wide rows, and whole rows."""

import math

import keras
from keras import ops

from optimized_transformer.ops.tensors import Tensor, leading_sizes, merge_leading, row_max

_BLOCK = 32


def top_k(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `ops.top_k`, but a wide row is searched only in the `count` blocks that peak highest.

    Never slice the results: XLA then misses that it is a top-k, and sorts whole rows.
    """
    width = values.shape[-1]
    if width < 4 * count * _BLOCK:
        return ops.top_k(values, count)
    per_row, rows = -(-width // _BLOCK), merge_leading(values)
    if width % _BLOCK:
        rows = ops.pad(rows, ((0, 0), (0, -width % _BLOCK)), constant_values=-math.inf)
    blocks = ops.reshape(rows, (-1, _BLOCK))
    _, best = ops.top_k(ops.reshape(row_max(blocks), (-1, per_row)), count)
    numbers = ops.arange(ops.shape(best)[0], dtype="int32")[:, None]
    candidates = ops.reshape(take_rows(blocks, numbers * per_row + best), (-1, count * _BLOCK))
    top, places = ops.top_k(candidates, count)
    ranks = numbers * count + places // _BLOCK
    block_of = ops.reshape(take_rows(ops.reshape(best, (-1,)), ranks), (-1, count))
    indices = ops.minimum(block_of * _BLOCK + places % _BLOCK, width - 1)  # Padding can tie.
    shape = (*leading_sizes(values, -1), count)
    return ops.reshape(top, shape), ops.reshape(indices, shape)


def take_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    """Picks `rows`, of any shape and never negative, along the first axis."""
    if keras.backend.backend() == "tensorflow":  # There `ops.take` adds five ops, for negatives.
        import tensorflow as tf

        return tf.gather(tensor, rows)
    return ops.take(tensor, rows, axis=0)
