"""Lets an exception from a signal handler through our own error handling.

Python runs a handler wherever the main thread happens to be. Its exception, such as a timeout or a
preemption, is meant for the program, and must not be taken for a fault of the cache.
"""

import contextlib
import itertools
import signal
import sys
import traceback
from types import CodeType, FrameType
from typing import Any, TypeVar

E = TypeVar("E", bound=BaseException)


def unless_signalled(*kinds: type[E]) -> tuple[type[E], ...]:
    """For an `except` clause: these classes, or none if a signal handler raised the exception."""
    error = sys.exception()
    return () if isinstance(error, kinds) and is_from_a_handler(error) else kinds


class suppress(contextlib.suppress):
    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        return not (error and is_from_a_handler(error)) and super().__exit__(kind, error, trace)


def is_from_a_handler(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if len(frames) < 2:
        return False
    # A handler may have uninstalled itself, or have deleted its arguments, but hardly both.
    installed = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    return any(
        frame.f_code in installed or _was_given(frame, interrupted)
        for interrupted, frame in itertools.pairwise(frames)
    )


def _code_of(handler: object) -> CodeType | None:
    return getattr(getattr(handler, "func", handler), "__code__", None)


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    """Whether its arguments have a number and then the frame before it, as a handler's do."""
    values = (each if type(each) is tuple else (each,) for each in frame.f_locals.values())
    pairs = itertools.pairwise(itertools.chain.from_iterable(values))
    return any(given is interrupted and type(number) is int for number, given in pairs)
