"""Checks and times what `write` wrote, beside PyTorch. It needs jax, torch and entmax alone."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from experiments.benchmarks.gpu.bundle import Bundle
from experiments.benchmarks.peers import call

# Of the gradient's length. In bfloat16 each device rounds at other places.
TOLERANCES = {"float32": 1e-3, "mixed_bfloat16": 0.1}
_PEERS = {"transformer": ("compiled PyTorch", 1), "optimized": ("compiled PyTorch, entmax", 2)}


def compare(folder: Path, steps: int, environments: list[str | None]) -> dict[str, Any]:
    manifest = Bundle(folder).manifest
    ours = call(environments[0], "gpu.xla", "train", folder=folder, steps=steps)
    for system, differences in ours["differences"].items():
        for program, difference in differences.items():
            if not difference <= TOLERANCES[manifest["precision"]]:
                sys.exit(f"error: {system} {program} is {difference:.3g} away from the CPU's")
    theirs = call(environments[1], "gpu.pytorch", "train", folder=folder, steps=steps)
    rows = [
        {
            "work": f"training {system}, {phase}, {manifest['title']}, GPU",
            "unit": "target tokens",
            "ours": timing,
            "peer": _PEERS[system][0],
            "theirs": theirs["systems"][system][phase],
            "goal": _PEERS[system][1],
        }
        for system, phases in ours["systems"].items()
        for phase, timing in phases.items()
    ]
    hardware = f"{ours['hardware']}, {theirs['hardware']}"
    return {"hardware": hardware, "rows": rows, "differences": ours["differences"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--out", type=Path, default="gpu.json", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=200, help="of each phase, before it is timed")
    parser.add_argument(
        "--environments", nargs=2, default=[None, None], help="in .venvs: for jax, and for torch"
    )
    arguments = parser.parse_args()
    results = json.dumps(
        compare(arguments.bundle, arguments.steps, arguments.environments), indent=1
    )
    arguments.out.write_text(results + "\n", "utf-8")
    print(results)


if __name__ == "__main__":
    main()
