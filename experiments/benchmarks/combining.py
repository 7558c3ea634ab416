"""Times sampling against greedy search, and an ensemble against one of its models."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optimized_transformer as ot
from experiments import quickstart
from experiments.benchmarks.features import time_command
from experiments.benchmarks.peers import call
from experiments.benchmarks.report import row
from optimized_transformer.data.corpus import tatoeba
from optimized_transformer.text.lines import write_lines

_SEEDS = (1, 2, 3)
_LINES = (10, 10_000)
Case = tuple[list[Path], dict[str, Any]]  # Runs, and decoding settings.


def _time_commands(cases: list[Case], file: Path) -> list[dict[str, float]]:
    return [
        time_command(
            *("translate", "--input", file),
            *(f"--model={run}" for run in runs),
            *(f"--set={key}={value}" for key, value in settings.items()),
        )
        for runs, settings in cases
    ]


def time_combining(folder: Path) -> Iterator[dict[str, Any]]:
    data = quickstart.prepare()
    sparse, dense = quickstart.train(data).folder, []
    for seed in _SEEDS:
        own = {"training.seed": seed, "training.validate_every": 2400}
        out = f"runs/benchmarks/best-seed{seed}"
        dense.append(ot.train(data, out, preset="best", size="tiny", settings=own).folder)
    greedy, sample, size = {"beam_size": 1}, {"sample": True}, len(dense)
    comparisons: list[tuple[str, Case, str, Case, float]] = [
        ("sampling, optimized", ([sparse], sample), "greedy", ([sparse], greedy), 1.3),
        ("sampling, best", (dense[:1], sample), "greedy", (dense[:1], greedy), 1.3),
        (f"an ensemble of {size}, best", (dense, {}), "one model", (dense[:1], {}), 1.1 * size),
    ]
    for count in _LINES:
        file = folder / f"{count}.txt"
        write_lines(file, [pair[0] for pair in itertools.islice(tatoeba(None, None).train, count)])
        for work, ours, peer, theirs, most in comparisons:
            timings = {
                "Python": call(None, "ours", "translate_in_turn", cases=[ours, theirs], file=file),
                "command line": _time_commands([ours, theirs], file),
            }
            for interface, (first, second) in timings.items():
                title = f"{work}, {count:,} lines, {interface}"
                yield row(title, "commands", first, peer, second, 1 / most)
