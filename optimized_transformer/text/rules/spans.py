"""The rules for spans: the parts of a sentence that must reach its translation as they are."""

import dataclasses
import string
from collections.abc import Mapping

from optimized_transformer.text.languages import base_language, is_chinese, uses_spaces
from optimized_transformer.text.rules import patterns
from optimized_transformer.text.rules.marks import (
    EDGE,
    EMOJI,
    FIELD,
    NUMBER_SLOTS,
    TAG,
    TAG_SLOT,
    TERM,
    TERM_END,
    WORD_SLOTS,
)
from optimized_transformer.text.rules.numbers import NumberRules, number_rules
from optimized_transformer.text.rules.patterns import HAN_AND_KANA, either, one_of, ranges_of
from optimized_transformer.text.rules.rewriting import Rewrite, rewrite

NARROWED = {ord(c) + 0xFEE0: ord(c) for c in string.ascii_letters + string.digits + "%$/"}
"""Full-width letters and digits, and their plain forms."""
CAPITALS = r"[^\p{Ll}\p{Lu}]*(?:\p{Lu}[^\p{Ll}\p{Lu}]*){4}[^\p{Ll}]*"
"""A sentence that is read in lower case, but for its first letter."""
FIRST_LETTER = r"^\PL*\pL"
NUMBER_VALUE = r"(?:[-−]?[$€£¥]?\d|%[\d$.]*l*[diuf])[^@]*"
PAUSES = ":：,，"
"""A sentence that ends in one of these leads up to something, and so must its translation."""
QUOTE = '["“”„«»「」]'
"""Stands in for a tag. If the model loses that, the second try leaves the tags out."""

_TERMS_A_RULE = 200  # With thousands in one pattern, RE2 runs out of room and slows down.
_NAMES = {
    "zh": ("汤姆", "玛丽", "约翰"),
    "ja": ("トム", "メアリー", "ジョン"),
    "ru": ("Том", "Мэри", "Джон"),
    "": ("Tom", "Mary", "John"),
}
_NUMBERS = (("5", "five", "五"), ("6", "six", "六"), ("8", "eight", "八"))
_FINAL_MARKS = r"[.!?。！？:：,， ]*"


@dataclasses.dataclass(frozen=True)
class StandIn:
    """An ordinary word that does a slot's work for a model that has no slots."""

    slot: str
    word: str
    translated: Rewrite
    """Turns the word's translation into the slot."""

    @property
    def look_alike(self) -> str:
        """In a source, this could be taken for the stand-in once it is translated."""
        return either(self.word, self.translated[0])


@dataclasses.dataclass(frozen=True)
class SpanRules:
    own_letters: str
    """The inside of a character class: the source language's letters."""
    cleaning: list[Rewrite]
    """For a sentence, once it is narrowed."""
    capitals: list[Rewrite] | None
    """For a sentence that was in `CAPITALS`. None where the language has none."""
    span: str
    """A mask, a glossary term, or what a good model copies by itself."""
    numbers: NumberRules
    tokens: list[Rewrite]
    """Leaves the numbers and words of a text, with spaces between, each in one spelling."""
    stand_ins: list[StandIn]
    """Empty for a model with slots."""
    spacing: list[Rewrite]
    """For a translation, before its slots are filled."""
    endings: list[Rewrite]
    """For a translation, an EDGE, and the source's last character."""
    wordless: list[Rewrite]
    """For a sentence of which slots have left no word, and so skips the model."""


def span_rules(
    languages: tuple[str, str], own_letters: str, has_slots: bool, drops_spaces: bool
) -> SpanRules:
    source, target = languages
    numbers = number_rules(source, target)
    foreign = rf"[^\PL{own_letters}]"
    letter = rf"(?:{foreign}|\d)\pM*"
    word = rf"(?:{letter})+(?:[-.'’&/:+](?:{letter})+)*(?:\+\+|#|\+)?"
    name = rf"{foreign}(?:[-.'’&/:+]?{word}|\+\+|#)?(?:\.? {word})*"
    copied = [numbers.month, rf"{numbers.number}(?:{name})?", patterns.ENTITY, name]
    if uses_spaces(source):
        copied = [patterns.IDENTIFIER, *copied]
    masked = f"[{FIELD}{EMOJI}]|{TAG}+|{TERM}[^{TERM_END}]*{TERM_END}"
    spaced = uses_spaces(target)
    return SpanRules(
        own_letters=own_letters,
        cleaning=_cleaning(drops_spaces) + numbers.ranges,
        capitals=_capitals(source) if uses_spaces(source) else None,
        span=either(masked, *filter(None, copied)),
        numbers=numbers,
        tokens=_tokens(),
        stand_ins=[] if has_slots else _stand_ins(source, target),
        spacing=_spacing(spaced),
        endings=[
            (f"{_FINAL_MARKS}{EDGE}[:：]", ":" if spaced else "："),
            (f"{_FINAL_MARKS}{EDGE}[,，]", "," if spaced else "，"),
        ],
        wordless=list(zip("。！？，、", [".", "!", "?", ", ", ", "], strict=True))
        if spaced
        else [],
    )


def _cleaning(drops_spaces: bool) -> list[Rewrite]:
    rules = [
        (one_of(patterns.INVISIBLE), ""),
        (r"\b([\x{a0}\x{202f}])(\d{3})\b", r"\2"),  # Between thousands.
        (one_of(patterns.SPACES) + "+", " "),
        (r"\b．(\d)", r".\1"),
        (r"\b：(\d\d)\b", r":\1"),
    ]
    unspaced = f"[{HAN_AND_KANA}]"
    return rules + [(f" ({unspaced})", r"\1"), (f"({unspaced}) ", r"\1")] * drops_spaces


