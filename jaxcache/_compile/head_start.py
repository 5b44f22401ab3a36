"""A compile in another thread, while this one does Python work. XLA needs no GIL."""

import contextlib
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from jaxcache._adapter import ambient, hosts
from jaxcache._adapter.programs import Lowered
from jaxcache._compile import activation
from jaxcache._store.store import stop_waiting


class HeadStart:
    """Leaving the block waits for the compile, and raises what it raised. JAX keeps the result."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered
        self._stopped = threading.Event()
        self._helper = ThreadPoolExecutor(1, "jaxcache-compile", stop_waiting.set, (self._stopped,))
        self._compiling: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def begin(self) -> None:
        if hosts.is_one_of_several():  # Hosts that compile together must go in one order.
            return
        context = ambient.trace_context()

        def compile_program() -> None:
            if ambient.trace_context() == context:  # Or JAX would keep it under another key.
                self._lowered.compile()

        work = activation.carried_along(compile_program)
        with contextlib.suppress(RuntimeError):  # No new threads, as at shutdown.
            self._compiling = self._helper.submit(work)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if self._compiling and error_type is None:
                self._compiling.result()
        finally:
            self._stopped.set()
            self._helper.shutdown(wait=False)
