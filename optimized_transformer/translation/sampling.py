"""Draws each row's next token, by random numbers that follow from its sentence alone."""

import tensorflow as tf

from optimized_transformer.config import DecodingSettings
from optimized_transformer.layers.dropout import scramble
from optimized_transformer.ops import Tensor
from optimized_transformer.ops.selection import top_k

_BLOCK = 64


def sentence_keys(source: Tensor, mask: Tensor, seed: Tensor) -> Tensor:
    """A hash of the seed and each row of ids [batch, length], whatever its padding: [batch]."""
    places = scramble(scramble(seed) + tf.range(tf.shape(source)[1]))
    return tf.reduce_sum(tf.where(mask, scramble(source + places), 0), axis=1)


def draw(p: Tensor, keys: Tensor, settings: DecodingSettings) -> tuple[Tensor, Tensor]:
    """The log-probability and id, each [rows, 1], of one token from each row of `p`."""
    weights, ids = p, None  # Top-k keeps the same tokens at any temperature, so it goes first.
    if 0 < settings.top_k < p.shape[1]:
        weights, ids = top_k(p, settings.top_k)
    if settings.temperature != 1:  # On probabilities, so that a sparse support stays as it is.
        peak = tf.reduce_max(weights, axis=1, keepdims=True)
        weights = tf.exp(tf.math.log(weights / peak) * (1 / settings.temperature))
    picks = _choose(weights, keys)
    if settings.top_p < 1:
        picks = _within_nucleus(weights, picks, keys, settings.top_p)
    picks = picks if ids is None else tf.gather(ids, picks, batch_dims=1)
    return tf.math.log(tf.gather(p, picks, batch_dims=1)), picks


def _within_nucleus(weights: Tensor, picks: Tensor, keys: Tensor, share: float) -> Tensor:
    """Draws again, among the likelier tokens, wherever those hold `share` of the mass or more.

    That is exact, and spares sorting the rows.
    """
    needed = share * tf.reduce_sum(weights, axis=1)

    def check(rows: Tensor, weights: Tensor, keys: Tensor, picks: Tensor) -> tuple[Tensor, ...]:
        own = tf.gather(weights, tf.gather(picks, rows), batch_dims=1)
        likelier = weights * tf.cast(weights > own, weights.dtype)
        mass = tf.reduce_sum(likelier, axis=1)
        outside = tf.where((mass >= tf.gather(needed, rows)) & (mass > 0))[:, 0]
        rows, weights, keys = (tf.gather(x, outside) for x in (rows, likelier, scramble(keys + 1)))
        picks = tf.tensor_scatter_nd_update(picks, rows[:, None], _choose(weights, keys))
        return rows, weights, keys, picks

    start = (tf.range(tf.shape(keys)[0]), weights, keys, picks)
    shapes = tuple(tf.TensorShape([None, *tensor.shape[1:]]) for tensor in start)
    return tf.while_loop(lambda rows, *_: tf.size(rows) > 0, check, start, shapes)[-1]


def _choose(weights: Tensor, keys: Tensor) -> Tensor:
    """An index [rows, 1] in proportion to `weights`: first a block, and then a place in it.

    Each is a race of exponential waiting times. A cumulative sum would add up the rounding of
    all before a token, which differs between batches.
    """
    width = weights.shape[1]
    count = -(-width // _BLOCK)
    bits = scramble(keys[:, None] + scramble(tf.range(count + _BLOCK)))
    uniform = (tf.cast(bits // 2**9, tf.float32) + (2**22 + 0.5)) * 2**-23  # Never 0 or 1.
    waits = -tf.math.log(uniform)
    padded = tf.pad(weights, ((0, 0), (0, -width % _BLOCK))) if width % _BLOCK else weights
    blocks = tf.reshape(padded, (-1, count, _BLOCK))
    block = tf.argmax(tf.reduce_sum(blocks, 2) / waits[:, :count], 1, tf.int32)
    place = tf.argmax(tf.gather(blocks, block, batch_dims=1) / waits[:, count:], 1, tf.int32)
    return (block * _BLOCK + place)[:, None]
