"""The tokens that may not come next.

Bans act on logits: after a sparse normaliser, no other token might have any mass left.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from optimized_transformer.ops import Tensor
from optimized_transformer.text.symbols import Symbols


class Ban(NamedTuple):
    ids: Tensor  # Broadcasts to `holds`.
    holds: Tensor  # [rows, count], booleans


def symbol_ban(is_first: Tensor, symbols: Symbols) -> Ban:
    """Special symbols, and an end in the rows where it `is_first` [rows]."""
    never = sorted({symbols.pad, symbols.start, symbols.unknown} - {symbols.end})
    always = tf.constant([True] * len(never) + [False])
    return Ban(tf.constant([*never, symbols.end]), always | is_first[:, None])


def _slot_ids(symbols: Symbols) -> list[int]:
    return list(range(symbols.unknown + 1, symbols.unknown + 1 + symbols.slots))


def count_slots(ids: Tensor, symbols: Symbols) -> Tensor:
    """How often each slot stands in ids [..., length]: [..., slots]."""
    return tf.reduce_sum(tf.one_hot(ids - symbols.unknown - 1, symbols.slots, dtype=tf.int32), -2)


def slot_ban(owed: Tensor, symbols: Symbols) -> Ban:
    """Each slot that is not `owed` [rows, slots], and an end while any is."""
    holds = tf.concat([owed <= 0, tf.reduce_any(owed > 0, axis=1, keepdims=True)], axis=1)
    return Ban(tf.constant([*_slot_ids(symbols), symbols.end]), holds)


def repeat_ban(tokens: Tensor, size: int) -> Ban:
    """Each token that would complete an n-gram which its row of [rows, length] already holds."""
    length = tf.shape(tokens)[1]
    padded = tf.pad(tokens, ((0, 0), (size - 1, 0)), constant_values=-1)
    repeats = tf.broadcast_to(tf.range(length) >= size - 1, tf.shape(tokens))
    for offset in range(size - 1):
        repeats &= padded[:, offset : offset + length] == padded[:, length + offset, None]
    return Ban(tokens, repeats)


def apply_bans(logits: Tensor, bans: Sequence[Ban]) -> Tensor:
    """Touches only the banned cells of [rows, vocabulary]."""
    ids = tf.concat([tf.broadcast_to(ban.ids, tf.shape(ban.holds)) for ban in bans], axis=1)
    holds = tf.concat([ban.holds for ban in bans], axis=1)
    cells = tf.cast(tf.where(holds), tf.int32)  # [banned, 2]
    banned = tf.stack([cells[:, 0], tf.gather_nd(ids, cells)], axis=1)
    # Unlike `tensor_scatter_nd_add`, this reuses the memory of logits that nothing else reads.
    return tf.raw_ops.ScatterNdNonAliasingAdd(
        input=logits, indices=banned, updates=tf.fill(tf.shape(cells)[:1], -math.inf)
    )
