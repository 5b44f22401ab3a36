"""A call into XLA in another thread, while this one runs Python. XLA needs no GIL."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_STACK_FOR_XLA = 2**23


def begin(work: Callable[[], T]) -> Callable[[], T]:
    """Start `work`, and return what waits for it. Without a fit thread, that does the work."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    if stack_size := threading.stack_size():
        threading.stack_size(stack_size)  # Asking resets it.
    if threading.main_thread().is_alive() and not 0 < stack_size < _STACK_FOR_XLA:
        with contextlib.suppress(RuntimeError):  # The system refuses another thread.
            threading.Thread(target=run, name="jaxcache-xla").start()
            return future.result
    return work
