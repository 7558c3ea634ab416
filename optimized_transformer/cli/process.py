"""Process-wide choices, which a program may make and a library must not."""

import atexit
import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from absl import logging as absl_logging
from absl.logging import converter

from optimized_transformer.cores import MAX_WORKERS, core_count
from optimized_transformer.errors import UserError
from optimized_transformer.training.scratch import keep_scratch_memory


def configure_process() -> None:
    from optimized_transformer.cli.compile_cache import use_compile_cache

    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # XLA does not use it, and it prints.
    keep_scratch_memory()
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    use_compile_cache()
    # TensorFlow's import makes a million lasting objects, which each full collection visits.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Keras imports it, and it complains of a home that it cannot write to.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # type: ignore[union-attr]


def give_each_batch_a_core() -> None:
    """For decoding: threads that share one op wait for each other, and whole batches do not."""
    if core_count() <= MAX_WORKERS and "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")


def configure_logging(verbosity: int) -> None:
    """absl's levels: -1 shows warnings, 0 progress, and 1 adds times and TensorFlow's log."""
    from optimized_transformer.progress import MessageHandler

    handler = MessageHandler()
    if verbosity > absl_logging.INFO:
        handler.setFormatter(absl_logging.PythonFormatter())
        absl_logging.set_verbosity(verbosity)
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "0")
    # "__main__" and the program's own package: a program that builds on ours logs alike.
    main_package = getattr(sys.modules["__main__"], "__package__", None) or "__main__"
    for name in ("optimized_transformer", "__main__", main_package.partition(".")[0]):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(converter.absl_to_standard(verbosity))


def import_modules(names: Iterable[str]) -> list[Path]:
    """Imports each module or `.py` file that `--import` names, and returns their files."""
    files = []
    for name in names:
        is_file = name.endswith(".py")
        folder, module = (
            (Path(name).resolve().parent, Path(name).stem) if is_file else (Path.cwd(), name)
        )
        sys.path.append(str(folder))
        try:
            file = Path(importlib.import_module(module).__file__ or "")
        except ModuleNotFoundError as error:
            raise UserError(f"--import {name}: {error}") from None
        if is_file and file.resolve() != Path(name).resolve():
            raise UserError(
                f"--import {name}: the name {module} is taken by {file}; rename the file"
            )
        files.append(file)
    return files
