"""The one stopwatch that ours and every peer is timed with."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any


def measure(work: Callable[[], float], repeats: int) -> dict[str, float]:
    """`work` returns how many units it did. Its first call, which compiles, is timed apart."""
    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        units = work()
        seconds.append(time.perf_counter() - started)
    median = statistics.median(seconds[1:])
    return {
        "seconds": median,
        "fastest": min(seconds[1:]),
        "slowest": max(seconds[1:]),
        "per_second": units / median,
        "warm_up": max(0.0, seconds[0] - median),
        "peak_mb": peak_mb(resource.getrusage(resource.RUSAGE_SELF)),
    }


def time_text(
    translate: Callable[[list[str]], list[str]], lines: list[str], passes: int
) -> dict[str, Any]:
    """Lines a second, and the translations as "texts"."""
    texts: list[str] = []

    def work() -> float:
        texts[:] = translate(lines)
        return len(lines)

    return {**measure(work, passes), "texts": texts}


def peak_mb(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
