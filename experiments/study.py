"""What `make reproduce`, `tune` and `ablations` share: options, data, and running the jobs."""

import dataclasses
import logging
import shlex
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments import hardware, wmt17
from experiments.jobs import Job, Stages, run_jobs
from experiments.results import Results
from experiments.systems import REPRODUCED, SYSTEMS, add_system
from experiments.tuning import read_trials, tuned_changes
from optimized_transformer.cli.arguments import Parser, file_options
from optimized_transformer.cli.process import import_modules
from optimized_transformer.config import (
    DataSettings,
    parse_assignments,
    read_config,
    split_off_data,
    updated,
)
from optimized_transformer.cores import core_count
from optimized_transformer.data.corpus import Corpus, from_files, tatoeba
from optimized_transformer.data.prepare import prepare_corpus
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.errors import UserError
from optimized_transformer.training.defaults import size_for

logger = logging.getLogger(__name__)

# Rough sustained rates, used only to tell the user how long to expect.
_FLOPS_PER_CORE = 3e10
_FLOPS_PER_GPU = 4e13


def build_parser(program: str, description: str | None, with_systems: bool = False) -> Parser:
    parser = Parser(prog=program, description=description)
    parser.add_argument("--scale", choices=["tatoeba", "custom", "wmt17"], default="tatoeba")
    parser.add_argument("--name", help="of the data, run and result folders; default: the scale")
    parser.add_argument("--size", help="default: by corpus size, and base for wmt17")
    parser.add_argument(
        "--jobs", type=int, help="runs at a time; default: one a core, or 1 on a GPU"
    )
    parser.path("--root", "DIR", "holds tf_records, runs and experiments/recipes", default=Path())
    parser.path("--config", "FILE", "a recipe: settings, as TOML")
    parser.settings("training.steps=500 or data.lowercase=true")
    parser.corpus_files()
    parser.modules()
    parser.path("--archives", "DIR", "wmt17: where archives are looked for and downloaded to")
    parser.path("--manifest", "FILE", "wmt17: the list of archives", default=wmt17.MANIFEST)
    parser.add_argument("--offline", action="store_true", help="wmt17: download nothing")
    parser.tokenizer()
    if with_systems:
        parser.add_argument(
            "--systems", nargs="+", default=REPRODUCED, choices=list(SYSTEMS), metavar="SYSTEM"
        )
        parser.add_argument(
            "--add",
            nargs="+",
            action="append",
            default=[],
            metavar=("NAME PRESET", "KEY=VALUE"),
            help="a system of your own: a preset with changes; may be repeated",
        )
    return parser


def add_report_options(parser: Parser) -> None:
    parser.add_argument("--seeds", type=count, default=1, metavar="N", help="verdicts need two")
    parser.path("--out", "DIR", "gets the report's folder; default: runs/reports")


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


