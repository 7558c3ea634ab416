"""`make parity`: holds our results against TensorFlow Addons, `entmax` and `transformers`."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from experiments.benchmarks.peers import call

PARTS = ("value", "gradient", "loss", "loss gradient")


def _with_gradient(function: Any, logits: list, upstream: Any = None) -> list:
    inputs = tf.constant(logits, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        result = function(inputs)
    weights = None if upstream is None else tf.constant(upstream, tf.float32)
    return [result.numpy().tolist(), tape.gradient(result, inputs, weights).numpy().tolist()]


def addons_names_values(package: Any, logits: list, upstream: list, labels: list) -> list:
    """The same lines run on Addons and on this package: only the import differs."""
    one_hot = tf.one_hot(labels, len(logits[0]))
    loss = package.losses.SparsemaxLoss(reduction="none")
    return [
        *_with_gradient(package.activations.sparsemax, logits, upstream),
        *_with_gradient(lambda z: loss(one_hot, z), logits),
        *_with_gradient(package.layers.Sparsemax(axis=0), logits, upstream),
    ]


def _normalizer_differences() -> Iterator[tuple[str, float, float]]:
    import optimized_transformer
    from optimized_transformer.losses import fenchel_young_loss
    from optimized_transformer.ops import entmax

    random = np.random.default_rng(0)
    logits, upstream = (
        random.normal(size=(2, 4, 300)).round(3) * np.array([0.03, 0.3, 1, 3])[:, None]
    )
    labels = random.integers(300, size=4)
    case = {"logits": logits.tolist(), "upstream": upstream.tolist(), "labels": labels.tolist()}

    def compare(name: str, parts: tuple[str, ...], ours: list, theirs: list) -> Iterator[Any]:
        for part, mine, other in zip(parts, ours, theirs, strict=True):
            yield f"{name}, {part}", float(np.abs(np.subtract(mine, other)).max()), 1e-5

    theirs = call("addons", "peers.addons", "values", **case)
    ours = addons_names_values(optimized_transformer, **case)
    yield from compare("Addons", (*PARTS, "layer on axis 0", "its gradient"), ours, theirs)
    for alpha in (1.25, 1.5, 1.75):
        ours = _with_gradient(lambda z, a=alpha: entmax(z, alpha=a), case["logits"], upstream)
        ours += _with_gradient(lambda z, a=alpha: fenchel_young_loss(labels, z, a), case["logits"])
        theirs = call("torch", "peers.pytorch", "values", alpha=alpha, **case)
        yield from compare(f"entmax {alpha}", PARTS, ours, theirs)


def import_differences(
    title: str, run: Path, expected_file: Path
) -> Iterator[tuple[str, float, float]]:
    """(what, difference, tolerance) against the record that `peers.huggingface` wrote."""
    from optimized_transformer import Translator
    from optimized_transformer.translation.batching import pad

    with np.load(expected_file) as file:
        expected = dict(file)
    limit = {"max_output_ratio": 0, "max_output_extra": expected["generated"].shape[1] - 1}
    translator, lines = Translator.load(run, beam_size=1, **limit), expected["lines"].tolist()
    encoded = translator.languages.source.encode(lines)
    ids = pad(encoded, translator.model.source.pad).numpy()
    logits = translator.model((ids, expected["generated"][:, :3].astype("int32")))
    texts = translator.translate(lines, text_rules=False)
    error = np.abs(logits - expected["logits"]).max() / np.abs(expected["logits"]).max()
    yield f"{title}, token ids that differ", int((ids != expected["ids"]).sum()), 0
    yield f"{title}, logits over the largest", float(error), 1e-5
    yield f"{title}, greedy texts that differ", int((texts != expected["texts"]).sum()), 0


def _imports() -> Iterator[tuple[str, float, float]]:
    from optimized_transformer.interchange.t5 import import_t5

    with tempfile.TemporaryDirectory() as folder:
        expected = Path(folder, "expected.npz")
        call("torch", "peers.huggingface", "build", folder=folder, full_size=True)
        yield from import_differences("Marian", Path(folder, "run"), expected)
        for name in ("google-t5/t5-small", "google/flan-t5-small"):
            call("torch", "peers.huggingface", "record_t5", name=name, folder=folder)
            run = import_t5(name, Path(folder, Path(name).name), "en", "de")
            yield from import_differences(name, run.folder, expected)


def main() -> int:
    rows = [*_normalizer_differences(), *_imports()]
    for name, difference, tolerance in rows:
        print(f"{'ok  ' if difference <= tolerance else 'FAIL'} {name}: {difference:.2g}")
    return int(not all(difference <= tolerance for _, difference, tolerance in rows))


if __name__ == "__main__":
    sys.exit(main())
