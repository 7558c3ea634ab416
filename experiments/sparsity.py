"""The report's part on what sparsemax buys, from what `probes.py` measured."""

import statistics
from pathlib import Path
from typing import Any

from experiments import figures
from experiments.probes import BEAMS
from experiments.results import Results
from experiments.systems import GRID, SYSTEMS
from experiments.tables import Table


def sparsity_parts(results: Results, folder: Path) -> list[Table | str]:
    records = {
        system: [_scored(results, system, index) for index in range(len(runs))]
        for system, runs in results.runs.items()
        if system in GRID and (runs[0] / "search.json").exists()
    }
    if not records:
        return []
    curves = {
        system: (list(map(str, BEAMS)), _by_beam(own, "bleu")) for system, own in records.items()
    }
    figures.lines(curves, "Beam size", "BLEU", folder / "beams.png")
    return [_supports(records), _beams(records), "![BLEU by beam size](beams.png)"]


def _scored(results: Results, system: str, seed_index: int) -> dict[str, Any]:
    record = results.record(system, "search", seed_index)
    references = results.references(record["set"])
    beams = [one | results.score(one["translations"], references) for one in record["beams"]]
    return record | {"beams": beams}


def _by_beam(records: list[dict[str, Any]], name: str) -> list[float]:
    by_beam = zip(*(record["beams"] for record in records), strict=True)
    return [statistics.mean(one[name] for one in seeds) for seeds in by_beam]


def _supports(records: dict[str, list[dict[str, Any]]]) -> Table:
    columns = {
        "tokens in the output's support": ("output_support", ",.1f"),
        "reference token among them": ("gold_in_support", ".1%"),
        "source attended to": ("attended_share", ".1%"),
    }
    rows = [
        {"system": SYSTEMS[system].label}
        | {
            title: format(statistics.mean(record[name] for record in own), form)
            for title, (name, form) in columns.items()
        }
        for system, own in records.items()
    ]
    first, *_ = next(iter(records.values()))
    note = (
        f"Means over the seeds and the reference tokens of {first['set']}. The last column is the "
        "share of source tokens to which a head of the last decoder layer gives any weight."
    )
    return Table("supports", "What sparsemax leaves out", rows, note)


def _beams(records: dict[str, list[dict[str, Any]]]) -> Table:
    measures = {"bleu": "BLEU", "length_ratio": "length over the reference's", "seconds": "seconds"}
    rows = [
        {"measure": title, "system": SYSTEMS[system].label}
        | {f"beam {beam}": f"{x:.2f}" for beam, x in zip(BEAMS, _by_beam(own, name), strict=True)}
        for name, title in measures.items()
        for system, own in records.items()
    ]
    note = "Means over the seeds, with no pruning, length penalty or text rules. One pass is timed."
    return Table("beams", "Against the size of the beam", rows, note)
