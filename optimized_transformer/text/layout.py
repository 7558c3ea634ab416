"""Parts a line into its sentences, and the text that passes around the model."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import sentencex

from optimized_transformer.text.languages import base_language
from optimized_transformer.text.lines import trim
from optimized_transformer.text.rulebook import Rulebook
from optimized_transformer.text.rules import layout
from optimized_transformer.text.rules.marks import EDGE, END, MASKS, START
from optimized_transformer.text.rules.rewriting import is_whole, rewrite, split_around

_MASK = re.compile(f"[{''.join(MASKS)}]")
_AFTER_A_DOT = re.compile(rf"(?<![\w.])([\w.]{{1,30}}\.\s+){layout.CUT}(?=(\w{{1,30}}))")


class Sentence(NamedTuple):
    start: int  # In the line.
    text: str
    masked: str
    hidden: list[str]  # What each mask stands for.


class Layout(NamedTuple):
    kept: list[str]
    """Before, between and after the sentences, as the translation will have it."""
    sentences: list[Sentence]

    def around(self, before: str, after: str) -> Layout:
        kept = [before + self.kept[0], *self.kept[1:]]
        kept[-1] += after
        moved = [one._replace(start=len(before) + one.start) for one in self.sentences]
        return Layout(kept, moved)


def as_it_stands(line: str) -> Layout:
    """The layout without any rules."""
    text = trim(line)
    return Layout(["", ""], [Sentence(line.find(text), text, text, [])]) if text else _alone(line)


def lay_out(line: str, rules: Rulebook, split: bool = True) -> Layout:
    if is_whole(line, rules.layout.plain):
        return as_it_stands(line)
    parts = split_around(rewrite(line, layout.LINE_START), layout.MASKED)
    hidden = [part.replace(EDGE, "") for part in parts[1::2]]
    parts[1::2] = map(_mask_for, parts[1::2])
    masked = rewrite("".join(parts), layout.BLOCKS)
    if split:
        masked = rewrite(masked, rules.layout.sentence_cuts)
        masked = _join_abbreviations(masked, rules.source_language)
    pieces = re.split(f"[{START}{END}]", rewrite(masked, rules.layout.trimming))
    if len(pieces) == 1:
        return _alone(line)

    result, waiting, offset = Layout([], []), iter(hidden), 0
    for piece, is_sentence in zip(pieces, itertools.cycle((False, True))):
        own = list(itertools.islice(waiting, len(_MASK.findall(piece))))
        text = unmask(piece, iter(own))
        if is_sentence:
            result.sentences.append(Sentence(offset, text, piece, own))
        else:
            result.kept.append(unmask(rewrite(piece, rules.layout.between), iter(own)))
        offset += len(text) - text.count(layout.GAP)
    return result


def unmask(text: str, hidden: Iterator[str]) -> str:
    return _MASK.sub(lambda _: next(hidden), text)


def _alone(line: str) -> Layout:
    return Layout([rewrite(line, layout.WORDLESS_LINE)], [])


def _mask_for(text: str) -> str:
    return next(mask for mask, pattern in layout.MASKS.items() if is_whole(text, pattern))


def _join_abbreviations(masked: str, language: str) -> str:
    """Takes back a cut after one of the language's abbreviations, which sentencex knows."""

    def judged(match: re.Match[str]) -> str:
        word, next_word = match[1].rstrip(), match[2]
        sentences = sentencex.segment(base_language(language), f"x {word} {next_word}")
        return match[0] if len(sentences) > 1 else match[1]

    return _AFTER_A_DOT.sub(judged, masked)
