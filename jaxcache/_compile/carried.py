"""Executables that came in a saved function's file. Like any other, they go by their exact key."""

import dataclasses
import time
import weakref
from collections.abc import Callable
from typing import Any

from jaxcache._adapter import executables
from jaxcache._adapter.hooks import Request
from jaxcache._compile.loading import Loaded
from jaxcache._faults import describe_error, logger


@dataclasses.dataclass
class Carried:
    payload: Callable[[], bytes]
    compile_seconds: float


_offers: weakref.WeakValueDictionary[str, Carried] = weakref.WeakValueDictionary()


def offer(key: str, payload: Callable[[], bytes], compile_seconds: float) -> Carried:
    """The offer stands for as long as the caller keeps the result."""
    return _offers.setdefault(key, Carried(payload, compile_seconds))


def load(key: str, request: Request, options: Any) -> Loaded | None:
    carried, start = _offers.get(key), time.perf_counter()
    if carried is None:
        return None
    try:
        executable = executables.load(
            request.backend, carried.payload(), request.devices, options, request.host_callbacks
        )
    except Exception as error:
        logger.info("%r: its saved executable failed (%s)", request.function, describe_error(error))
        return None
    executables.set_origin(executable, executables.Origin(key, carried.payload))
    return Loaded(executable, carried.compile_seconds, time.perf_counter() - start)
