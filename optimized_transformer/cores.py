"""The cores that this process may use."""

import os

MAX_WORKERS = 8  # Batches that are decoded at once. Each is held in memory.


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def core_count() -> int:
    return len(usable_cores())
