"""TensorFlow Addons, on TensorFlow 2.13."""

from typing import Any

import tensorflow_addons as addons

from experiments.benchmarks.normalizers import time_normalizer
from experiments.benchmarks.peers import serve


def normalizer(rows: int, width: int) -> Any:
    return time_normalizer(addons.activations.sparsemax, rows, width, xla=False)


def values(logits: list, upstream: list, labels: list) -> Any:
    from experiments.benchmarks.parity import addons_names_values

    return addons_names_values(addons, logits, upstream, labels)


if __name__ == "__main__":
    serve(globals())
