"""Tests what the paper left open. With your own files (--scale custom), also BLEU by length."""

import dataclasses
import itertools
import sys
from collections.abc import Sequence

from experiments import figures
from experiments.report import describe, quality_table
from experiments.results import Results
from experiments.study import Study, add_report_options, build_parser
from experiments.systems import ABLATIONS, SYSTEMS
from experiments.tables import Table, write_report
from optimized_transformer.cli import run_program

_LENGTH_SYSTEMS = ("transformer", "optimized")


def ablations(argv: Sequence[str]) -> None:
    parser = build_parser("make ablations", __doc__)
    add_report_options(parser)
    parser.add_argument("--short", type=int, default=20, help="the length study trains up to this")
    parser.add_argument("--only", choices=["components", "length"], help="run one study")
    arguments = parser.parse(argv)
    study = Study.of(arguments)
    command = study.command("ablations", argv)

    if arguments.only != "length":
        seeds = {name: arguments.seeds for _, systems in ABLATIONS.values() for name in systems}
        results = study.run(study.prepare(list(seeds)), seeds)
        tables = [
            quality_table(results, f"ablation_{name}", title, systems, systems[0])
            for name, (title, systems) in ABLATIONS.items()
        ]
        write_report(
            study.folder / "ablations.md",
            f"Ablations: {study.name}",
            [describe(results, command), *tables],
        )
        print(study.folder / "ablations.md")
    if arguments.only == "length" or (arguments.scale != "tatoeba" and not arguments.only):
        changes = study.changes | {"data.max_length": arguments.short}
        short = dataclasses.replace(study, name=f"{study.name}-length", changes=changes)
        results = short.run(short.prepare(_LENGTH_SYSTEMS), dict.fromkeys(_LENGTH_SYSTEMS, 1))
        _write_length_report(short, results, command)
        print(short.folder / "README.md")
    elif not arguments.only:
        print(
            "BLEU by length needs longer sentences than Tatoeba's: use SCALE=custom.",
            file=sys.stderr,
        )


def _write_length_report(study: Study, results: Results, command: str) -> None:
    short, references = study.arguments.short, results.references(*results.sets)
    sources = [line for name in results.sets for line in results.data.read_set(name)[0]]
    lengths = [len(ids) for ids in results.data.languages.source.encode(sources)]
    hypotheses = {
        name: results.hypotheses(runs[0], *results.sets) for name, runs in results.runs.items()
    }
    edges = [0, short // 2, short, 3 * short // 2, 2 * short, max(*lengths, 2 * short + 1)]
    rows, curves = [], {name: ([], []) for name in hypotheses}  # type: ignore[var-annotated]
    for low, high in itertools.pairwise(edges):
        inside = [low < length <= high for length in lengths]
        if not any(inside):
            continue
        row = {"source tokens": f"{low + 1} to {high}", "sentences": str(sum(inside))}
        for name, lines in hypotheses.items():
            picked = [list(itertools.compress(side, inside)) for side in (lines, references)]
            scores = results.score(*picked)
            row |= {
                f"{SYSTEMS[name].label}: {label}": f"{scores[metric]:.2f}"
                for metric, label in (
                    ("bleu", "BLEU"),
                    ("chrf", "chrF"),
                    ("length_ratio", "length ratio"),
                )
            }
            curves[name][0].append(row["source tokens"])
            curves[name][1].append(scores["bleu"])
        rows.append(row)
    figures.lines(
        curves, f"Source tokens (trained on at most {short})", "BLEU", study.folder / "length.png"
    )
    table = Table("length", f"Trained on pairs of at most {short} tokens a side", rows)
    parts = [describe(results, command), table, "![BLEU by source length](length.png)"]
    write_report(study.folder / "README.md", "BLEU by length", parts)  # type: ignore[arg-type]


if __name__ == "__main__":
    sys.exit(run_program(lambda: ablations(sys.argv[1:])))
