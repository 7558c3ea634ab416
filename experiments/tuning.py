"""The recipe that `make tune` writes: each system's trials, of which the best on dev is used."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from experiments.systems import SYSTEMS
from experiments.tables import Table
from optimized_transformer.config import read_config
from optimized_transformer.errors import UserError
from optimized_transformer.store.files import atomic_file

RATE, DROPOUT = "training.learning_rate", "model.dropout"


class Trial(NamedTuple):
    dev_bleu: float
    rate: float
    dropout: float
    steps: int
    run: str = ""  # The name of its job, which follows from the settings, the data and the code.


Trials = Mapping[str, list[Trial]]


def read_trials(path: Path) -> dict[str, list[Trial]]:
    if not path.exists():
        return {}
    stored = read_config(path)
    try:
        return {system: [Trial(**trial) for trial in own] for system, own in stored.items()}
    except TypeError as error:
        raise UserError(f"{path} is not a recipe of make tune: {error}") from None


def write_trials(path: Path, trials: Trials) -> None:
    lines = ["# Written by `make tune`. Each system trains with its first trial, the best on dev."]
    for system, own in trials.items():
        lines += ["", f"{json.dumps(system, ensure_ascii=False)} = ["]
        for trial in sorted(own, reverse=True):
            values = trial._asdict().items()
            fields = ", ".join(
                f"{name} = {json.dumps(x, ensure_ascii=False)}" for name, x in values
            )
            lines.append(f"  {{ {fields} }},")
        lines.append("]")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.write("\n".join([*lines, ""]).encode())


def tuned_changes(trials: Trials, system: str) -> dict[str, float]:
    """A variant that has no trials of its own takes its preset's, unless it sets these itself."""
    own = trials.get(system) or trials.get(SYSTEMS[system].preset)
    winners = {RATE: own[0].rate, DROPOUT: own[0].dropout} if own else {}
    if system in trials:
        return winners
    return {key: value for key, value in winners.items() if key not in SYSTEMS[system].changes}


def tuning_table(trials: Trials, settings: Mapping[str, Mapping[str, float]]) -> Table:
    """`settings` has those that each system did train with."""
    rows = [
        {
            "system": SYSTEMS[system].label,
            "peak rate": f"{used[RATE]:g}",
            "dropout": f"{used[DROPOUT]:g}",
            "trials of make tune": f"{len(own)} of {own[0].steps:,} steps"
            if (own := trials.get(system))
            else "none",
        }
        for system, used in settings.items()
    ]
    return Table("tuning", "Tuning", rows)
