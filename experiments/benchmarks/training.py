"""Training through each toolkit's own command, timed from outside by the lines that it logs."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.peers import clean_variables, opennmt_command
from experiments.benchmarks.report import row
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.presets import preset_settings

_OUR_STEP_LINE = r"step (?P<step>\d+)/.* (?P<rate>\d+) tokens/s"
_BUDGET = {"training.steps": 240, "training.batch_tokens": 2048, "training.log_every": 20}
_WARM_STEP, _EARLY_STEP = 40, 120


class Logged(NamedTuple):
    seconds: float  # Since the command was started.
    rate: float  # Target tokens a second since the line before.


class Timed(NamedTuple):
    steps: dict[int, Logged]
    seconds: float

    def rate(self, after: int, until: int) -> float:
        """Real target tokens a second, between two logged steps."""
        lines = [line for step, line in self.steps.items() if after <= step <= until]
        spans = zip(lines, lines[1:], strict=False)
        tokens = sum(last.rate * (last.seconds - first.seconds) for first, last in spans)
        return tokens / (lines[-1].seconds - lines[0].seconds)


def watch(command: Sequence[Any], step_line: str, folder: Path, **variables: str) -> Timed:
    """Runs a command in `folder`, where it has an empty cache."""
    folder.mkdir(parents=True, exist_ok=True)
    variables |= {"XDG_CACHE_HOME": str(folder / "cache")}
    started, steps, log = time.perf_counter(), {}, []
    with subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=clean_variables() | variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stderr or ():
            log.append(line)
            if found := re.search(step_line, line):
                seconds = time.perf_counter() - started
                steps[int(found["step"])] = Logged(seconds, float(found["rate"]))
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{''.join(log[-30:])}")
    return Timed(steps, time.perf_counter() - started)


def train_ours(data: PreparedData, folder: Path, changes: dict[str, Any], *options: str) -> Timed:
    command = [sys.executable, "-m", "optimized_transformer", "train", "--out", "run"]
    command += ["--data", str(data.folder.resolve()), *options]
    command += [f"--set={key}={value}" for key, value in changes.items()]
    return watch(command, _OUR_STEP_LINE, folder)


def train_peer(folder: Path, *options: str, onednn: bool = True) -> Timed:
    command = [*opennmt_command.COMMAND, "train", *options]
    return watch(command, opennmt_command.STEP_LINE, folder, TF_ENABLE_ONEDNN_OPTS=str(+onednn))


def compare_training(data: PreparedData, folder: Path) -> Iterator[dict[str, Any]]:
    from optimized_transformer.training.bfloat16 import cpu_has_bfloat16

    steps, where = _BUDGET["training.steps"], f"small, {data.folder.name}"
    opennmt_command.write_corpus(data, folder)
    peers = []
    for onednn in (True, False):
        own = folder / f"peer-{onednn}"
        opennmt_command.configure(folder, own, preset_settings("transformer", "small", _BUDGET))
        peers.append(train_peer(own, onednn=onednn))

    def ours(preset: str, precision: str) -> Timed:
        changes = _BUDGET | {"training.precision": precision}
        own = folder / f"{preset}-{precision}"
        return train_ours(data, own, changes, f"--preset={preset}", "--size=small")

    plain, optimized = ours("transformer", "float32"), ours("optimized", "float32")

    def speed(run: Timed) -> dict[str, float]:
        return {"per_second": run.rate(_WARM_STEP, steps)}

    def start(run: Timed) -> dict[str, float]:
        return {"per_second": 1 / run.steps[_EARLY_STEP].seconds}

    def best_peer(figure: Callable[[Timed], dict[str, float]]) -> dict[str, float]:
        return max(map(figure, peers), key=lambda side: side["per_second"])

    for work, unit, figure, goal in (
        (f"training transformer, {where}, float32", "target tokens", speed, 1.1),
        (f"the train command to step {_EARLY_STEP}, {where}, empty cache", "commands", start, 1),
    ):
        yield row(work, unit, figure(plain), "OpenNMT-tf", best_peer(figure), goal)
    if cpu_has_bfloat16():
        work = f"training transformer, {where}, bfloat16 products"
        rounded = speed(ours("transformer", "bfloat16_products"))
        yield row(work, "target tokens", rounded, "OpenNMT-tf", best_peer(speed), 1.3)

    # A whole run compiles its second phase once in hours, so each phase is timed once warm.
    share = preset_settings("optimized", "small").training.dense_start
    change = round(share * steps)
    dense, sparse = optimized.rate(_WARM_STEP, change), optimized.rate(change + 1, steps)
    whole = {"per_second": 1 / (share / dense + (1 - share) / sparse)}
    phases = {"dense_start": dense, "sparse_loss": sparse}
    work = f"training optimized, phases weighted as in a whole run, {where}"
    yield row(work, "target tokens", whole | phases, "our transformer", speed(plain), 0.9)
