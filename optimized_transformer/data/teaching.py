"""Makes the extra pairs that teach a model its slots, and sentences that are loosely typed."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optimized_transformer.data.cleaning import Spool
from optimized_transformer.data.lexicon import NUMBER_WORDS, Lexicon
from optimized_transformer.store.language_pair import LanguagePair
from optimized_transformer.text.languages import base_language, uses_spaces
from optimized_transformer.text.layout import Sentence
from optimized_transformer.text.rules.marks import NUMBER_SLOTS, RESERVED, TAG_SLOT, WORD_SLOTS
from optimized_transformer.text.rules.rewriting import rewrite
from optimized_transformer.text.rules.spans import TAUGHT_SPACING
from optimized_transformer.text.spans import find_spans, out_of_capitals

_LEXICON_PAIRS = 30_000
_LEAST_PAIRS, _LEAST_SHARE = 60_000, 0.05  # Of a large corpus, only so much is looked at.

# The chance that a pair which allows such a lesson gives one.
_WORDS, _TAGS, _NO_FINAL_MARK, _CAPITALS = 0.3, 0.08, 0.3, 0.1
_NUMBER_AS_WORD = 0.2  # A placeholder often stands for a number.
_NO_ARTICLE = 0.8  # Slots are taught on nouns, but mostly hold names.

_FINAL_MARK = re.compile(r"\s*[.。．!！?？।]\Z")
_ARTICLE = re.compile(rf"\b(?:[Tt]he|[Aa]n?) (?=[{WORD_SLOTS}])")
_RESERVED = re.compile(f"[{RESERVED}]")


class _Match(NamedTuple):
    """A stretch of the source, and its translation."""

    places: tuple[tuple[int, int], ...]  # The start and end, on each side.
    slots: str
    is_copied: bool


class Teacher:
    def __init__(self, spool: Spool, languages: LanguagePair, seed: int):
        self._spool, self._random = spool, random.Random(seed)
        self._rules, self._normalized = languages.rules(), languages.source.normalized
        codes = (languages.source_language, languages.target_language)
        self._english_target = base_language(codes[1]) == "en"
        self._spaced = [uses_spaces(code) for code in codes]
        sample = spool.pairs(spool.sample(_LEXICON_PAIRS))
        self._lexicon = Lexicon([(self._normalized(a), b) for a, b in sample], codes)

    def lessons(self) -> Iterator[tuple[str, str, str]]:
        """The kind, source and target of each extra pair."""
        size = max(_LEAST_PAIRS, int(_LEAST_SHARE * self._spool.count()))
        for source, target in self._spool.pairs(self._spool.sample(size)):
            if _RESERVED.search(source + target):
                continue
            yield from self._with_slots(source, target)
            if self._chance(_NO_FINAL_MARK) and _FINAL_MARK.search(source, 1):
                yield "no_final_mark", _FINAL_MARK.sub("", source), target
            if self._rules.spans.capitals is not None and self._chance(_CAPITALS):
                folded = out_of_capitals(source.upper(), self._rules.spans)
                if folded != source:
                    yield "capitals", folded, target

    def _chance(self, chance: float) -> bool:
        return self._random.random() < chance

    def _with_slots(self, source: str, target: str) -> Iterator[tuple[str, str, str]]:
        pair = (self._rules.cleaned(self._normalized(source)), target)
        matches = self._matches(pair)
        for_words = self._chance(_WORDS)
        if chosen := [m for m in matches if m.is_copied or m.slots == NUMBER_SLOTS or for_words]:
            yield "slots", *self._edited(pair, chosen, self._slots_for(chosen))
        if matches and self._chance(_TAGS):
            chosen = self._random.sample(matches, min(len(matches), self._random.randint(1, 2)))
            yield "tags", *self._edited(pair, chosen, [TAG_SLOT] * len(chosen))

    def _matches(self, pair: tuple[str, str]) -> list[_Match]:
        """In the source's order, and none overlapping another."""
        spans = find_spans(Sentence(0, pair[0], pair[0], []), self._rules).spans
        candidates = [((span.text, span.value), span.slots, True) for span in spans]
        for words in self._lexicon.matches(pair):
            slots = WORD_SLOTS if NUMBER_WORDS.isdisjoint(words) else NUMBER_SLOTS
            candidates.append((words, slots, False))
        matches: list[_Match] = []
        for words, slots, is_copied in candidates:
            source, target = (
                _only_place(word, text, whole or is_copied)
                for word, text, whole in zip(words, pair, self._spaced, strict=True)
            )
            if source and target and not any(_overlap((source, target), m) for m in matches):
                matches.append(_Match((source, target), slots, is_copied))
        return sorted(matches)

    def _slots_for(self, matches: list[_Match]) -> list[str]:
        """In turn, as a translator gives them, but from any start, so that all are learnt."""
        turns = {slots: self._random.choice((0, 0, 1, 2)) for slots in (WORD_SLOTS, NUMBER_SLOTS)}
        chosen = []
        for match in matches:
            slots = WORD_SLOTS if self._chance(_NUMBER_AS_WORD) else match.slots
            chosen.append(slots[turns[slots] % len(slots)])
            turns[slots] += 1
        return chosen

    def _edited(
        self, pair: tuple[str, str], matches: list[_Match], slots: list[str]
    ) -> tuple[str, str]:
        texts = list(pair)
        for side in (0, 1):
            edits = zip((match.places[side] for match in matches), slots, strict=True)
            for (start, end), slot in sorted(edits, reverse=True):
                text = texts[side]
                new = slot + text[start:end] + slot if slot == TAG_SLOT else slot
                texts[side] = text[:start] + new + text[end:]
        source, target = texts
        if self._english_target and self._chance(_NO_ARTICLE):
            target = _ARTICLE.sub("", target)
        if self._chance(_NO_FINAL_MARK):
            source = _FINAL_MARK.sub("", source)
        return source, rewrite(target, TAUGHT_SPACING) if self._spaced[1] else target


def _only_place(word: str, text: str, whole: bool) -> tuple[int, int] | None:
    """Where `word` stands, if that is once; with `whole`, not inside a word or number."""
    start = text.find(word)
    end = start + len(word)
    if start < 0 or word in text[end:]:
        return None
    before, after = text[start - 1 : start], text[end : end + 1]
    runs_on = _joins(before, word[0]) or _joins(word[-1], after)
    return None if whole and runs_on else (start, end)


def _joins(left: str, right: str) -> bool:
    """Whether two neighbours are digits, or letters of a script that has spaces."""
    both = left + right
    return len(both) == 2 and (both.isdigit() or both.isalpha() and max(both) < "\u2e80")


def _overlap(places: Sequence[tuple[int, int]], match: _Match) -> bool:
    return any(a < d and c < b for (a, b), (c, d) in zip(places, match.places, strict=True))
