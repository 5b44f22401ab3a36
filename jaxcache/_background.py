"""One call in a thread of its own."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

_STACK_FOR_XLA = 2**23


def in_thread(work: Callable[[], T], name: str, daemon: bool | None = None) -> Future[T]:
    """Raises RuntimeError if no thread can be started."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=daemon).start()
    return future


def begin(work: Callable[[], T]) -> Callable[[], T]:
    """Start a call into XLA, and return what waits for it. With no fit thread, that calls it."""
    if stack_size := threading.stack_size():
        threading.stack_size(stack_size)  # Asking resets it.
    if threading.main_thread().is_alive() and not 0 < stack_size < _STACK_FOR_XLA:
        with contextlib.suppress(RuntimeError):  # The system refuses another thread.
            return in_thread(work, "jaxcache-xla").result
    return work
