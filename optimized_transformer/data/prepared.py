"""A folder of prepared data. `tf_records/README.md` gives the format."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from optimized_transformer.config import DataSettings
from optimized_transformer.errors import UserError
from optimized_transformer.store.files import read_arrays
from optimized_transformer.store.language_pair import LanguagePair
from optimized_transformer.store.records import Record
from optimized_transformer.text.lines import read_lines

SET_NAME = r"^\w[\w.-]{0,99}$"
SINCE_FORMAT_2 = ("normalize", "slots")
"""The settings that are off in data of format 1."""


class Manifest(Record):
    corpus: str
    fingerprint: str
    """A digest of the text and settings that went in."""
    settings: DataSettings
    given: int
    kept: int
    dropped: dict[str, int]
    added: dict[str, int] = {}
    """The pairs that were made from kept ones, by what they teach."""
    shards: int
    sets: dict[Annotated[str, Field(pattern=SET_NAME)], int]
    """The number of lines in "dev" and in each test set."""
    from_format_1: bool = False

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version == 1:
            values["settings"] |= dict.fromkeys(SINCE_FORMAT_2, False)
            values["from_format_1"] = True


def shard_path(folder: Path, index: int) -> Path:
    return folder / f"train-{index:05d}.tfrecord"


def set_paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.source.txt", folder / f"{name}.target.txt"


@dataclasses.dataclass(frozen=True)
class PreparedData:
    folder: Path
    manifest: Manifest
    languages: LanguagePair

    def __fspath__(self) -> str:
        return str(self.folder)

    @classmethod
    def open(cls, folder: os.PathLike[str] | str) -> Self:
        folder = Path(folder)
        if not (folder / "manifest.json").is_file():
            raise UserError(f"{folder} is not prepared data: it has no manifest.json")
        return cls(folder, Manifest.read(folder / "manifest.json"), LanguagePair.load(folder))

    def summary(self) -> str:
        manifest, languages = self.manifest, self.languages
        sizes = languages.source.symbols.size, languages.target.symbols.size
        return "\n".join(
            [
                f"Kept {manifest.kept:,} of {manifest.given:,} pairs in {self.folder}",
                *(f"  {reason}: {count:,}" for reason, count in manifest.dropped.items()),
                *(f"Added {count:,} to teach {kind}" for kind, count in manifest.added.items()),
                f"Vocabularies: {sizes[0]:,} and {sizes[1]:,}",
            ]
        )

    def shard_paths(self) -> list[Path]:
        paths = [shard_path(self.folder, index) for index in range(self.manifest.shards)]
        for path in paths:
            if not path.is_file():
                raise UserError(f"{path} is missing")
        return paths

    def length_counts(self) -> np.ndarray:
        """The number of pairs by [shard, source length, target length]."""
        return read_arrays(self.folder / "lengths.npz")["counts"]

    def target_tokens(self) -> int:
        by_length = self.length_counts().sum((0, 1))
        return int(by_length @ np.arange(len(by_length)))

    def read_set(self, name: str) -> tuple[list[str], list[str]]:
        """The sources and references of "dev" or of a test set."""
        source, target = set_paths(self.folder, name)
        return list(read_lines(source)), list(read_lines(target))
