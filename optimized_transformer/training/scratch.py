"""Lets XLA keep its scratch memory between steps, instead of faulting it in again for each."""

import os


def keep_scratch_memory() -> None:
    """TensorFlow reads this once, as it runs its first operation."""
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
