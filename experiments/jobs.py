"""Trains and measures each system in a process of its own. Finished work is never redone."""

import functools
import hashlib
import json
import logging
import os
import queue
import shutil
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pydantic

from experiments import hardware
from experiments.code_digest import code_digest
from experiments.probes import probe_run
from optimized_transformer.cli import run_program
from optimized_transformer.cli.process import configure_logging, import_modules
from optimized_transformer.config import Settings
from optimized_transformer.cores import usable_cores
from optimized_transformer.data.mixture import Mixture
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.errors import UserError
from optimized_transformer.store.files import atomic_file, atomic_folder
from optimized_transformer.store.runs import Run
from optimized_transformer.text.lines import write_lines

logger = logging.getLogger(__name__)

_TIMED_STEPS = 60
_TIMED_PASSES = 3


class Job(pydantic.BaseModel):
    system: str
    data: Path
    work: Path
    settings: Settings
    modules: list[Path] = []
    """The files that register the user's own classes."""

    @property
    def name(self) -> str:
        return f"{self.system}-seed{self.settings.training.seed}"

    @functools.cached_property
    def folder(self) -> Path:
        """Named by what decides the result, so a change starts a new run beside the old one."""
        fingerprint = PreparedData.open(self.data).manifest.fingerprint
        model = self.settings.model
        own_files = self.modules if model.names_own_class() else []
        decided = (
            self.settings.model_dump_json()
            + fingerprint
            + code_digest(model.architecture, own_files)
        )
        return self.work / f"{self.name}-{hashlib.sha256(decided.encode()).hexdigest()[:8]}"

    def result(self, stage: str) -> Path:
        return self.folder / ("outputs" if stage == "train" else f"{stage}.json")

    def store(self, folder: Path, stages: Sequence[str]) -> None:
        """Copies all that a report reads to `folder`."""
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.result("train"), folder)
        for stage in stages:
            shutil.copy(self.result(stage), folder)

    def is_stored(self, folder: Path, stages: Sequence[str]) -> bool:
        """Whether `folder` has the results of this very job, whose run may be long gone."""
        if not all((folder / f"{name}.json").exists() for name in ("training", *stages)):
            return False
        return json.loads((folder / "training.json").read_bytes()).get("run") == self.folder.name


Stages = Callable[[Job], list[str]]
"""Names the measurements that follow a job's training."""


def run_jobs(
    jobs: Sequence[Job],
    parallel: int,
    stages: Stages = lambda _: [],
    finished: Callable[[Job], None] = lambda _: None,
) -> None:
    """Runs `parallel` jobs at a time, each on its own share of the cores.

    `finished` gets each job as it ends, one at a time.
    """
    shares: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    for index in range(parallel):
        shares.put(usable_cores()[index::parallel])
    turn = threading.Lock()

    def run(job: Job) -> None:
        share = shares.get()
        try:
            for stage in ("train", *stages(job)):
                if not job.result(stage).exists():
                    _run_stage(stage, job, share)
        finally:
            shares.put(share)
        with turn:
            finished(job)

    with ThreadPoolExecutor(parallel) as pool:
        list(pool.map(run, jobs))


def _run_stage(stage: str, job: Job, cores: list[int]) -> None:
    job.work.mkdir(parents=True, exist_ok=True)
    log = job.work / f"{job.folder.name}.log"
    logger.info("%s: %s (log: %s)", job.name, stage, log)
    arguments = [stage, job.model_dump_json(), json.dumps(cores)]
    with log.open("a") as file:
        command = [sys.executable, "-m", "experiments.jobs", *arguments]
        status = subprocess.run(command, stdout=file, stderr=file).returncode
    if status:
        last = log.read_text("utf-8").strip().rpartition("\n")[2]
        raise UserError(f"{job.name} stopped with status {status}: {last}")


def train_and_translate(job: Job) -> None:
    from optimized_transformer import Translator
    from optimized_transformer.training.fitting import fit_run

    data = PreparedData.open(job.data)
    progress = fit_run(Mixture.open(data), job.folder, job.settings).progress()
    translator = Translator.load(job.folder)
    with atomic_folder(job.result("train")) as folder:
        for name in data.manifest.sets.keys() - {"dev"}:
            translations = translator.translate(data.read_set(name)[0], split=False)
            write_lines(folder / f"{name}.txt", translations)
        record = progress.model_dump(
            include={"step", "seconds", "target_tokens", "validations", "best"}
        )
        record |= {"parameters": translator.model.count_params(), "settings": job.settings.flat()}
        write_json(folder / "training.json", record | {"run": job.folder.name})


def measure_speed(job: Job) -> None:
    """Times training steps and decoding from the trained weights, once they are warm."""
    from optimized_transformer import Translator
    from optimized_transformer.data.batches import BatchStream
    from optimized_transformer.training.cluster import Cluster
    from optimized_transformer.training.fitting import build_trainer

    data = PreparedData.open(job.data)
    trainer = build_trainer(data.languages, job.settings, Cluster())
    trainer.network.assign_weights(Run.open(job.folder).weights())
    trainer.optimizer.learning_rate = 0.0
    batches = trainer.grouped(BatchStream(data, job.settings).dataset())
    steps = list(batches.take(min(_TIMED_STEPS, job.settings.training.steps)))
    for _ in range(2):  # The first pass compiles.
        started = time.perf_counter()
        tokens = take_steps(trainer, steps)
        training_rate = tokens / (time.perf_counter() - started)

    translator = Translator.load(job.folder)
    name = min(data.manifest.sets.keys() - {"dev"})
    sources, seconds = data.read_set(name)[0], []
    for _ in range(1 + _TIMED_PASSES):
        started = time.perf_counter()
        translator.translate(sources, split=False)
        seconds.append(time.perf_counter() - started)
    speed = {
        "hardware": hardware.describe(),
        "training_tokens_per_second": training_rate,
        "decoded_set": name,
        "decoded_sentences": len(sources),
        "decoding_seconds": statistics.median(seconds[1:]),
    }
    write_json(job.result("speed"), speed)


def measure_search(job: Job) -> None:
    write_json(job.result("search"), probe_run(job.folder, PreparedData.open(job.data)))


def take_steps(trainer: Any, steps: Iterable[Any]) -> float:
    """Trains on each of `steps` as `fit` would, and returns the number of real target tokens."""
    trainer.make_train_function()
    for step in steps:
        trainer.train_function(iter([step]))
    return sum(totals.target_tokens for totals in trainer.read_totals())


def write_json(path: Path, value: Any) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n")


def _work(stage: str, job: Job) -> None:
    configure_logging(0)
    import_modules(map(str, job.modules))
    {"train": train_and_translate, "speed": measure_speed, "search": measure_search}[stage](job)


if __name__ == "__main__":
    if sys.platform == "linux":
        os.sched_setaffinity(0, json.loads(sys.argv[3]))
    sys.exit(run_program(lambda: _work(sys.argv[1], Job.model_validate_json(sys.argv[2]))))
