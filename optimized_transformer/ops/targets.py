"""What the code that is being traced will run on, for the few ops that have a form for each."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Literal

Target = Literal["cpu", "gpu", "graph"]
"""XLA on a CPU; XLA on a GPU, which waits for the host at each trip of a loop that it cannot
count; or a plain graph, which runs op by op."""

_target: contextvars.ContextVar[Target] = contextvars.ContextVar("target", default="cpu")


def present_target() -> Target:
    return _target.get()


@contextlib.contextmanager
def traced_for(target: Target) -> Iterator[None]:
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)
