"""The command line. Results go to standard output, and all else to standard error."""

import logging
import os
import platform
import sys
from collections.abc import Callable, Sequence

from optimized_transformer.cli.arguments import build_parser
from optimized_transformer.errors import Interrupted, UserError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)

    def command() -> None:
        from optimized_transformer.cli import commands

        getattr(commands, arguments.command.replace("-", "_"))(arguments)

    return run_program(command)


def run_program(command: Callable[[], None]) -> int:
    """Sets the process up, runs `command`, and turns how it ended into an exit status."""
    configure_process()
    try:
        command()
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Else exit flushes again.
        return 0
    except KeyboardInterrupt:
        return 130
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        print(f"error: {' '.join(message.splitlines())}", file=sys.stderr)
        return 1
    return 0


def _explain(error: Exception) -> str | None:
    """The line for a failure that is not a bug."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    causes = {
        "ResourceExhaustedError": "out of memory or disk space",
        "DataLossError": "the prepared data is damaged",
        "UnavailableError": "a worker was lost; start every worker again to go on",
        "AbortedError": "a worker was lost; start every worker again to go on",
    }
    if type(error).__module__.startswith("tensorflow") and type(error).__name__ in causes:
        return f"{causes[type(error).__name__]} ({str(error).strip().splitlines()[-1][:200]})"
    return None


def configure_process() -> None:
    """Process-wide defaults, which a program may choose and a library must not."""
    import importlib.metadata

    from platformdirs import user_cache_path

    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # XLA does not use it, and it prints.
    # Keeps XLA's scratch memory between steps, instead of faulting it in again for each.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # Compiled code suits one processor, thread count and TensorFlow, and homes may be shared.
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    host = f"{platform.node()}-{cores}-{importlib.metadata.version('tensorflow')}"
    cache = user_cache_path("optimized_transformer") / "xla" / host
    flags = os.environ.get("TF_XLA_FLAGS", "")
    if "tf_xla_persistent_cache_directory" not in flags:
        os.environ["TF_XLA_FLAGS"] = (
            f'{flags} --tf_xla_persistent_cache_directory="{cache}"'.strip()
        )
    sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # type: ignore[union-attr]
    for name in ("optimized_transformer", "experiments"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
        logger.setLevel(logging.INFO)
