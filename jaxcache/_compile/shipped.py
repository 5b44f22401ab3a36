"""Executables that came in a saved function's file. Like any other, they go by their exact key."""

import dataclasses
import time
import weakref
from collections.abc import Callable
from typing import Any

from jaxcache._adapter import executables
from jaxcache._adapter.compile_hooks import Request
from jaxcache._base.errors import describe_error, logger
from jaxcache._base.signals import unless_signalled
from jaxcache._compile.loader import Loaded


@dataclasses.dataclass
class Offer:
    payload: Callable[[], bytes]
    compile_seconds: float


class Shipped:
    def __init__(self) -> None:
        self._offers: weakref.WeakValueDictionary[str, Offer] = weakref.WeakValueDictionary()

    def offer(self, key: str, payload: Callable[[], bytes], compile_seconds: float) -> Offer:
        """The offer stands for as long as the caller keeps the result."""
        return self._offers.setdefault(key, Offer(payload, compile_seconds))

    def load(self, key: str, request: Request, options: Any) -> Loaded | None:
        offer, start = self._offers.get(key), time.perf_counter()
        if offer is None:
            return None
        try:
            executable = executables.load(
                request.backend, offer.payload(), request.devices, options, request.host_callbacks
            )
        except unless_signalled(Exception) as error:
            problem = describe_error(error)
            logger.info("%r: its saved executable failed (%s)", request.function, problem)
            return None
        executables.set_provenance(executable, executables.Provenance(key, offer.payload))
        return Loaded(key, executable, offer.compile_seconds, time.perf_counter() - start)
