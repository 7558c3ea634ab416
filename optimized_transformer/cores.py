"""How many batches are decoded at once."""

import os

MAX_WORKERS = 8  # Each holds a batch in memory.


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
