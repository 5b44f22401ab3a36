"""Work that must be done before the process ends."""

import atexit
import threading
from collections.abc import Callable

from jaxcache._base.signals import suppress

with suppress(RuntimeError):  # In a thread that outlives the main one.
    import concurrent.futures.thread  # noqa: F401 (It must register before we do.)


def run_at_exit(work: Callable[[], None]) -> None:
    """`work` may run twice.

    `atexit` alone will not do: multiprocessing's children skip it, and by then the thread pools
    that network clients use have shut down. Those register in the same way, and the last to
    register runs first.
    """
    with suppress(AttributeError, RuntimeError):  # The latter if already shutting down.
        threading._register_atexit(work)  # type: ignore[attr-defined]
    atexit.register(work)
