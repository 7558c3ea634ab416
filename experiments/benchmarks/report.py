"""The benchmark's results as the tables of `docs/speed.md`."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from experiments.tables import Table


def row(work: str, unit: str, ours: dict, peer: str, theirs: dict, goal: float | None) -> dict:
    """`goal` is the least speed, as a multiple of the peer's, that we set out to reach."""
    return {"work": work, "unit": unit, "ours": ours, "peer": peer, "theirs": theirs, "goal": goal}


def _figure(side: dict[str, float], unit: str) -> tuple[float, str]:
    rate = side["per_second"]
    bleu = f", BLEU {side['bleu']:.2f}" if "bleu" in side else ""
    if unit == "commands":
        return rate, f"{1 / rate:.{1 if rate < 1 else 3}f} s{bleu}"
    return rate, f"{rate:,.{0 if rate >= 100 else 1}f} {unit}/s{bleu}"


def _optional(values: dict[str, Any], name: str, form: str) -> str:
    return format(values[name], form) if name in values else ""


def comparison_table(results: dict[str, Any], parts: Iterable[str]) -> Table:
    rows = []
    for name in parts:
        if name not in results:
            rows.append({"work": f"{name} rows", "ours": "not measured"})
        for result in results.get(name, {}).get("rows", []):
            ours, our_text = _figure(result["ours"], result["unit"])
            theirs, their_text = _figure(result["theirs"], result["unit"])
            ratio, goal = ours / theirs, result["goal"]
            rows.append(
                {
                    "work": result["work"],
                    "ours": our_text,
                    "against": result["peer"],
                    "theirs": their_text,
                    "ratio": f"{ratio:.2f}",
                    "goal": f"{goal:.2f}, {'met' if ratio >= goal else 'missed'}" if goal else "",
                    "our warm-up s": _optional(result["ours"], "warm_up", ".1f"),
                    "our peak MB": _optional(result["ours"], "peak_mb", ",.0f"),
                }
            )
    machines = "; ".join(sorted({part["hardware"] for part in results.values()}))
    return Table("bench", "Results", rows, f"Hardware: {machines}.")


def interface_table(part: dict[str, Any]) -> Table:
    rows = [
        {
            "system": result["system"],
            "interface": result["interface"],
            "one line, s": f"{result['one']['seconds']:.3f}",
            f"{result['lines']:,} lines, s": f"{result['all']['seconds']:.1f}",
            "peak MB": f"{result['all']['peak_mb']:,.0f}",
            "BLEU": _optional(result, "bleu", ".2f"),
            "weights MB": _optional(result, "weights_mb", ".2f"),
        }
        for result in part["rows"]
    ]
    note = (
        "Tatoeba's test set, size tiny, beam 5. The command line is timed whole, on its second "
        "use; Python and the SavedModel once loaded and warm, with TensorFlow's own threads."
    )
    return Table("interfaces", "Each interface", rows, note)


def replace_section(page: Path, table: Table) -> None:
    """Rewrites the section that has the table's title, up to the next heading."""
    section = re.compile(rf"^## {table.title}\n.*?(?=^## )", re.MULTILINE | re.DOTALL)
    text = section.sub(lambda _: table.markdown() + "\n\n", page.read_text("utf-8"))
    page.write_text(text, "utf-8")
