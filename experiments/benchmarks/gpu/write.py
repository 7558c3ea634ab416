"""Writes the product's own training step as StableHLO, with real batches and the CPU's results."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.gpu.bundle import Batch, sampled, seeded_state, shape_name
from experiments.jobs import write_json
from optimized_transformer.cli import run_program
from optimized_transformer.cli.arguments import Parser
from optimized_transformer.config import Settings, parse_assignments
from optimized_transformer.data.prepared import PreparedData
from optimized_transformer.presets import preset_settings
from optimized_transformer.training.totals import Totals

PHASES = {"transformer": ["softmax"], "optimized": ["dense start", "sparse loss"]}
_MAX_BATCHES = 1000


class Writer:
    """One system's programs. Each is listed with the variables that it takes after its inputs."""

    def __init__(self, data: PreparedData, settings: Settings, folder: Path, system: str):
        from optimized_transformer.training.cluster import Cluster
        from optimized_transformer.training.fitting import build_trainer

        self.folder, self.system = folder, system
        self.on_gpu, self.on_cpu = (
            build_trainer(data.languages, settings, Cluster(target=target))
            for target in ("gpu", "cpu")
        )
        self.scale = np.float32(1 / settings.training.batch_tokens)
        self.specs = [_spec(variable.numpy()) for variable in _state(self.on_gpu)]
        self.programs: dict[str, list[int]] = {}

    def write_programs(self, examples: dict[str, Batch]) -> dict[str, Any]:
        trainer = self.on_gpu
        for phase in PHASES[self.system]:
            for shape, batch in examples.items():
                inputs = self._gradient_inputs(batch, phase)
                self._write(f"{phase} {shape}", trainer.compiled_gradients, *inputs)
        summed = self._update_inputs(trainer)[:2]
        self._write("sum", trainer.compiled_sum, summed, summed)
        self._write("update", trainer.compiled_update, *self._update_inputs(trainer))
        places = [id(variable) for variable in _state(trainer)]
        return {
            "phases": PHASES[self.system],
            "programs": self.programs,
            "state": self.specs,
            "weights": len(trainer.network.trainable_weights),
            "totals": Totals._fields,
            "rate": places.index(id(trainer.optimizer.learning_rate)),
        }

    def write_expected(self, examples: dict[str, Batch]) -> None:
        """From the step that a CPU runs, whose sparsemax and output layer have other forms."""
        trainer, expected = self.on_cpu, {}
        for variable, value in zip(_state(trainer), seeded_state(self.specs), strict=True):
            variable.assign(value)
        for phase in PHASES[self.system]:
            for shape, batch in examples.items():
                gradients, _ = trainer.compiled_gradients(*self._gradient_inputs(batch, phase))
                expected[f"{phase} {shape}"] = sampled(gradients)
        before = sampled(trainer.network.trainable_weights)
        trainer.compiled_update(*self._update_inputs(trainer))
        expected["update"] = sampled(trainer.network.trainable_weights) - before
        np.savez(self.folder / f"{self.system}.npz", allow_pickle=False, **expected)

    def _gradient_inputs(self, batch: Batch, phase: str) -> tuple[Any, ...]:
        return *batch, np.array(0, np.int32), phase == "dense start", np.array(self.scale)

    def _update_inputs(self, trainer: Any) -> tuple[Any, ...]:
        """The weights stand in for gradients, so that both machines update from the same."""
        weights = [weight.numpy() for weight in trainer.network.trainable_weights]
        return weights, np.ones(len(Totals._fields), np.float32), np.array(self.scale)

    def _write(self, name: str, function: Any, *inputs: Any) -> None:
        text = function.experimental_get_compiler_ir(*inputs)(stage="stablehlo")
        (self.folder / f"{self.system} {name}.mlir").write_text(text, "utf-8")
        handles = [id(variable.value.handle) for variable in _state(self.on_gpu)]
        captured = function.get_concrete_function(*inputs).captured_inputs
        self.programs[name] = [handles.index(id(handle)) for handle in captured]


def _state(trainer: Any) -> list[Any]:
    return [*trainer.network.trainable_weights, *trainer.optimizer.variables]


def _spec(array: np.ndarray) -> dict[str, Any]:
    moments = {"mean": float(array.mean()), "deviation": float(array.std())}
    return {"shape": array.shape, "dtype": array.dtype.name} | moments


def write_bundle(data: PreparedData, folder: Path, size: str, changes: dict[str, Any]) -> None:
    from optimized_transformer.data.batches import BatchStream

    changes = {"training.precision": "mixed_bfloat16"} | changes
    settings = preset_settings("transformer", size, changes)
    stream = BatchStream(data, settings)
    batches = list(
        stream.dataset().take(min(stream.batches_in_epoch, _MAX_BATCHES)).as_numpy_iterator()
    )
    examples = {shape_name(batch): batch for batch in reversed(batches)}
    folder.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(folder / "batches.npz", *(side for batch in batches for side in batch))
    systems = {}
    for system in PHASES:
        writer = Writer(data, preset_settings(system, size, changes), folder, system)
        systems[system] = writer.write_programs(examples)
        writer.write_expected(examples)
    symbols = data.languages.source.symbols, data.languages.target.symbols
    manifest = {
        "title": f"{size}, {data.folder.name}",
        "model": settings.model.model_dump(),
        "vocabularies": [side.size for side in symbols],
        "start": symbols[1].start,
        "end": symbols[1].end,
        "systems": systems,
    }
    shared = settings.training.model_dump(include={"accumulate", "batch_tokens", "precision"})
    write_json(folder / "manifest.json", manifest | shared)


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="python -m experiments.benchmarks.gpu.write", description=__doc__)
    parser.path("--data", "DATA", "prepared data", required=True)
    parser.path("--out", "DIR", "the folder to take to the GPU host", required=True)
    parser.add_argument("--size", default="base")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse(argv)
    data, changes = PreparedData.open(arguments.data), parse_assignments(arguments.set)
    write_bundle(data, arguments.out, arguments.size, changes)


if __name__ == "__main__":
    sys.exit(run_program(lambda: main(sys.argv[1:])))