@dataclasses.dataclass
class Study:
    arguments: Namespace
    name: str
    changes: dict[str, Any]
    modules: list[Path]

    @classmethod
    def of(cls, arguments: Namespace) -> Study:
        name = arguments.name or arguments.scale
        if (
            arguments.scale == "tatoeba"
            and (arguments.source_lang == "en" or arguments.target_lang == "zh")
            and not arguments.name
        ):
            name = "tatoeba-en-zh"
        changes = read_config(arguments.config) if arguments.config else {}
        changes |= parse_assignments(arguments.set)
        return cls(arguments, name, changes, import_modules(arguments.modules))

    @property
    def folder(self) -> Path:
        return (self.arguments.out or self.arguments.root / "runs" / "reports") / self.name

    def tuning_path(self, data: PreparedData) -> Path:
        return self.arguments.root / f"experiments/recipes/{self.name}-{self.size(data)}-tuned.toml"

    def systems(self) -> list[str]:
        """Those of `--systems`, and of `--add`, which this registers."""
        for name, *definition in self.arguments.add:
            if not definition:
                raise UserError("--add takes NAME PRESET and then KEY=VALUE settings")
            add_system(name, definition[0], parse_assignments(definition[1:]))
        return [*dict.fromkeys(self.arguments.systems), *(name for name, *_ in self.arguments.add)]

    @staticmethod
    def command(module: str, argv: Sequence[str]) -> str:
        """The command for a report, with files by their names alone."""
        words = (Path(word).name if "/" in word else word for word in argv)
        return shlex.join(["python", "-m", f"experiments.{module}", *words])

    def corpus(self) -> Corpus:
        arguments = self.arguments
        if arguments.scale == "tatoeba":
            return tatoeba(arguments.source_lang, arguments.target_lang)
        if arguments.scale == "wmt17":
            archives = arguments.archives or arguments.root / "tf_records" / "downloads"
            return wmt17.corpus(arguments.manifest, archives, arguments.offline, arguments.test)
        if not arguments.test:
            raise UserError("give your files, with at least one --test NAME SOURCE TARGET")
        return from_files(**file_options(arguments))

    def prepare(self, systems: Sequence[str]) -> PreparedData:
        for_data, changes = split_off_data(self.changes)
        _check_changes(changes, systems, self.arguments.size or "tiny")  # Before any work.
        logger.info("Data: %s. Systems: %s.", self.name, ", ".join(systems))
        folder = self.arguments.root / "tf_records" / self.name
        settings = updated(DataSettings(), for_data)
        return prepare_corpus(self.corpus(), folder, settings, given=for_data)

    def size(self, data: PreparedData) -> str:
        usual = "base" if self.arguments.scale == "wmt17" else size_for(data.manifest.kept)
        return self.arguments.size or usual

    def job(self, data: PreparedData, system: str, own: dict[str, Any]) -> Job:
        """The tuned settings yield to the study's, and those to the job's `own`."""
        tuned = tuned_changes(read_trials(self.tuning_path(data)), system)
        changes = tuned | split_off_data(self.changes)[1] | own
        return Job(
            system=system,
            data=data.folder,
            work=self.arguments.root / "runs" / "experiments" / self.name,
            settings=SYSTEMS[system].settings(self.size(data), changes),
            modules=self.modules,
        )

    def train(
        self,
        data: PreparedData,
        jobs: Sequence[Job],
        finished: Callable[[Job], None],
        stages: Stages = lambda _: [],
    ) -> None:
        waiting = [job for job in jobs if not job.result("train").exists()]
        logger.info(
            "%s pairs, size %s. %d runs are left: expect roughly %s on %s.",
            *(f"{data.manifest.kept:,}", self.size(data), len(waiting)),
            _expected_time(waiting, data.languages.target.symbols.size),
            hardware.describe(),
        )
        run_jobs(jobs, self._parallel(), stages, finished)

    def run(
        self,
        data: PreparedData,
        seeds: Mapping[str, int],
        stages: Stages = lambda _: [],
        steps: int | None = None,
    ) -> Results:
        """Trains each system with seeds 1 to `seeds[system]`, and stores what a report reads.

        Each job is stored as it ends. `steps` is another budget.
        """
        budget = {"training.steps": steps} if steps else {}
        jobs = [
            self.job(data, system, budget | {"training.seed": seed})
            for seed in range(1, max(seeds.values()) + 1)
            for system in seeds
            if seed <= seeds[system]
        ]
        outputs = self.folder / "outputs" / (f"{steps}-steps" if steps else "")
        new = [job for job in jobs if not job.is_stored(outputs / job.name, stages(job))]
        self.train(data, new, lambda job: job.store(outputs / job.name, stages(job)), stages)
        runs = {name: [outputs / j.name for j in jobs if j.system == name] for name in seeds}
        return Results(data, runs, self.arguments.tokenize)

    def _parallel(self) -> int:
        wanted = self.arguments.jobs or (1 if hardware.gpus() else 4)
        return max(1, min(wanted, core_count()))


def _check_changes(changes: dict[str, Any], systems: Iterable[str], size: str) -> None:
    """A setting goes to the systems that read it, so at least one must."""
    every = [SYSTEMS[system].settings(size, changes) for system in systems]
    every[0].refuse_unread(key for key in changes if all(key in one.unread() for one in every))


def _expected_time(jobs: list[Job], vocabulary: int) -> str:
    operations = 0.0
    for job in jobs:
        model, training = job.settings.model, job.settings.training
        weights = model.width * (
            12 * model.width * (model.encoder_layers + model.decoder_layers) + vocabulary
        )
        operations += 6 * weights * training.steps * training.accumulate * training.batch_tokens
    rate = _FLOPS_PER_GPU if hardware.gpus() else _FLOPS_PER_CORE * core_count()
    minutes = operations / rate / 60 + len(jobs)
    return f"{minutes:.0f} minutes" if minutes < 180 else f"{minutes / 60:,.0f} hours"
