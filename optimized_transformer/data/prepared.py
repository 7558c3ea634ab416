"""A folder of prepared data. `tf_records/README.md` gives the format."""

import dataclasses
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from optimized_transformer.config import DataSettings
from optimized_transformer.errors import UserError
from optimized_transformer.storage import Record, read_arrays
from optimized_transformer.text.lines import read_lines
from optimized_transformer.text.vocabulary import LanguagePair

SET_NAME = r"^\w[\w.-]{0,99}$"


class Manifest(Record):
    corpus: str
    fingerprint: str
    """A digest of the text and settings that went in."""
    settings: DataSettings
    given: int
    kept: int
    dropped: dict[str, int]
    shards: int
    sets: dict[Annotated[str, Field(pattern=SET_NAME)], int]
    """The number of lines in "dev" and in each test set."""


def shard_path(folder: Path, index: int) -> Path:
    return folder / f"train-{index:05d}.tfrecord"


def set_paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.source.txt", folder / f"{name}.target.txt"


@dataclasses.dataclass(frozen=True)
class PreparedData:
    folder: Path
    manifest: Manifest
    languages: LanguagePair

    @classmethod
    def open(cls, folder: Path | str) -> Self:
        folder = Path(folder)
        if not (folder / "manifest.json").is_file():
            raise UserError(f"{folder} is not prepared data: it has no manifest.json")
        return cls(folder, Manifest.read(folder / "manifest.json"), LanguagePair.load(folder))

    def shard_paths(self) -> list[Path]:
        paths = [shard_path(self.folder, index) for index in range(self.manifest.shards)]
        for path in paths:
            if not path.is_file():
                raise UserError(f"{path} is missing")
        return paths

    def length_counts(self) -> np.ndarray:
        """The number of pairs by [shard, source length, target length]."""
        return read_arrays(self.folder / "lengths.npz")["counts"]

    def read_set(self, name: str) -> tuple[list[str], list[str]]:
        """The sources and references of "dev" or of a test set."""
        source, target = set_paths(self.folder, name)
        return list(read_lines(source)), list(read_lines(target))
