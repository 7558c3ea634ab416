"""Chooses the few batch shapes that waste the least on padding."""

from typing import NamedTuple, Self

import numpy as np


class Bucket(NamedTuple):
    rows: int
    source_length: int
    target_length: int

    @classmethod
    def holding(cls, batch_tokens: int, source_length: int, target_length: int) -> Self:
        """With `batch_tokens` a side on average, padding included."""
        rows = max(1, 2 * batch_tokens // (source_length + target_length))
        return cls(rows, source_length, target_length)


def choose_buckets(counts: np.ndarray, number: int, batch_tokens: int) -> list[Bucket]:
    """At most `number` shapes, cheapest first, for pairs counted by [source, target] length.

    The shape that holds every pair is fixed. The others are each placed in turn where they
    save most, for a few rounds.
    """
    sources, targets = np.nonzero(counts)
    whole = (int(sources.max()), int(targets.max()))
    counts = counts[: whole[0] + 1, : whole[1] + 1].astype(np.int64)
    cost = np.add.outer(*map(np.arange, counts.shape))
    boxes = [whole] * number
    for index in list(range(1, number)) * 8:
        others = sorted({*boxes[:index], *boxes[index + 1 :]}, key=sum)
        home = assign(others, counts.shape)
        savings = np.zeros_like(counts)
        for i, box in enumerate(others):
            fitting = np.where(home == i, counts, 0).cumsum(0).cumsum(1)
            savings += fitting * np.maximum(sum(box) - cost, 0)
        best = divmod(int(savings.argmax()), savings.shape[1])
        boxes[index] = best if savings.any() else whole
    ordered = sorted(set(boxes), key=lambda box: (sum(box), box))
    return [Bucket.holding(batch_tokens, *box) for box in ordered]


def assign(boxes: list[tuple[int, int]], shape: tuple[int, ...]) -> np.ndarray:
    """The index of the first box that fits each [source length, target length]."""
    home = np.full(shape, len(boxes) - 1, np.int32)
    for index, (source, target) in reversed(list(enumerate(boxes))):
        home[: source + 1, : target + 1] = index
    return home
