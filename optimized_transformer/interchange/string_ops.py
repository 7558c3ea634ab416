"""Graph twins of `text.rules.rewriting`, on vectors of strings."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import tensorflow as tf

from optimized_transformer.text.rules import marks
from optimized_transformer.text.rules.patterns import one_of
from optimized_transformer.text.rules.rewriting import Rewrite, splitting

MASK = one_of("".join(marks.MASKS))


def rewrite(texts: tf.Tensor, rules: Iterable[Rewrite]) -> tf.Tensor:
    return functools.reduce(lambda text, rule: tf.strings.regex_replace(text, *rule), rules, texts)


def contains(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_full_match(texts, f"(?s).*(?:{pattern}).*")


class Alternating(NamedTuple):
    """Texts in parts, where every second part is a match."""

    parts: tf.RaggedTensor  # [texts, (parts)]
    is_match: tf.Tensor  # [all parts]

    @classmethod
    def at(cls, texts: tf.Tensor, separator: str) -> Alternating:
        # Splitting an empty text would give no part at all.
        parts = tf.strings.split(texts + separator, separator)[:, :-1]
        return cls(parts, tf.ragged.range(parts.row_lengths()).values % 2 == 1)

    def matches(self) -> tf.RaggedTensor:
        values = tf.boolean_mask(self.parts.values, self.is_match)
        return tf.RaggedTensor.from_row_lengths(
            values, self.parts.row_lengths() // 2, validate=False
        )

    def others(self) -> tf.Tensor:
        return tf.boolean_mask(self.parts.values, ~self.is_match)

    def joined(self, matches: tf.Tensor, others: tf.Tensor | None = None) -> tf.Tensor:
        """The texts again, with new parts."""
        values = tf.tensor_scatter_nd_update(self.parts.values, tf.where(self.is_match), matches)
        if others is not None:
            values = tf.tensor_scatter_nd_update(values, tf.where(~self.is_match), others)
        return join_rows(self.parts.with_values(values))


def split_around(texts: tf.Tensor, pattern: str) -> Alternating:
    return Alternating.at(rewrite(texts, [splitting(pattern)]), marks.SPLIT)


def join_rows(texts: tf.RaggedTensor, separator: str = "") -> tf.Tensor:
    return tf.strings.unsorted_segment_join(
        texts.values, texts.value_rowids(), texts.nrows(), separator
    )


def count(texts: tf.Tensor, mark: str) -> tf.Tensor:
    """How often each text has a match of `mark`. Every mark is three bytes long."""
    rest = tf.strings.regex_replace(texts, mark, "")
    return (tf.strings.length(texts) - tf.strings.length(rest)) // 3


def unmask(texts: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
    """`hidden` has one string for each mask of all the texts, in order."""
    return split_around(texts, MASK).joined(hidden)


def turns(keys: tf.Tensor) -> tf.Tensor:
    """How many equal keys stand before each one."""
    order = tf.argsort(keys, stable=True)
    ranked = tf.gather(keys, order)
    within = tf.range(tf.size(keys)) - tf.searchsorted(ranked, ranked)
    return tf.gather(within, tf.math.invert_permutation(order))
