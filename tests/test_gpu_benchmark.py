"""The GPU benchmark's two commands, at a toy size on the CPU; the second has no TensorFlow."""

import json
import subprocess
import sys

import numpy as np
import pytest
import toys

pytestmark = pytest.mark.slow
JAX_PYTHON = toys.ROOT / ".venvs/jax/bin/python"


def command(python, module, *arguments):
    words = [python, "-m", f"experiments.benchmarks.gpu.{module}", *map(str, arguments)]
    return subprocess.run(words, cwd=toys.ROOT, capture_output=True, text=True, timeout=900)


def test_the_written_step_learns_under_jaxlib_and_a_wrong_result_is_caught(data, tmp_path):
    bundle, out = tmp_path / "bundle", tmp_path / "gpu.json"
    changes = {"training.precision": "float32", "training.accumulate": 2, "model.dropout": 0.1}
    flags = toys.set_flags(toys.SMALL | changes)
    written = command(
        sys.executable, "write", "--data", data.folder, "--out", bundle, "--size", "tiny", *flags
    )
    assert written.returncode == 0, written.stderr

    def run():
        options = ["--out", out, "--steps", 100, "--environments", "jax", "torch-backend"]
        return command(JAX_PYTHON, "run", bundle, *options)

    finished = run()
    assert finished.returncode == 0, finished.stderr
    softmax, dense, sparse = json.loads(out.read_text())["rows"]
    for row in (softmax, dense):  # An untrained model is at the log of some 300 classes.
        assert row["ours"]["loss"] < 4.5 and row["theirs"]["loss"] < 5.2
    assert sparse["ours"]["output_support"] < dense["ours"]["output_support"] / 2

    with np.load(bundle / "optimized.npz") as expected:
        shifted = {name: 1.01 * values for name, values in expected.items()}
    np.savez(bundle / "optimized.npz", **shifted)
    assert "away from the CPU's" in run().stderr
