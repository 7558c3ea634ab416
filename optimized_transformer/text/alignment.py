"""Word alignments from attention."""

import bisect
import difflib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+(?:['’][^\W{_UNSPACED}]+)*|\S")


class Link(NamedTuple):
    """A target word and the source word that it drew on most, as character spans."""

    source_start: int
    source_end: int
    target_start: int
    target_end: int

    def shifted(self, source: int, target: int) -> Link:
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


def moved_links(
    links: Sequence[Link], source: tuple[str, str], target: tuple[str, str]
) -> list[Link]:
    """From the texts that the model saw to those that the user sees: each side is (old, new)."""
    in_source, in_target = _mover(*source), _mover(*target)
    moved = (Link(*in_source(*link[:2]), *in_target(*link[2:])) for link in links)
    return [link for link in moved if link.target_start < link.target_end]


def _mover(old: str, new: str) -> Callable[[int, int], tuple[int, int]]:
    if old == new:
        return lambda start, end: (start, end)
    places = []  # For each old character, the new ones that it became.
    for kind, i, j, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal" or j - i == end - start:
            places += [(k, k + 1) for k in range(start, end)]
        else:
            places += [(end - len(new[start:end].lstrip()), end)] * (j - i)
    return lambda start, end: (places[start][0], places[end - 1][1])
