"""The input and output of `translate`: files, pipes and terminals."""

import collections
import contextlib
import json
import logging
import os
import queue
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from optimized_transformer.errors import UserError
from optimized_transformer.progress import progress_bar
from optimized_transformer.store.files import atomic_file
from optimized_transformer.text.lines import CHUNK_LINES, chunks, read_lines

if TYPE_CHECKING:
    from optimized_transformer.translation.results import Translation

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.02
_MOST_LINES_NAMED = 20
_MEANINGS = {
    "truncated": "stopped at the length limit",
    "divided": "too long, and translated in parts",
    "placeholders_inserted": "a number, name or placeholder was put back by a guess",
}


def _status(path: Path | None, stream: IO[Any]) -> os.stat_result | None:
    """Of the regular file behind `path` or, where that is None or "-", behind `stream`."""
    with contextlib.suppress(OSError):
        status = os.fstat(stream.fileno()) if path in (None, Path("-")) else os.stat(path)
        return status if stat.S_ISREG(status.st_mode) else None
    return None


def _is_same(first: os.stat_result | None, second: os.stat_result | None) -> bool:
    return bool(first and second and os.path.samestat(first, second))


def refuse_overwrite(source: Path | None, output: Path | None) -> None:
    """By name, through a link, or through the shell's redirection."""
    if _is_same(_status(source, sys.stdin), _status(output, sys.stdout)):
        raise UserError(
            f"the output would overwrite the input, {source or output or 'which is the same file'}"
        )


def open_output(path: Path) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A file is replaced once the new one is whole. A device, pipe or open stream is added to."""
    status = _status(path, sys.stdout)
    is_open = any(_is_same(status, _status(None, stream)) for stream in (sys.stdout, sys.stderr))
    is_descriptor = path.parent.resolve().name == "fd" and path.name.isdecimal()
    if is_open or is_descriptor or (path.exists() and not status):
        return path.open("ab")
    if not path.resolve().parent.is_dir():
        raise UserError(f"{path.parent} is not a folder")
    if status and not os.access(path, os.W_OK):
        raise UserError(f"{path} is read-only")
    return atomic_file(path.resolve())


class Input:
    def __init__(self, path: Path | None, encoding: str):
        self._path, self._encoding = None if str(path) == "-" else path, encoding
        self.total = None
        if self._path and (self._path.is_file() or not self._path.exists()):
            self.total = sum(1 for _ in self._lines())  # Finds a bad line before any work.

    def _lines(self) -> Iterator[str]:
        return read_lines(self._path, self._encoding)

    def batches(self) -> Iterator[list[str]]:
        """Lines in groups. From a pipe or terminal, a group ends when no more lines are ready."""
        if self.total is not None:
            yield from chunks(self._lines())
            return
        ready: queue.Queue[str | Exception | None] = queue.Queue(CHUNK_LINES // 8)
        item: str | Exception | None = ""

        def read() -> None:
            try:
                for line in self._lines():
                    ready.put(line)
                ready.put(None)
            except Exception as error:  # Raised again below, in the main thread.
                ready.put(error)

        def burst() -> Iterator[str]:
            nonlocal item
            with contextlib.suppress(queue.Empty):
                while isinstance(item, str):
                    yield item
                    item = ready.get(timeout=_PAUSE_SECONDS)

        threading.Thread(target=read, daemon=True).start()
        while isinstance(item, str):
            item = ready.get()
            yield from chunks(burst())
        if item:
            raise item


class Output(contextlib.ExitStack):
    """Writes results, with a progress bar. A file appears only once it is whole."""

    def __init__(self, path: Path | None, total: int | None, as_json: bool, n_best: int):
        super().__init__()
        self._path, self._total = None if str(path) == "-" else path, total
        self._as_json, self._n_best = as_json, n_best
        self._lines = self._flagged = 0
        self._flagged_lines: dict[str, list[str]] = collections.defaultdict(list)

    def __enter__(self) -> Self:
        self._file = (
            self.enter_context(open_output(self._path)) if self._path else sys.stdout.buffer
        )
        typed_or_shown = self._file.isatty() or (self._total is None and sys.stdin.isatty())
        options = {"disable": True} if typed_or_shown else {}
        self._bar = self.enter_context(progress_bar(None, self._total, "lines", **options))
        return self

    def write(self, results: Iterable[Translation]) -> None:
        for result in results:
            self._lines += 1
            self._file.write(self._format(result).encode() + b"\n")
            self._note_flags(result.flags)
            self._bar.update()
        self._file.flush()

    def _format(self, result: Translation) -> str:
        if self._as_json:
            return _as_json(result)
        if self._n_best == 1:
            return result.text
        return "\n".join(f"{self._lines}\t{h.score:.4f}\t{h.text}" for h in result.n_best)

    def _note_flags(self, flags: list[str]) -> None:
        self._flagged += bool(flags)
        for flag in flags:
            if len(self._flagged_lines[flag]) <= _MOST_LINES_NAMED:
                self._flagged_lines[flag].append(str(self._lines))

    def report_flags(self) -> None:
        """JSON has its flags on each line, and plain text has no place for them."""
        if self._as_json or not self._flagged:
            return
        reasons = []
        for flag, numbers in self._flagged_lines.items():
            more = " and more, which --format jsonl shows" if numbers[_MOST_LINES_NAMED:] else ""
            reasons.append(f"{_MEANINGS[flag]}: {', '.join(numbers[:_MOST_LINES_NAMED])}{more}")
        self._bar.close()
        logger.warning(
            "%d of %d lines are flagged; %s", self._flagged, self._lines, "; ".join(reasons)
        )


def _as_json(result: Translation) -> str:
    record: dict[str, Any] = {
        "source": result.source,
        "translation": result.text,
        "score": result.score,
        "n_best": [{"translation": text, "score": score} for text, score in result.n_best],
        "alignment": result.alignment,
        "segments": result.segments,
        "flags": result.flags,
    }
    # Some readers end a line at these, and JSON leaves them bare.
    escapes = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(record, ensure_ascii=False).translate(escapes)
