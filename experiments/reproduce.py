"""Trains the paper's systems on one budget, and writes its figure and tables."""

import sys
from collections.abc import Sequence

from experiments.jobs import Job
from experiments.report import write_reproduction
from experiments.study import Study, add_report_options, build_parser, count
from experiments.systems import GRID, SYSTEMS
from experiments.tuning import read_trials
from optimized_transformer.cli import run_program


def reproduce(argv: Sequence[str]) -> None:
    parser = build_parser("make reproduce", __doc__, with_systems=True)
    add_report_options(parser)
    parser.add_argument(
        "--one-seed",
        nargs="+",
        default=[],
        choices=list(SYSTEMS),
        metavar="SYSTEM",
        help="systems that get one seed only",
    )
    parser.add_argument(
        "--shorter",
        nargs="+",
        type=count,
        default=[],
        metavar="STEPS",
        help="lesser budgets to compare; there, only the paper's 2 x 2 has several seeds",
    )
    parser.add_argument(
        "--beams", action="store_true", help="measure the 2 x 2's supports, and beams of 1 to 100"
    )
    arguments = parser.parse(argv)
    study = Study.of(arguments)
    systems = study.systems()
    seeds = {name: 1 if name in arguments.one_seed else arguments.seeds for name in systems}
    fewer = {name: seeds[name] if name in GRID else 1 for name in systems}

    def stages(job: Job) -> list[str]:
        timed = ["speed"] if job.settings.training.seed == 1 else []
        return [*timed, "search"] if arguments.beams and job.system in GRID else timed

    data = study.prepare(systems)
    results = study.run(data, seeds, stages)
    shorter = [study.run(data, fewer, steps=steps) for steps in sorted(arguments.shorter)]
    command, trials = study.command("reproduce", argv), read_trials(study.tuning_path(data))
    write_reproduction(results, shorter, trials, study.folder, command)
    print(study.folder / "README.md")


if __name__ == "__main__":
    sys.exit(run_program(lambda: reproduce(sys.argv[1:])))
