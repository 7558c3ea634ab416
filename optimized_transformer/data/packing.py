"""Plans how pairs share rows, from their lengths alone, so that little is left for padding."""

import collections
from typing import NamedTuple

import numpy as np

from optimized_transformer.data.buckets import Bucket, assign

_PAIRS_IN_ROW = 3  # Fewer leave gaps, and more make attention and the LSTM slow.
_ALIGNMENT = 8

Lengths = tuple[int, int]


class Packing(NamedTuple):
    """Rows are numbered bucket by bucket."""

    runs: np.ndarray  # [runs, 2]: the pairs, sorted by lengths, go one each to rows from:to
    bucket_rows: np.ndarray  # [buckets]: how many rows each has


def choose_rows(counts: np.ndarray, number: int, batch_tokens: int) -> list[Bucket]:
    """A shape for most pairs and, if `number` allows, a second for those that are too long.

    The rows are even in number, since a CPU trains on the two halves of a batch side by side.
    """
    lengths = np.nonzero(counts)
    source_mean, target_mean = (np.average(side, weights=counts[lengths]) for side in lengths)
    source = _aligned(min(_PAIRS_IN_ROW * source_mean, batch_tokens))
    short = (source, _aligned(source * target_mean / source_mean))
    longest = [-(-int(side.max()) // _ALIGNMENT) * _ALIGNMENT for side in lengths]
    whole = (max(short[0], longest[0]), max(short[1], longest[1]))
    boxes = [short, whole] if number > 1 and sum(whole) > 1.5 * sum(short) else [whole]
    buckets = (Bucket.holding(batch_tokens, *box) for box in boxes)
    return [bucket._replace(rows=max(1, bucket.rows // 2 * 2)) for bucket in buckets]


def pack(counts: np.ndarray, buckets: list[Bucket]) -> Packing:
    """Rows for the pairs counted by [source, target] length.

    The longest pair that is left opens a row, and others fill it. A filled row is repeated for
    as long as such pairs last, so the work depends on the lengths and not on the pairs.
    """
    boxes = [(bucket.source_length, bucket.target_length) for bucket in buckets]
    home, left = assign(boxes, counts.shape), counts.astype(np.int64)
    patterns: list[list[tuple[list[Lengths], int]]] = [[] for _ in buckets]
    present = [(source, target) for source, target in np.argwhere(counts).tolist()]
    for first in sorted(present, key=lambda pair: (home[pair], sum(pair)), reverse=True):
        while left[first]:
            row = _fill_row(first, boxes[home[first]], left)
            needed = collections.Counter(row)
            repeats = min(left[pair] // count for pair, count in needed.items())
            for pair, count in needed.items():
                left[pair] -= repeats * count
            patterns[home[first]].append((row, 1 + repeats))

    runs, start = [], 0
    for row, copies in (pattern for own in patterns for pattern in own):
        runs += [(*pair, start, start + copies) for pair in row]
        start += copies
    bucket_rows = [sum(copies for _, copies in own) for own in patterns]
    return Packing(np.array(sorted(runs), np.int64).reshape(-1, 4)[:, 2:], np.array(bucket_rows))


def _fill_row(first: Lengths, box: Lengths, left: np.ndarray) -> list[Lengths]:
    """Takes from `left`, again and again, the pair that leaves least room on the emptier side."""
    row, pair, (source_room, target_room) = [], first, box
    while left[pair]:
        row.append(pair)
        left[pair] -= 1
        source_room, target_room = source_room - pair[0], target_room - pair[1]
        fitting = left[: source_room + 1, : target_room + 1] > 0
        height, width = fitting.shape
        filled = np.minimum.outer(np.arange(height) * target_room, np.arange(width) * source_room)
        pair = divmod(int((filled * fitting).argmax()), width)  # (0, 0) if none fits.
    return row


def _aligned(length: float) -> int:
    return max(1, round(length / _ALIGNMENT)) * _ALIGNMENT
