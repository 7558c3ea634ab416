"""Checkpoints: one file each, with weights, optimiser and progress, written atomically."""

import logging

import keras
import numpy as np

from optimized_transformer.errors import UserError
from optimized_transformer.runs import TRAINING_STATE, Progress, Run
from optimized_transformer.storage import read_arrays, write_arrays
from optimized_transformer.training.trainer import Trainer

logger = logging.getLogger(__name__)

_PROGRESS = f"{TRAINING_STATE}progress"


class Checkpoints:
    def __init__(self, run: Run, trainer: Trainer):
        self.run, self.model = run, trainer.model
        self.settings = run.info.settings.training
        self.variables = self.model.named_weights() | _optimizer_state(trainer)

    def save(self, progress: Progress) -> None:
        arrays = {name: variable.numpy() for name, variable in self.variables.items()}
        arrays[_PROGRESS] = np.frombuffer(progress.model_dump_json().encode(), np.uint8)
        path = self.run.checkpoint_path(progress.step)
        path.parent.mkdir(exist_ok=True)
        write_arrays(path, arrays)
        progress.write(self.run.folder / "progress.json")
        kept = max(self.settings.keep_checkpoints, self.settings.average_checkpoints)
        for step in self.run.checkpoint_steps()[:-kept]:
            if not progress.best or step != progress.best.step:
                self.run.checkpoint_path(step).unlink()
        for leftover in path.parent.glob(".*.partial"):
            leftover.unlink()

    def restore(self) -> Progress | None:
        """Loads the last whole checkpoint, if the run has any."""
        steps = self.run.checkpoint_steps()
        for step in reversed(steps):
            try:
                arrays = read_arrays(self.run.checkpoint_path(step))
            except UserError as error:
                logger.warning("Skipping a checkpoint: %s", error)
                continue
            for name, variable in self.variables.items():
                variable.assign(arrays[name])
            return Progress.model_validate_json(arrays[_PROGRESS].tobytes())
        if steps:
            raise UserError(f"every checkpoint of {self.run.folder} is damaged")
        return None

    def average(self, steps: list[int]) -> dict[str, np.ndarray]:
        total: dict[str, np.ndarray] = {}
        for step in steps:
            for name, array in read_arrays(self.run.checkpoint_path(step), TRAINING_STATE).items():
                total[name] = total.get(name, 0) + array / len(steps)
        return total


def _optimizer_state(trainer: Trainer) -> dict[str, keras.Variable]:
    """The optimiser's variables, under the stable names of the weights that they belong to."""
    optimizer = trainer.optimizer
    names = {id(weight): name for name, weight in trainer.model.named_weights().items()}
    state = {f"{TRAINING_STATE}updates": optimizer.iterations}
    slots = {
        "momentum": getattr(optimizer, "momentums", None) or optimizer._momentums,
        "velocity": getattr(optimizer, "adam_velocities", getattr(optimizer, "_velocities", [])),
    }
    for kind, variables in slots.items():
        for weight, variable in zip(trainer.model.trainable_weights, variables, strict=False):
            if variable is not None:
                state[f"{TRAINING_STATE}{kind}/{names[id(weight)]}"] = variable
    return state
