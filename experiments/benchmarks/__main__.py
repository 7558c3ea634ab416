"""Times ours and each peer in turn, and writes the results as JSON and as a table."""

import functools
import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from experiments import hardware, quickstart
from experiments.benchmarks import report
from experiments.benchmarks.combining import time_combining
from experiments.benchmarks.features import time_command, time_interfaces
from experiments.benchmarks.peers import call
from experiments.benchmarks.quality import time_to_quality
from experiments.benchmarks.report import row
from experiments.benchmarks.training import compare_training
from experiments.jobs import Job, run_jobs, write_json
from experiments.systems import SYSTEMS
from optimized_transformer.cli import run_program
from optimized_transformer.cli.arguments import Parser
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.text.lines import read_aligned

RESULTS = Path("experiments/results/bench.json")
MANUAL = Path("docs/speed.md")
Rows = Iterator[dict[str, Any]]


def _stored() -> dict[str, Any]:
    return json.loads(RESULTS.read_bytes()) if RESULTS.exists() else {}


def _trained(*systems: str) -> list[Job]:
    """Runs at the size `tiny`, which are trained here if they are not there."""
    data, work = quickstart.prepare().folder, Path("runs/experiments/tatoeba")
    jobs = [
        Job(system=s, data=data, work=work, settings=SYSTEMS[s].settings("tiny", {}))
        for s in systems
    ]
    run_jobs(jobs, 1)
    return jobs


def sparsemax(arguments: Namespace, folder: str) -> Rows:
    for rows, width, goal in ((1024, 32000, 10), (8192, 32, 3)):
        ours, softmax = (
            call(None, "ours", "normalizer", name=name, rows=rows, width=width)
            for name in ("sparsemax", "softmax")
        )
        addons = call("addons", "peers.addons", "normalizer", rows=rows, width=width)
        work = f"sparsemax forward and backward, {rows:,} x {width:,}"
        yield row(work, "rows", ours, "Addons", addons, goal)
        yield row(work, "rows", ours, "softmax under XLA", softmax, None)


def training(arguments: Namespace, folder: str) -> Rows:
    data = PreparedData.open(arguments.data) if arguments.data else quickstart.prepare()
    return compare_training(data, Path(folder))


def quality(arguments: Namespace, folder: str) -> Rows:
    stored = _stored().get("quality")
    return time_to_quality(Path(folder), stored and stored["rows"][0])


def decoding(arguments: Namespace, folder: str) -> Rows:
    compare = functools.partial(call, None, "decoding", "compare")
    (job,) = _trained("transformer")
    pairs = list(zip(*quickstart.prepare().read_set("test"), strict=True))
    model = {"run": job.folder, "out": Path(folder, "tiny"), "language": "en"}
    yield from compare(title="Tatoeba, tiny", pairs=pairs, passes=9, **model)
    if arguments.en_de:
        from optimized_transformer.interchange.t5 import import_t5

        run = import_t5("google-t5/t5-small", Path(folder, "t5"), "en", "de")
        news = list(read_aligned(*((path, "utf-8") for path in arguments.en_de)))
        model = {"run": run.folder, "out": Path(folder, "t5-peer"), "language": "de"}
        title = f"{arguments.en_de[0].stem}, t5-small"
        chosen = news[:: arguments.every]
        yield from compare(title=title, pairs=chosen, passes=1, single_line_goal=0.8, **model)


def real_text(arguments: Namespace, folder: str) -> Rows:
    jobs = _trained("transformer", "optimized")
    plain, ours = (
        call(None, "ours", "translate", run=job.folder, data=job.data, passes=9)["all"]
        for job in jobs
    )
    work = "decoding Tatoeba's test set, optimized, tiny"
    yield row(work, "sentences", ours, "our transformer", plain, 1)

    (line := Path(folder, "line.txt")).write_text("你好。", "utf-8")
    started = time_command("translate", "--model", jobs[1].folder, "--input", line, repeats=3)
    work = "the whole translate command on one line, second use, tiny"
    yield row(work, "commands", started, "10 seconds", {"per_second": 0.1}, 1)


def combining(arguments: Namespace, folder: str) -> Rows:
    return time_combining(Path(folder))


def matrices(arguments: Namespace, folder: str) -> Rows:
    """The rate that bounds the training and decoding rows."""
    ours, numpy = call(None, "ours", "multiply", size=2048)
    yield row("float32 matrix product under XLA, 2,048 cubed", "GFLOP", ours, "NumPy", numpy, None)


def interfaces(arguments: Namespace, folder: str) -> Rows:
    return time_interfaces(_trained("optimized", "rnnsearch", "convs2s", "rnn"), Path(folder))


COMPARISONS = (sparsemax, training, quality, decoding, real_text, combining, matrices)
PARTS = {part.__name__: part for part in (*COMPARISONS, interfaces)}


def bench(argv: Sequence[str]) -> None:
    parser = Parser(prog="make bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=list(PARTS), help="other rows keep their figures"
    )
    parser.path("--data", "DATA", "prepared data for the training rows; default: Tatoeba")
    parser.path("--en-de", "FILE", "English lines and their German, for the t5-small rows", nargs=2)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth of those")
    parser.path("--gpu", "FILE", "results from a GPU host; alone, it times nothing here")
    arguments = parser.parse(argv)
    results = _stored()
    if arguments.gpu:
        results["gpu"] = json.loads(arguments.gpu.read_bytes())
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    for name in arguments.only or ([] if arguments.gpu else PARTS):
        print(f"Timing {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            results[name] = {
                "hardware": hardware.describe(),
                "rows": list(PARTS[name](arguments, folder)),
            }
        write_json(RESULTS, results)
    write_json(RESULTS, results)
    tables = [report.comparison_table(results, [*(part.__name__ for part in COMPARISONS), "gpu"])]
    if "interfaces" in results:
        tables.append(report.interface_table(results["interfaces"]))
    for table in tables:
        report.replace_section(MANUAL, table)
        print(table.markdown())


if __name__ == "__main__":
    sys.exit(run_program(lambda: bench(sys.argv[1:])))
