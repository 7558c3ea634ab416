"""A run folder: settings, vocabularies, the best weights, and checkpoints."""

import dataclasses
import re
from pathlib import Path
from typing import Self

import numpy as np
import pydantic

from optimized_transformer.config import Settings
from optimized_transformer.errors import UserError
from optimized_transformer.storage import Record, read_arrays
from optimized_transformer.text.vocabulary import LanguagePair

TRAINING_STATE = "training_state/"
"""In a checkpoint, the prefix of every array that is not a weight of the model."""


class RunInfo(Record):
    settings: Settings
    origin: str
    """The training corpus, and the model that the run started from."""
    data_fingerprint: str = ""


class Validation(pydantic.BaseModel):
    step: int
    seconds: float
    target_tokens: int
    bleu: float
    chrf: float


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
    finished: bool = False


@dataclasses.dataclass(frozen=True)
class Run:
    folder: Path
    info: RunInfo
    languages: LanguagePair

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / "run.json").is_file()

    @classmethod
    def open(cls, folder: Path | str) -> Self:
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
        path = self.folder / "progress.json"
        return Progress.read(path) if path.exists() else Progress()
