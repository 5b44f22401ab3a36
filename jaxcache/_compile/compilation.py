"""One program's way through the cache. JAX calls these steps, through the adapter's hooks."""

import contextlib
import hashlib
import time
from collections.abc import Callable
from typing import Any

from jaxcache import _events, _own_work
from jaxcache._adapter import executables, stablehlo, toolchain
from jaxcache._adapter.hooks import Request
from jaxcache._compile.key import digest_of, entry_name
from jaxcache._compile.loading import Loaded, load_executable
from jaxcache._events import Event
from jaxcache._faults import describe_error
from jaxcache._store.store import Store


class Compilation:
    def __init__(
        self, store: Store, request: Request, publish: Callable[[Event], None] = _events.record
    ) -> None:
        self._store = store
        self._request = request
        self._publish = publish
        self._held = contextlib.ExitStack()
        self._canonical: bytes | None = None
        self._parts: dict[str, dict[str, str]] = {}
        self._event = Event(
            function=request.function,
            started=time.time() - request.trace_seconds - request.lower_seconds,
            trace_seconds=request.trace_seconds,
            lower_seconds=request.lower_seconds,
        )

    def __enter__(self) -> "Compilation":
        self._start = time.perf_counter()
        self._held.enter_context(_own_work.own_work())
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._held:
            if error_type is None:
                if self._event.outcome != "hit" and not self._event.compile_seconds:
                    self._event.compile_seconds = time.perf_counter() - self._start
                self._publish(self._event)

    def autotune_folder(self) -> tuple[str | None, bool]:
        return self._store.xla_folder(), self._store.is_writable

    def key(self, options: Any) -> str | None:
        request = self._request
        try:
            if not request.is_loadable:
                return self._bypass("it is compiled for hardware that is not here")
            if self._canonical is None:
                self._canonical = stablehlo.canonical_bytes(request.module)
            if reason := stablehlo.reason_to_bypass(request.module, self._canonical):
                return self._bypass(reason)
            parts = {
                "program": hashlib.sha256(self._canonical).hexdigest(),
                **toolchain.environment_parts(request.backend, request.devices),
                **toolchain.option_parts(options),
            }
        except Exception as error:
            reason = f"its key could not be computed ({describe_error(error)})"
            self._store.report("no key", f"{request.function!r} is not cached: {reason}.")
            return self._bypass(reason)
        key = digest_of(parts)
        self._parts[key] = parts
        return key

    def _bypass(self, reason: str) -> str | None:
        self._event.outcome, self._event.reason = "bypass", reason
        return None

    def contains(self, key: str) -> bool:
        return entry_name(key) in self._store

    def load(self, key: str, options: Any) -> tuple[Any, float] | None:
        request, event = self._request, self._event
        event.key = key

        def attempt() -> Loaded | str:
            return load_executable(
                self._store, key, request.backend, request.devices, options, request.host_callbacks
            )

        found = attempt()
        # Hosts compile a shared program together, so one that waited for another would hang both.
        if isinstance(found, str) and not request.spans_hosts and self._store.is_writable:
            event.reason = found
            self._held.enter_context(self._store.producing(entry_name(key), request.function))
            found = attempt()
        if isinstance(found, str):
            event.reason = event.reason or found or "not stored yet"
            return None
        event.outcome, event.reason, event.load_seconds = "hit", "", found.load_seconds
        event.seconds_saved = max(0.0, found.compile_seconds - found.load_seconds)
        return found.executable, found.compile_seconds

    def store(self, key: str, executable: Any, compile_seconds: float) -> bool:
        request, store = self._request, self._store
        self._event.compile_seconds = compile_seconds
        executables.set_origin(executable, executables.Origin(key))
        if not store.is_writable or compile_seconds < store.settings.min_compile_time:
            return False
        try:
            payload = executables.serialize(executable)
        except Exception as error:
            reason = f"the backend cannot serialize it ({describe_error(error)})"
            self._bypass(reason)
            store.report(
                ("serialize", request.backend.platform),
                f"{request.function!r} is not cached: {reason}.",
            )
            return False
        header = {
            "function": request.function,
            "parts": self._parts[key],
            "compile_seconds": compile_seconds,
            "created": time.time(),
        }
        return store.put(entry_name(key), header, payload)
