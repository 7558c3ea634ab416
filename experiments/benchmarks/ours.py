"""Our side of each benchmark."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from experiments.benchmarks.peers import serve
from experiments.benchmarks.timing import measure, time_text
from optimized_transformer.cli.process import configure_process

configure_process()  # As the command line does, and before TensorFlow loads.

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

from experiments.benchmarks.normalizers import time_normalizer  # noqa: E402
from experiments.jobs import take_steps  # noqa: E402
from optimized_transformer import Translator, ops  # noqa: E402
from optimized_transformer.config import TrainingSettings  # noqa: E402
from optimized_transformer.data.batches import BatchStream  # noqa: E402
from optimized_transformer.data.prepared import PreparedData  # noqa: E402
from optimized_transformer.presets import preset_settings  # noqa: E402
from optimized_transformer.text.lines import write_lines  # noqa: E402
from optimized_transformer.training.cluster import Cluster  # noqa: E402
from optimized_transformer.training.fitting import build_trainer  # noqa: E402


def normalizer(name: str, rows: int, width: int) -> Any:
    return time_normalizer(
        {"sparsemax": ops.sparsemax, "softmax": tf.nn.softmax}[name], rows, width, True
    )


def dump(data: str, folder: str) -> Any:
    """Writes one epoch as lines of ids, so that peers read the same tokens."""
    prepared = PreparedData.open(data)
    stream = BatchStream(prepared, TrainingSettings())
    batches = list(stream.dataset().take(min(stream.batches_in_epoch, 2000)).as_numpy_iterator())
    order = np.random.default_rng(0).permutation(
        sum(int(s[:, 0].astype(bool).sum()) for s, _ in batches)
    )
    for side, name in enumerate(("source", "target")):
        rows = [row[row > 0][:-1] for batch in batches for row in batch[side] if row[0]]
        write_lines(Path(folder, f"train.{name}"), [" ".join(map(str, rows[i])) for i in order])


def train(data: str, preset: str, size: str, batch_tokens: int, steps: int) -> Any:
    """Steps from fresh weights; for a sparse output, both in the dense start and after it."""
    changes = {"training.batch_tokens": batch_tokens, "training.accumulate": 1}
    prepared, settings = PreparedData.open(data), preset_settings(preset, size, changes)
    trainer = build_trainer(prepared, settings, Cluster())
    batches = trainer.grouped(BatchStream(prepared, settings.training).dataset().take(steps))

    def phase(dense: bool) -> dict[str, float]:
        trainer.optimizer.learning_rate = 1e-4
        trainer.dense.assign(dense)
        return measure(lambda: take_steps(trainer, batches), 3)

    return phase(True) | ({"sparse_phase": phase(False)} if trainer.network.alpha > 1 else {})


def multiply(size: int) -> Any:
    """Under XLA, and with NumPy."""
    matrix = np.random.default_rng(0).normal(size=(size, size)).astype("f4")
    tensor, compiled = tf.constant(matrix), tf.function(tf.matmul, jit_compile=True)

    def timed(product: Callable[[], Any]) -> dict[str, float]:
        return measure(lambda: len(product()) * 2 * size**2 / 1e9, 20)

    return [timed(lambda: compiled(tensor, tensor)), timed(lambda: matrix @ matrix)]


def _time_lines(translate: Callable[[list[str]], list[str]], data: str, passes: int) -> Any:
    sources, _ = PreparedData.open(data).read_set("test")
    one, whole = time_text(translate, sources[:1], 9), time_text(translate, sources, passes)
    del one["texts"]
    return {"texts": whole.pop("texts"), "one": one, "all": whole}


def translate(run: str, data: str, passes: int = 5) -> Any:
    translator = Translator.load(run)
    return _time_lines(lambda lines: translator.translate(lines, split=False), data, passes)


def translate_exported(folder: str, data: str) -> Any:
    import tensorflow_text  # noqa: F401

    model = tf.saved_model.load(folder)

    def translate(lines: list[str]) -> list[str]:
        outputs = model.signatures["serving_default"](text=tf.constant(lines))
        return [text.decode() for text in outputs["translation"].numpy()]

    return _time_lines(translate, data, 5)


if __name__ == "__main__":
    serve(globals())
