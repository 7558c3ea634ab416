"""The folder that travels to the GPU host. It needs only NumPy, and holds no weights."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from experiments.benchmarks.timing import measure

Batch = tuple[np.ndarray, np.ndarray]
_SAMPLED = 64  # Values of each tensor.
_PEAK_RATE = 5e-4


class Learner(Protocol):
    """One side's model, with its optimiser."""

    def step(self, batches: list[int], phase: str, rate: float) -> None:
        """One update from the bundle's batches of these numbers. It need not wait for it."""

    def measures(self) -> dict[str, float]:
        """Waits for the last step, and gives at least its "loss" by token."""


class Bundle:
    def __init__(self, folder: str | Path):
        self.folder = Path(folder)
        self.manifest = json.loads((self.folder / "manifest.json").read_bytes())
        with np.load(self.folder / "batches.npz") as stored:
            arrays = [array.astype(np.int32) for array in stored.values()]
        self.batches: list[Batch] = list(zip(arrays[::2], arrays[1::2], strict=True))

    def time_phases(self, learner: Learner, system: str, steps: int) -> dict[str, Any]:
        """Trains for `steps` in each phase, and then times three passes of a fifth as many."""
        numbers = itertools.cycle(range(len(self.batches)))
        tokens = [int(np.count_nonzero(target)) for _, target in self.batches]
        rates = itertools.chain(np.linspace(0, _PEAK_RATE, steps), itertools.repeat(_PEAK_RATE))

        def passes(phase: str, count: int) -> Callable[[], float]:
            def work() -> float:
                total = 0
                for rate in itertools.islice(rates, count):
                    chosen = list(itertools.islice(numbers, self.manifest["accumulate"]))
                    learner.step(chosen, phase, float(rate))
                    total += sum(tokens[number] for number in chosen)
                learner.measures()
                return total

            return work

        results = {}
        for phase in self.manifest["systems"][system]["phases"]:
            passes(phase, steps)()
            timing = measure(passes(phase, max(1, steps // 5)), 3)
            results[phase] = {"per_second": timing["per_second"]} | learner.measures()
        return results


def shape_name(batch: Sequence[Any]) -> str:
    source, target = batch
    return "x".join(map(str, (*source.shape, target.shape[1])))


def seeded_state(specs: list[dict[str, Any]]) -> Iterator[np.ndarray]:
    """Each variable as normal values of its own mean and deviation, alike on every machine."""
    generator = np.random.RandomState(0)  # Only the older generator promises its stream.
    for spec in specs:
        noise = generator.standard_normal(spec["shape"]) if spec["deviation"] else 0.0
        values = np.full(spec["shape"], spec["mean"]) + spec["deviation"] * noise
        yield np.asarray(values, spec["dtype"])


def sampled(tensors: Sequence[Any]) -> np.ndarray:
    """Evenly spaced values of each tensor, as one vector."""
    flat = (np.asarray(tensor).ravel() for tensor in tensors)
    return np.concatenate([values[:: values.size // _SAMPLED + 1] for values in flat])
