"""Word alignments from attention, and the placing of placeholders by them."""

import bisect
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optimized_transformer.text.lines import trim
from optimized_transformer.text.segments import PLACEHOLDER, Segment

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+(?:['’][^\W{_UNSPACED}]+)*|\S")


class Link(NamedTuple):
    """A target word and the source word that it drew on most, as character spans."""

    source_start: int
    source_end: int
    target_start: int
    target_end: int

    def shifted(self, source: int, target: int) -> "Link":
        return Link(self[0] + source, self[1] + source, self[2] + target, self[3] + target)


def link_words(
    source: str,
    source_spans: Sequence[tuple[int, int]],
    target: str,
    target_ends: Sequence[int],
    attention: np.ndarray,
) -> list[Link]:
    """One link for each target word. `attention` is [target tokens, source tokens]."""
    words = [word.span() for word in _WORD.finditer(source)]
    if not words:
        return []
    units = [(start, end) for start, end in source_spans]
    for i, (start, end) in enumerate(units):  # Widen each piece to the words that it touches.
        touched = [word for word in words if word[0] < end and start < word[1]]
        units[i] = (touched[0][0], touched[-1][1]) if touched else (0, 0)
    spans = sorted(set(units) - {(0, 0)}) or words[:1]
    by_span = attention @ np.array([[unit == span for span in spans] for unit in units])
    links = []
    for word in _WORD.finditer(target):
        first = bisect.bisect_right(target_ends, word.start())
        last = bisect.bisect_left(target_ends, word.end())
        start, end = spans[by_span[first : last + 1].sum(0).argmax()]
        links.append(Link(start, end, *word.span()))
    return links


def keeps_placeholders(segment: Segment, translation: str) -> bool:
    found = PLACEHOLDER.findall(translation)
    return sorted(found) == sorted(text for _, text in segment.placeholders)


def insert_placeholders(
    segment: Segment, translation: str, links: Sequence[Link], space: str
) -> tuple[str, list[Link]]:
    """Puts the segment's placeholders, in their order, into the translation of its plain text.

    Each goes to the gap between words that the fewest links cross; without links, to the
    same fraction of the sentence. Returns the text and the links, moved to fit it.
    """
    gaps = [0, *(word.end() for word in _WORD.finditer(translation))]
    first, last = len(segment.plain) - len(segment.plain.lstrip()), len(segment.plain.rstrip())

    def place(offset: int) -> int:
        if not first < offset < last:
            return 0 if offset <= first else len(translation)
        even = len(translation) * offset / len(segment.plain)

        def badness(gap: int) -> tuple[int, float]:
            crossing = sum((k.source_start < offset) != (k.target_start < gap) for k in links)
            return crossing, abs(gap - even)

        return min(gaps, key=badness)

    text, done, growth = "", 0, [(0, 0)]
    for offset, kept in segment.placeholders:
        gap = max(done, place(offset))
        text += translation[done:gap]
        done, is_tag = gap, kept[0] == "<"
        opens = is_tag and kept[1] != "/"
        if opens and translation[done : done + 1] == " ":
            text, done = text + " ", done + 1
        pad = space if is_tag or kept[0] in "{$%&" else " "  # A URL must not run into a word.
        before = pad if not is_tag and text and text[-1] not in " >" else ""
        after = pad if not is_tag and translation[done : done + 1].isalnum() else ""
        text += before + kept + after
        growth.append((done, len(text) - done))
    starts = [start for start, _ in growth]
    moved = [k.shifted(0, growth[bisect.bisect_right(starts, k[2]) - 1][1]) for k in links]
    return trim(text + translation[done:]), moved
