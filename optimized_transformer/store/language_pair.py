"""The two languages and vocabularies that prepared data, runs and exports each store."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from optimized_transformer.errors import UserError
from optimized_transformer.store.records import Record
from optimized_transformer.text.glossary import read_glossary
from optimized_transformer.text.languages import base_language, script_of
from optimized_transformer.text.rulebook import Rulebook
from optimized_transformer.text.symbols import Symbols
from optimized_transformer.text.vocabulary import Vocabulary

Glossary = Mapping[str, str] | os.PathLike[str] | str | None
"""Source terms and their translations, or a file of them."""


class _Description(Record):
    source_language: str
    target_language: str
    source_symbols: dict[str, int]
    target_symbols: dict[str, int]
    source_prefix: list[int]


@dataclasses.dataclass(frozen=True)
class LanguagePair:
    source_language: str
    target_language: str
    source: Vocabulary
    target: Vocabulary

    def save(self, folder: Path) -> None:
        (folder / "source.model").write_bytes(self.source.model)
        (folder / "target.model").write_bytes(self.target.model)
        _Description(
            source_language=self.source_language,
            target_language=self.target_language,
            source_symbols=self.source.symbols._asdict(),
            target_symbols=self.target.symbols._asdict(),
            source_prefix=self.source.prefix,
        ).write(folder / "vocabulary.json")

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = _Description.read(folder / "vocabulary.json")

        def vocabulary(name: str, symbols: dict[str, int], prefix: list[int]) -> Vocabulary:
            try:
                return Vocabulary((folder / name).read_bytes(), Symbols(**symbols), prefix)
            except RuntimeError, TypeError:
                raise UserError(f"{folder / name} is damaged") from None

        return cls(
            stored.source_language,
            stored.target_language,
            vocabulary("source.model", stored.source_symbols, stored.source_prefix),
            vocabulary("target.model", stored.target_symbols, []),
        )

    def is_between(self, source: str, target: str) -> bool:
        """A code that names no one language, such as `mul`, goes with any."""
        own = (self.source_language, self.target_language)
        return all(
            script_of(mine) is None or base_language(mine) == base_language(given)
            for mine, given in zip(own, (source, target), strict=True)
        )

    def rules(self, glossary: Glossary = None) -> Rulebook:
        codes = (self.source_language, self.target_language)
        if isinstance(glossary, str | os.PathLike):
            glossary = read_glossary(Path(glossary), codes)
        return Rulebook.of(*codes, self.source).with_glossary(glossary or {})

    def has_joint_vocabulary(self) -> bool:
        return self.source.all_pieces() == self.target.all_pieces()

    def require_same(self, other: Self, mine: Path, theirs: Path) -> None:
        """The direction too: a joint vocabulary is the same for both."""
        self.require_same_vocabulary(other, mine, theirs)
        if not self.is_between(other.source_language, other.target_language):
            raise UserError(
                f"{mine} is {self.source_language} to {self.target_language}, but {theirs} is "
                f"{other.source_language} to {other.target_language}"
            )

    def require_same_vocabulary(self, other: Self, mine: Path, theirs: Path) -> None:
        for side in ("source", "target"):
            if getattr(self, side) != getattr(other, side):
                raise UserError(
                    f"the {side} vocabulary of {theirs} differs from that of {mine}; "
                    f"prepare the data with --vocabulary-from {mine}"
                )
