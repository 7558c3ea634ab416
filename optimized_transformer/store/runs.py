"""A run folder: settings, vocabularies, the best weights, and checkpoints."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic

from optimized_transformer.config import Settings
from optimized_transformer.errors import UserError
from optimized_transformer.store.files import read_arrays
from optimized_transformer.store.language_pair import LanguagePair
from optimized_transformer.store.records import Record

TRAINING_STATE = "training_state/"
"""In a checkpoint, the prefix of every array that is not a weight of the model."""


class RunInfo(Record):
    settings: Settings
    origin: str
    """The training corpus, and the model that the run started from."""
    data_fingerprint: str = ""
    fine_tuned: bool = False
    dense_start_end: int | None = None
    """Where the dense start ended, once a restart has found it over. No new budget moves that."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version == 1:
            values["fine_tuned"] = ", fine-tuned on " in values["origin"]
            values["settings"]["training"]["pack"] = False


class Validation(pydantic.BaseModel):
    step: int
    seconds: float
    target_tokens: int
    bleu: float
    chrf: float
    bleu_by_corpus: dict[str, float] = {}
    """Where a run has several."""


class Progress(Record):
    """All that a restart needs beside the arrays. The data position follows from `step`."""

    step: int = 0
    seconds: float = 0.0
    target_tokens: int = 0
    validations: list[Validation] = []
    best: Validation | None = None
    best_signature: str = ""
    best_is_average: bool = False
    stale_validations: int = 0
    loss_scale: float = 1.0
    good_steps: int = 0
    callbacks_rate: float | None = None
    """The learning rate that a user's callback has set in place of the schedule's."""
    finished: bool = False


@dataclasses.dataclass(frozen=True)
class Run:
    folder: Path
    info: RunInfo
    languages: LanguagePair

    def __fspath__(self) -> str:
        return str(self.folder)

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / "run.json").is_file()

    @classmethod
    def open(cls, folder: os.PathLike[str] | str) -> Self:
        folder = Path(folder)
        if not cls.exists(folder):
            raise UserError(f"{folder} is not a run: it has no run.json")
        return cls(folder, RunInfo.read(folder / "run.json"), LanguagePair.load(folder))

    def save(self) -> None:
        if not self.exists(self.folder):
            self.languages.save(self.folder)
        self.info.write(self.folder / "run.json")

    @property
    def weights_path(self) -> Path:
        return self.folder / "weights.npz"

    @property
    def progress_path(self) -> Path:
        return self.folder / "progress.json"

    def checkpoint_path(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step-{step:08d}.npz"

    def checkpoint_steps(self) -> list[int]:
        names = (path.name for path in self.folder.glob("checkpoints/*"))
        return sorted(int(m[1]) for name in names if (m := re.fullmatch(r"step-(\d+)\.npz", name)))

    def weights(self) -> dict[str, np.ndarray]:
        """The best weights on dev or, before the first validation, the latest."""
        if self.weights_path.exists():
            return read_arrays(self.weights_path)
        if steps := self.checkpoint_steps():
            return read_arrays(self.checkpoint_path(steps[-1]), without=TRAINING_STATE)
        raise UserError(f"{self.folder} has no weights yet")

    def progress(self) -> Progress:
        """As of the last checkpoint."""
        return Progress.read(self.progress_path) if self.progress_path.exists() else Progress()


Folders = os.PathLike[str] | str | Sequence[os.PathLike[str] | str]


def listed(folders: Folders) -> list[Path]:
    """One folder, or a list of at least one."""
    if isinstance(folders, os.PathLike | str):
        return [Path(folders)]
    if not folders:
        raise UserError("the list of folders is empty")
    return list(map(Path, folders))


def open_ensemble(folders: Folders) -> list[Run]:
    """Runs that can translate together."""
    first, *others = runs = list(map(Run.open, listed(folders)))
    for run in others:
        first.languages.require_same(run.languages, first.folder, run.folder)
    return runs
