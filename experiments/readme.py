"""`make readme`: writes the README's figures from the reports. `--check` only compares."""

import csv
import json
import re
import sys
from pathlib import Path

from experiments.systems import REPRODUCED, SYSTEMS
from experiments.tables import Table

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results"
_NAMES = {
    "optimized": "its model",
    "transformer": "the Transformer",
    "bilstm": "BiLSTM coding",
    "convs2s": "ConvS2S",
    "rnnsearch": "RNNSearch",
}
_PEERS = (
    "Addons",
    "OpenNMT-tf",
    "CTranslate2 float32",
    "CTranslate2 int8",
    "compiled PyTorch",
    "compiled PyTorch, entmax",
)


def _rows(report: str) -> dict[str, dict[str, str]]:
    """A report's rows by the name of their system."""
    names = {system.label: name for name, system in SYSTEMS.items()}
    with (RESULTS / "tatoeba" / f"{report}.csv").open(encoding="utf-8") as file:
        return {names.get(row["system"].lstrip("'"), ""): row for row in csv.DictReader(file)}


def verdicts() -> str:
    with (RESULTS / "tatoeba" / "claims.csv").open(encoding="utf-8") as file:
        claims = list(csv.DictReader(file))
    rows = [
        {
            "The paper's claim": " ".join(_NAMES.get(word, word) for word in row["claim"].split()),
            "Verdict": row["verdict"],
            "Its gain": row["paper"],
            "Ours, with a 95% interval": row["measured"].lstrip("'"),
        }
        for row in claims
    ]
    return Table("verdicts", "", rows).markdown_grid()


def quality() -> str:
    measured, parts = _rows("figure1"), _rows("ablation_best")
    rows = [
        {
            "Preset": name,
            "System": SYSTEMS[name].label,
            "Seeds": measured[name]["seeds"],
            "Measured on Tatoeba": measured[name]["measured test"],
            "Paper, on WMT17": measured[name]["paper mean"],
        }
        for name in REPRODUCED
    ]
    under_best = float(parts["best"]["measured test"]) - float(
        parts["best_recipe"]["measured test"]
    )
    gain = measured["bilstm"]["measured gain"].lstrip("'").split()[0]
    return (
        f"{Table('quality', '', rows).markdown_grid()}\n\n"
        f"BiLSTM positions gain {gain} over this Transformer, but "
        f"only {under_best:+.2f} under the recipe of `best` (one seed)."
    )


def speed() -> str:
    parts = json.loads((RESULTS / "bench.json").read_bytes())
    rows = [
        {
            "Work": row["work"],
            "Against": row["peer"],
            "Our speed": f"{row['ours']['per_second'] / row['theirs']['per_second']:.2f} times",
        }
        for name in ("sparsemax", "training", "quality", "gpu", "decoding")
        for row in parts.get(name, {}).get("rows", [])
        if row["peer"] in _PEERS and row["goal"] and "at a time" not in row["work"]
    ]
    return Table("speed", "", rows).markdown_grid()


def main() -> int:
    path = ROOT / "README.md"
    before = text = path.read_text("utf-8")
    for name, content in {"verdicts": verdicts(), "quality": quality(), "speed": speed()}.items():
        (old,) = re.findall(rf"(?s)<!-- {name} -->.*?<!-- /{name} -->", text)
        text = text.replace(old, f"<!-- {name} -->\n{content}\n<!-- /{name} -->")
    if "--check" not in sys.argv:
        path.write_text(text, "utf-8")
    elif text != before:
        print("README.md's figures differ from the reports: run make readme", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
