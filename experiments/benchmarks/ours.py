"""Our side of each benchmark."""

import functools
import timeit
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
from optimized_transformer import Translator, ops  # noqa: E402
from optimized_transformer.data.prepared import PreparedData  # noqa: E402
from optimized_transformer.text.lines import read_lines  # noqa: E402


def normalizer(name: str, rows: int, width: int) -> Any:
    return time_normalizer(
        {"sparsemax": ops.sparsemax, "softmax": tf.nn.softmax}[name], rows, width, True
    )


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


def translate_in_turn(cases: list[tuple[list[str], dict[str, Any]]], file: str) -> Any:
    """The median time of each case, which is runs and settings. They take turns, once warm."""
    lines = list(read_lines(Path(file)))
    translators = [Translator.load(runs, **settings) for runs, settings in cases]
    passes = [
        [timeit.timeit(functools.partial(one.translate, lines), number=1) for one in translators]
        for _ in range(4 if len(lines) > 100 else 30)
    ]
    return [{"per_second": 1 / seconds} for seconds in np.median(passes[1:], axis=0)]


def translate_exported(folder: str, data: str) -> Any:
    import tensorflow_text  # noqa: F401

    model = tf.saved_model.load(folder)

    def translate(lines: list[str]) -> list[str]:
        outputs = model.signatures["serving_default"](text=tf.constant(lines))
        return [text.decode() for text in outputs["translation"].numpy()]

    return _time_lines(translate, data, 5)


if __name__ == "__main__":
    serve(globals())
