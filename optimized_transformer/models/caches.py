"""How a Transformer keeps keys and values while hypotheses fork and fall away."""

import math
from typing import NamedTuple, Self

import keras
from keras import ops

from optimized_transformer.layers.attention import KeysAndValues
from optimized_transformer.ops import Tensor
from optimized_transformer.ops.selection import take_rows


class Sources(NamedTuple):
    """Each layer's keys and values of the source sentences, kept once for all their rows."""

    layers: list[KeysAndValues]  # The keys are [sentences, heads, depth, length]: that is faster.
    mask: Tensor  # [sentences, source length]
    owners: Tensor  # [rows]: each row's sentence, in rising order

    @classmethod
    def of(cls, layers: list[KeysAndValues], mask: Tensor, beams: int) -> Self:
        turned = [KeysAndValues(ops.swapaxes(keys, 2, 3), values) for keys, values in layers]
        return cls(turned, mask, ops.arange(ops.shape(mask)[0] * beams, dtype="int32") // beams)

    def following(self, parents: Tensor) -> Self:
        """Dropping finished sentences copies the others, so it waits until a quarter are."""
        kept = self._replace(owners=take_rows(self.owners, parents))
        is_live = kept.row_counts() > 0
        live = ops.sum(ops.cast(is_live, "int32"))

        def without_finished() -> Sources:
            chosen = ops.nonzero(is_live)[0]
            layers, mask = keras.tree.map_structure(
                lambda tensor: take_rows(tensor, chosen), (kept.layers, kept.mask)
            )
            places = ops.cumsum(ops.cast(is_live, "int32")) - 1
            return Sources(layers, mask, take_rows(places, kept.owners))

        return ops.cond(4 * live <= 3 * ops.shape(is_live)[0], without_finished, lambda: kept)

    def row_counts(self) -> Tensor:
        return ops.segment_sum(ops.ones_like(self.owners), self.owners, ops.shape(self.mask)[0])

    def shared(self) -> list[SharedSource]:
        counts, rows = self.row_counts(), ops.shape(self.owners)[0]
        firsts, beams = ops.cumsum(counts) - counts, ops.max(counts)
        head_count = self.layers[0].keys.shape[1]
        heads = ops.arange(head_count, dtype="int32")[:, None]
        seated = ops.minimum(firsts[:, None, None] + ops.arange(beams, dtype="int32"), rows - 1)
        ranks = ops.arange(rows, dtype="int32") - take_rows(firsts, self.owners)
        to_rows = (self.owners * head_count * beams + ranks)[:, None, None] + heads * beams
        penalty = ops.where(self.mask, 0.0, -math.inf)[:, None]
        by_head = take_rows(penalty, ops.broadcast_to(self.owners[:, None], (rows, head_count)))
        places = (seated * head_count + heads, to_rows)
        return [
            SharedSource(one, *places, ops.cast(by_head, one.keys.dtype)) for one in self.layers
        ]


class SharedSource(NamedTuple):
    """Lets a sentence's rows be the queries of one product, which reads its keys once."""

    source: KeysAndValues
    to_sentences: Tensor  # [sentences, heads, beams]; a spare place repeats some row
    to_rows: Tensor  # [rows, heads, 1]
    padding: Tensor  # [rows, heads, 1, source length]; adding it is faster than masking

    def scores(self, queries: Tensor) -> Tensor:
        by_sentence = ops.matmul(_moved(queries, self.to_sentences), self.source.keys)
        return _moved(by_sentence, self.to_rows) + self.padding

    def mix(self, weights: Tensor) -> Tensor:
        return _moved(self.source.mix(_moved(weights, self.to_sentences)), self.to_rows)


def _moved(vectors: Tensor, places: Tensor) -> Tensor:
    return take_rows(ops.reshape(vectors, (-1, ops.shape(vectors)[-1])), places)


def extended(cache: KeysAndValues, new: KeysAndValues) -> KeysAndValues:
    return KeysAndValues(*(ops.concatenate(pair, axis=2) for pair in zip(cache, new, strict=True)))
