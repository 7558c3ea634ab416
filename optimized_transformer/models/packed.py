"""Tells apart the sentences of a packed row, each of which ends in the end symbol."""

from typing import NamedTuple, Self

from keras import ops

from optimized_transformer.layers.attention import causal_mask
from optimized_transformer.ops import Tensor


class Sentences(NamedTuple):
    """A row's padding counts as one more sentence."""

    numbers: Tensor  # [batch, length]: which sentence each token belongs to

    @classmethod
    def of(cls, ids: Tensor, end: int) -> Self:
        ends = ops.cast(ops.equal(ids, end), "int32")
        return cls(ops.cumsum(ends, axis=1) - ends)

    def shared_with(self, keys: Sentences) -> Tensor:
        """[batch, length, keys' length]: whether two tokens belong to the same pair."""
        return ops.equal(self.numbers[:, :, None], keys.numbers[:, None])

    def positions(self) -> Tensor:
        """[batch, length]: each token's place in its sentence."""
        length = ops.shape(self.numbers)[1]
        so_far = ops.logical_and(self.shared_with(self), causal_mask(length, length))
        return ops.sum(ops.cast(so_far, "int32"), axis=-1) - 1
