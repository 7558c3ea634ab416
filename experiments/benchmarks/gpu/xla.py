"""Our side on the GPU host: the written programs, in the trainer's order, with jaxlib alone."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.extend import backend

from experiments.benchmarks.gpu.bundle import Bundle, sampled, seeded_state, shape_name
from experiments.benchmarks.peers import serve

jax.config.update("jax_enable_x64", True)  # The optimiser counts its steps in 64 bits.


class Programs:
    def __init__(self, bundle: Bundle, system: str):
        self.bundle, self.system = bundle, system
        self.listing = bundle.manifest["systems"][system]
        names = self.listing["programs"]
        with ThreadPoolExecutor() as pool:
            self.compiled = dict(zip(names, pool.map(self._compile, names), strict=True))
        self.state = jax.device_put(list(seeded_state(self.listing["state"])))
        self.scale = jax.device_put(np.float32(1 / bundle.manifest["batch_tokens"]))
        self.batches = jax.device_put(bundle.batches)
        self.batches_taken = 0

    def differences(self) -> dict[str, float]:
        """Each program's distance from the CPU's results, relative to their length."""
        examples = {shape_name(batch): batch for batch in reversed(self.batches)}
        got = {}
        for phase in self.listing["phases"]:
            for shape, batch in examples.items():
                *gradients, totals = self._gradients(batch, phase, 0)
                got[f"{phase} {shape}"] = sampled(gradients)
        weights = [np.array(weight) for weight in self.state[: self.listing["weights"]]]
        self._update(jax.device_put([*weights, np.ones(totals.shape, np.float32)]))
        got["update"] = sampled(self.state[: len(weights)]) - sampled(weights)
        self.state = jax.device_put(list(seeded_state(self.listing["state"])))
        with np.load(self.bundle.folder / f"{self.system}.npz") as expected:
            return {
                name: float(np.linalg.norm(got[name] - values) / np.linalg.norm(values))
                for name, values in expected.items()
            }

    def step(self, batches: list[int], phase: str, rate: float) -> None:
        summed: list[Any] = []
        for index in batches:
            result = self._gradients(self.batches[index], phase, self.batches_taken)
            summed = self._call("sum", *summed, *result) if summed else result
            self.batches_taken += 1
        self.state[self.listing["rate"]] = jax.device_put(np.float32(rate))
        self._update(summed)

    def measures(self) -> dict[str, float]:
        totals = dict(zip(self.listing["totals"], np.asarray(self.totals).tolist(), strict=True))
        return {name: totals[name] / totals["target_tokens"] for name in ("loss", "output_support")}

    def _gradients(self, batch: Any, phase: str, number: int) -> list[Any]:
        inputs = (*batch, jax.device_put(np.int32(number)), self.scale)
        return self._call(f"{phase} {shape_name(batch)}", *inputs)

    def _update(self, summed: list[Any]) -> None:
        self.totals, *changed = self._call("update", *summed, self.scale)
        for index, value in zip(self.listing["programs"]["update"], changed, strict=True):
            self.state[index] = value

    def _call(self, name: str, *inputs: Any) -> list[Any]:
        variables = [self.state[index] for index in self.listing["programs"][name]]
        return self.compiled[name].execute([*inputs, *variables])

    def _compile(self, name: str) -> Any:
        text = (self.bundle.folder / f"{self.system} {name}.mlir").read_text("utf-8")
        return backend.get_backend().compile_and_load(text, jax.devices()[:1])


def train(folder: str, steps: int) -> dict[str, Any]:
    bundle = Bundle(folder)
    with ThreadPoolExecutor() as pool:
        systems = list(pool.map(lambda name: Programs(bundle, name), bundle.manifest["systems"]))
    return {
        "hardware": f"{jax.devices()[0].device_kind}, jaxlib {jax.__version__}",
        "differences": {one.system: one.differences() for one in systems},
        "systems": {one.system: bundle.time_phases(one, one.system, steps) for one in systems},
    }


if __name__ == "__main__":
    serve(globals())
