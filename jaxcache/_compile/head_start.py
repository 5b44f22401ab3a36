"""Lets a compile begin before some Python work that need not come first.

Only XLA's own call moves to another thread. JAX's steps around it run the user's listeners and read
the user's state, so they stay in this one.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator


class _Local(threading.local):
    work: Callable[[], None] | None = None


_local = _Local()


@contextlib.contextmanager
def before(work: Callable[[], None]) -> Iterator[None]:
    """Run `work` while XLA compiles in the block, or else after the block."""
    outer, _local.work = _local.work, work
    try:
        yield
        if left := take_work():
            left()
    finally:
        _local.work = outer


def take_work() -> Callable[[], None] | None:
    work, _local.work = _local.work, None
    return work
