"""The rules for numbers: finding them, writing them in the target language, and comparing them."""

import dataclasses
from typing import NamedTuple

import babel

from optimized_transformer.text.languages import base_language
from optimized_transformer.text.rules.marks import EDGE, ZERO
from optimized_transformer.text.rules.patterns import either, escaped
from optimized_transformer.text.rules.rewriting import Rewrite

DIGITS = r"[-−]?[$€£¥]?\d+(?:[-.,:/]\d+)*"
ENGLISH_NUMBERS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    *("eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen"),
    *("nineteen", "twenty"),
)
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_MYRIAD_POWERS = {"十": 1, "百": 2, "[千천]": 3, "[万萬만]": 4, "[亿億억]": 8}
_ENGLISH_POWERS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_MYRIAD_SCALE = either("[十百千]?[万萬亿億만억][亿億]?", "千")


class _Habits(NamedTuple):
    language: str
    locale: babel.Locale | None

    @classmethod
    def of(cls, code: str) -> _Habits:
        language = base_language(code)
        return cls(language, babel.Locale(language) if babel.localedata.exists(language) else None)

    @property
    def counts_in_myriads(self) -> bool:
        return self.language in ("zh", "yue", "ja", "ko")

    def symbol(self, name: str, default: str) -> str:
        return self.locale.number_symbols["latn"][name] if self.locale else default

    def month_names(self, month: int) -> list[str]:
        assert self.locale
        forms = (("stand-alone", "wide"), ("format", "wide"), ("format", "abbreviated"))
        return [self.locale.months[context][width][month] for context, width in forms]


@dataclasses.dataclass(frozen=True)
class NumberRules:
    number: str
    month: str | None
    ranges: list[Rewrite]
    """For a source sentence: gives both ends of `3至5万` their scale."""
    writing: list[Rewrite]
    """From a number or month as the source has it, to how the target language writes it."""
    reading: list[Rewrite]
    """For a translation: turns number words, scales and short months into what `writing` gives."""


def number_rules(source_language: str, target_language: str) -> NumberRules:
    source, target = _Habits.of(source_language), _Habits.of(target_language)
    units = ["[%‰]", "°[CF]?", "℃"]
    month, ranges = None, []
    writing, reading = _localising(source, target), _number_words(target)
    if source.counts_in_myriads and not target.counts_in_myriads:
        compound = r"[万萬](?:\d{3,4}\b|\d千|\d\b)|[亿億](?:\d{3,4}|\d千)[万萬]"
        units += [f"(?: ?{either(compound, '[多余餘]?' + _MYRIAD_SCALE)})"]
        ends = rf"\b(\d\d?(?:\.\d+)?)([-~至到])([\d.]+)({_MYRIAD_SCALE})"
        ranges = [(ends, r"\1\4\2\3\4")]
        writing = _written_out(source) + writing
        reading += _written_out(target)
        if target.locale:
            month = r"\b(?:1[0-2]|0?[1-9]) ?月份?"
            for number in range(1, 13):
                name, *others = target.month_names(number)
                writing += [(f"^0?{number} ?月份?$", name)]
                reading += [(rf"(?i)\b{either(*map(escaped, others))}(\PL|$)", rf"{name}\1")]
    elif target.counts_in_myriads and source.language == "en":
        units += [rf" {either(*_ENGLISH_POWERS)}\b"]
        writing = _written_out(source) + writing
        reading += _written_out(target)
    return NumberRules(f"{DIGITS}{either(*units)}?", month, ranges, writing, reading)


def _localising(source: _Habits, target: _Habits) -> list[Rewrite]:
    """`1,234.5` becomes `1.234,5`, and a date or a version stays as it is."""
    point, new_point = source.symbol("decimal", "."), target.symbol("decimal", ".")
    if {point, new_point} != {".", ","} or not (source.locale and target.locale):
        return []
    return [
        (rf"^(\D*\d+(?:[{new_point}]\d{{3}})*)[{point}](\d+\D*)$", rf"\1{EDGE}\2"),
        (rf"\b[{new_point}](\d{{3}})\b", rf"{target.symbol('group', point)}\1"),
        (EDGE, new_point),
    ]


def _written_out(habits: _Habits) -> list[Rewrite]:
    """`3.5万` becomes `35,000`, and `2 million` becomes `2,000,000`."""
    if habits.counts_in_myriads:
        powers = _MYRIAD_POWERS
        rules = [
            (r"(\d)[万萬](\d)(?:千|\b)", r"\1.\2万"),
            (r"(\d)[亿億](\d)千万", r"\1.\2亿"),
            (r"(\d)[万萬亿億](\d{3})\b", rf"\1{EDGE}0\2"),
            (rf"(\d)[万萬亿億{EDGE}](\d{{4}})", rf"\1\2{EDGE}"),
            (rf"(\d) ?[多余餘]({_MYRIAD_SCALE})", r"\1\2+"),
        ]
    elif habits.language == "en":
        powers, rules = _ENGLISH_POWERS, []
    else:
        return []
    for word, power in powers.items():
        rules += [(rf"([\d{ZERO}]){EDGE}? ?{word}", rf"\1{ZERO * power}{EDGE}")]
    rules += [(rf",(\d{{3}}[\d.]*{ZERO})", r"\1")]
    rules += [(rf"\.(\d)(\d*){ZERO}", r"\1.\2")] * 4  # The point moves right, a place at a time.
    rules += [
        (rf"\.([{ZERO}{EDGE}])", r"\1"),
        (rf"\b0+([1-9]\d*{ZERO}*{EDGE})", r"\1"),
        (ZERO, "0"),
    ]
    rules += [(rf"(\d)(\d{{3}}){EDGE}", rf"\1{EDGE},\2")] * 5
    return [*rules, (EDGE, "")]


def _number_words(habits: _Habits) -> list[Rewrite]:
    if habits.language == "en":
        spelled = [*enumerate(ENGLISH_NUMBERS), *enumerate(_ORDINALS, 1)]
        return [
            (r"(?i)ty-([a-z])", r"ty\1"),  # `twenty-five` is neither 20 nor 5.
            *((rf"(?i)\b{word}\b", str(number)) for number, word in spelled),
            (r" ?\bper ?cent\b", "%"),
        ]
    if habits.counts_in_myriads:
        other = "[^零一二两兩三四五六七八九十]"
        numerals = enumerate(["[二两兩]", *"三四五六七八九十"], 2)
        return [(f"(^|{other}){word}({other}|$)", rf"\1 {number}\2") for number, word in numerals]
    return []
