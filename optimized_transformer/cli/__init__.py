"""The command line. Results go to standard output, and all else to standard error."""

import os
import sys
from collections.abc import Callable, Sequence

from optimized_transformer.cli.arguments import build_parser
from optimized_transformer.cli.process import (
    configure_process,
    give_each_batch_a_core,
    import_modules,
)
from optimized_transformer.errors import Interrupted, UserError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse(argv)
    if arguments.command in ("translate", "score"):
        give_each_batch_a_core()

    def command() -> None:
        from optimized_transformer.cli import commands

        import_modules(getattr(arguments, "modules", []))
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
