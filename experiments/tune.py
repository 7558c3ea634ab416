"""Gives every system the same trials over rate and dropout, on dev, for `make reproduce`."""

import json
import sys
from collections.abc import Sequence

from experiments.jobs import Job
from experiments.study import Study, build_parser
from experiments.systems import SYSTEMS
from experiments.tuning import DROPOUT, RATE, Trial, read_trials, write_trials
from optimized_transformer.cli import run_program
from optimized_transformer.errors import UserError

_RATE_FACTORS = (0.5, 1, 2)
_DROPOUTS = (0.1, 0.0, 0.25)


def tune(argv: Sequence[str]) -> None:
    parser = build_parser("make tune", __doc__, with_systems=True)
    study = Study.of(parser.parse(argv))
    if fixed := study.changes.keys() & {RATE, DROPOUT}:
        raise UserError(f"{min(fixed)} is what is tuned, so it cannot be set")
    systems = study.systems()
    data = study.prepare(systems)
    path = study.tuning_path(data)
    known = {trial.run: trial for own in read_trials(path).values() for trial in own}
    trials: dict[str, list[Trial]] = {system: [] for system in systems}

    def record(job: Job) -> None:
        trials[job.system].append(_trial(job))
        write_trials(path, read_trials(path) | {job.system: trials[job.system]})

    def attempt(candidates: list[tuple[str, float, float]]) -> None:
        new = []
        for system, rate, dropout in candidates:
            job = study.job(data, system, {RATE: rate, DROPOUT: dropout})
            if job.folder.name in known:
                trials[system].append(known[job.folder.name])
            else:
                new.append(job)
        study.train(data, new, record)

    # Three rates around the preset's own, and then two more dropouts at the best of them.
    size = study.size(data)
    own = {name: SYSTEMS[name].settings(size, {}).training.learning_rate for name in systems}
    attempt([(name, own[name] * by, _DROPOUTS[0]) for name in systems for by in _RATE_FACTORS])
    attempt([(name, max(trials[name]).rate, p) for name in systems for p in _DROPOUTS[1:]])
    write_trials(path, read_trials(path) | trials)
    print(path)


def _trial(job: Job) -> Trial:
    record = json.loads((job.result("train") / "training.json").read_bytes())
    rate, dropout = (record["settings"][key] for key in (RATE, DROPOUT))
    return Trial(round(record["best"]["bleu"], 2), rate, dropout, record["step"], job.folder.name)


if __name__ == "__main__":
    sys.exit(run_program(lambda: tune(sys.argv[1:])))
