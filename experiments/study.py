"""What `make reproduce` and `make ablations` share: options, data, and running the jobs."""

import dataclasses
import logging
import shlex
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from experiments import hardware, wmt17
from experiments.jobs import Job, run_stage
from experiments.results import Results
from experiments.systems import SYSTEMS
from optimized_transformer.cli.arguments import Parser, file_options
from optimized_transformer.cli.process import import_modules
from optimized_transformer.config import DataSettings, parse_assignments, split_off_data, updated
from optimized_transformer.cores import core_count
from optimized_transformer.data.corpus import Corpus, from_files, tatoeba
from optimized_transformer.data.prepare import prepare_corpus
from optimized_transformer.errors import UserError
from optimized_transformer.presets import size_for

logger = logging.getLogger(__name__)

# Rough sustained rates, used only to tell the user how long to expect.
_FLOPS_PER_CORE = 4e10
_FLOPS_PER_GPU = 4e13


def build_parser(program: str, description: str | None) -> Parser:
    parser = Parser(prog=program, description=description)
    parser.add_argument("--scale", choices=["tatoeba", "custom", "wmt17"], default="tatoeba")
    parser.add_argument("--name", help="of the data, run and result folders; default: the scale")
    parser.add_argument("--size", help="default: by corpus size, and base for wmt17")
    parser.add_argument(
        "--jobs", type=int, help="runs at a time; default: one a core, or 1 on a GPU"
    )
    parser.path("--root", "DIR", "holds tf_records, runs and experiments/results", default=Path())
    parser.settings("training.steps=500 or data.lowercase=true")
    parser.corpus_files()
    parser.modules()
    parser.path("--archives", "DIR", "wmt17: where archives are looked for and downloaded to")
    parser.path("--manifest", "FILE", "wmt17: the list of archives", default=wmt17.MANIFEST)
    parser.add_argument("--offline", action="store_true", help="wmt17: download nothing")
    return parser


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
        return cls(
            arguments, name, parse_assignments(arguments.set), import_modules(arguments.modules)
        )

    @property
    def folder(self) -> Path:
        return self.arguments.root / "experiments" / "results" / self.name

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

    def run(self, seeds: Mapping[str, int], timed: bool) -> Results:
        """Prepares the data, and trains each system with seeds 1 to `seeds[system]`."""
        arguments = self.arguments
        for_data, changes = split_off_data(self.changes)
        _check_changes(changes, seeds, arguments.size or "tiny")  # Before any work.
        logger.info("Data: %s. Systems: %s.", self.name, ", ".join(seeds))
        data_folder = arguments.root / "tf_records" / self.name
        data = prepare_corpus(
            self.corpus(), data_folder, updated(DataSettings(), for_data), given=for_data
        )
        size = arguments.size or (
            "base" if arguments.scale == "wmt17" else size_for(data.manifest.kept)
        )
        jobs = [
            Job(
                system=system,
                data=data.folder,
                work=arguments.root / "runs" / "experiments" / self.name,
                settings=SYSTEMS[system].settings(size, changes | {"training.seed": seed}),
                modules=self.modules,
            )
            for seed in range(1, max(seeds.values()) + 1)
            for system in seeds
            if seed <= seeds[system]
        ]
        waiting = [job for job in jobs if not job.result("train").exists()]
        parallel = arguments.jobs or (1 if hardware.gpus() else min(4, core_count()))
        parallel = max(1, min(parallel, core_count()))
        logger.info(
            "%s pairs, size %s. %d of %d runs are left: expect roughly %s on %s.",
            *(f"{data.manifest.kept:,}", size, len(waiting), len(jobs)),
            _expected_time(waiting, data.languages.target.symbols.size),
            hardware.describe(),
        )
        run_stage("train", jobs, parallel)
        if timed:
            run_stage("speed", [job for job in jobs if job.settings.training.seed == 1], parallel)
        self.folder.mkdir(parents=True, exist_ok=True)
        return Results(self.folder, data, jobs)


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
