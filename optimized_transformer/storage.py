"""Files that are whole or absent, and JSON records that carry a format version."""

import contextlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Self

import numpy as np
import pydantic

from optimized_transformer.config import first_problem
from optimized_transformer.errors import UserError

FORMAT_VERSION = 1


def partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """Writes beside `path`, and takes its name only once all is on disk."""
    partial = partial_path(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yields a folder that becomes `path` on success, unless the caller left it empty."""
    from filelock import FileLock, Timeout

    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    lock_path = partial.with_suffix(".lock")
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise UserError(f"another process is writing {path}") from None
    with lock:
        shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
        partial.mkdir()
        try:
            yield partial
            if not is_empty(partial):
                partial.replace(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            lock_path.unlink(missing_ok=True)


def is_empty(folder: Path) -> bool:
    return not folder.exists() or not any(folder.iterdir())


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with atomic_file(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_arrays(path: Path, without: str | tuple[str, ...] = ()) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file, but for names that start with `without`."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return {name: archive[name] for name in archive.files if not name.startswith(without)}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged: {error}") from None


class Record(pydantic.BaseModel):
    """The contents of one JSON file."""

    model_config = pydantic.ConfigDict(extra="forbid")
    format_version: int = FORMAT_VERSION

    def write(self, path: Path) -> None:
        with atomic_file(path) as file:
            file.write(self.model_dump_json(indent=2).encode() + b"\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
            version = values["format_version"]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged: {error}") from None
        if version != FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {version}, and this release reads {FORMAT_VERSION}: "
                "upgrade optimized_transformer"
            )
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise UserError(f"{path} is damaged: {first_problem(error)}") from None
