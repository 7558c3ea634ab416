"""What depends on a language's code."""

import re

_ALIASES = {"cmn": "zh", "zho": "zh", "yue": "zh", "chinese": "zh", "jpn": "ja", "tha": "th"}
_ALIASES |= {"eng": "en", "deu": "de", "fra": "fr", "spa": "es", "rus": "ru", "kor": "ko"}
_UNSPACED = {"zh", "ja", "th", "lo", "km", "my"}


def base_language(code: str) -> str:
    """`zh-TW`, `ZH_cn` and `cmn` are all `zh`."""
    base = re.split("[-_]", code.strip().lower())[0]
    return _ALIASES.get(base, base)


def uses_spaces(code: str) -> bool:
    return base_language(code) not in _UNSPACED