def _capitals(language: str) -> list[Rewrite]:
    return [(r"\bi\b", "I")] if base_language(language) == "en" else []


def _tokens() -> list[Rewrite]:
    letter = "[" + ranges_of(r"[\p{L}--[\p{Han}\p{Hira}\p{Kana}\p{Thai}\p{Hang}ー]]") + "]"
    token = either(
        patterns.ENTITY,
        rf"{EDGE}?\d+(?:\.\d+)*(?::00)?",
        "[%‰]",
        rf"{letter}+(?:[./&]{letter}+)*[+#]*",
        r"\pL",
    )
    return [
        (r"\b[,.\x{a0}\x{202f} ](\d{3})\b", r"\1"),
        (r"\b,(\d)", r".\1"),
        (r"(^|\s)[-−](\d)", rf"\1{EDGE}\2"),  # A sign, unlike the dash of a range.
        (f"(?s)({token})|.", r"\1 "),
    ]


def _stand_ins(source: str, target: str) -> list[StandIn]:
    ours, theirs = (_NAMES.get(base_language(code), _NAMES[""]) for code in (source, target))
    stand_ins = [StandIn(TAG_SLOT, '"', (QUOTE, TAG_SLOT))]
    for slot, word, translated, latin in zip(WORD_SLOTS, ours, theirs, _NAMES[""], strict=True):
        forms = either(rf"\b{latin}(s?)\b", *{translated} - {latin})
        stand_ins.append(StandIn(slot, word, (forms, rf"{slot}\1")))
    for slot, (digit, english, chinese) in zip(NUMBER_SLOTS, _NUMBERS, strict=True):
        word = chinese if is_chinese(source) else digit
        forms = rf"(?i)\b{digit}(?::00|th)?\b|\b{english}\b|{chinese}"
        stand_ins.append(StandIn(slot, word, (forms, slot)))
    return stand_ins


def _spacing(spaced: bool) -> list[Rewrite]:
    """A model writes a slot with no space before it, and a tag with none on either side."""
    number = f"([{NUMBER_SLOTS}])"
    invented = [
        (rf"{number}[.,]?\d+", r"\1"),
        (rf"\d+[.,]?{number}", r"\1"),
    ]  # Digits would join it.
    if not spaced:
        return invented
    word = f"[{WORD_SLOTS}{NUMBER_SLOTS}]"
    return [
        *invented,
        (f"({word})({word})", r"\1 \2"),
        (rf"([\pL,;{WORD_SLOTS}{NUMBER_SLOTS}]{TAG_SLOT}*)({word})", r"\1 \2"),
        (f"{TAG_SLOT}( ?)([^{TAG_SLOT}]*?)( ?){TAG_SLOT}", rf"\1{TAG_SLOT}\2{TAG_SLOT}\3"),
        ("  +", " "),
        ("^ | $", ""),
    ]


TAUGHT_SPACING: list[Rewrite] = [
    (f" {TAG_SLOT}", f"{TAG_SLOT} "),
    (f"^{TAG_SLOT}([^ ])", rf"{TAG_SLOT} \1"),
    (rf"(\pL) ([{WORD_SLOTS}{NUMBER_SLOTS}])", r"\1\2"),
]
"""What `SpanRules.spacing` undoes, so that a slot takes a model one step to write."""
ADDING_LOST: list[Rewrite] = [
    (f"^([^{TAG_SLOT}]*{EDGE}[^{TAG_SLOT}]*){TAG_SLOT}({TAG_SLOT})", rf"{TAG_SLOT}\1\2"),
    (f"({_FINAL_MARKS}){EDGE}([{WORD_SLOTS}{NUMBER_SLOTS}].*)$", r" \2\1"),
    (f"({_FINAL_MARKS}){EDGE}(.*)$", r"\2\1"),
]
"""For a translation, an EDGE, and the slots that it lost. They go before the final mark, but the
first of several tags goes to the start."""
AFTER_FILLING: list[Rewrite] = [
    (rf"((?:://|www\.)[^\s<>(){EDGE}]*){EDGE}([\pL\d])", r"\1 \2"),
    (EDGE, ""),
]
"""For a translation with an EDGE after each value: a URL must not run into a word."""


def term_rules(glossary: Mapping[str, str], own_letters: str, spaced: bool) -> list[Rewrite]:
    """Marks each of the glossary's keys that stands in a sentence as whole words."""
    if not glossary:
        return []
    letters = r"[\pL\pM\d]" if spaced else rf"(?:[^\PL{own_letters}]|\d)"
    edges = (f"({letters}+)", rf"{EDGE}\1{EDGE}")
    longest_first = sorted(glossary, key=lambda term: (-len(term), term))
    terms = [patterns.escaped(rewrite(term, [edges])) for term in longest_first]
    rules, found = [edges], f"{TERM}+[^{TERM_END}]*{TERM_END}+"
    for start in range(0, len(terms), _TERMS_A_RULE):
        some = either(found, *terms[start : start + _TERMS_A_RULE])
        rules.append((f"({some})", rf"{TERM}\1{TERM_END}"))
    return [*rules, (f"{TERM}+", TERM), (f"{TERM_END}+", TERM_END), (EDGE, "")]
