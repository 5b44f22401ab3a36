"""One program's way through the cache. JAX calls these steps, through the adapter's hooks."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from typing import Any, Protocol

from jaxcache._adapter import authors, executables, features, toolchain
from jaxcache._adapter.compile_hooks import Request
from jaxcache._adapter.compile_job import CompileJob
from jaxcache._base import own_work
from jaxcache._base.errors import CacheError, describe_error
from jaxcache._base.events import SKIP_TRACING, Event
from jaxcache._base.signals import unless_signalled
from jaxcache._compile.agreement import Agreement, is_ours_to_upload
from jaxcache._compile.key import digest_of, entry_name
from jaxcache._compile.loader import Loaded, Loader
from jaxcache._compile.shipped import Shipped

Delegate = Callable[[Request, Any], tuple[bytes, float]]
"""Has a program compiled elsewhere, with these options. Returns its bytes and the seconds."""


class Explanation(Protocol):
    """Why a program was not stored."""

    reason: str
    advice: str
    setting: str
    """The one that would have spared this compile, if any."""

    def header(self) -> dict[str, object]:
        """What its entry should keep, to explain later misses."""

    def remember(self, compile_seconds: float) -> None:
        """Called once it is stored."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Services:
    loader: Loader
    agreement: Agreement
    shipped: Shipped
    explain: Callable[[Request, str, dict[str, str]], Explanation]
    report: Callable[[Event], None]
    delegate: Delegate | None


class Compilation:
    def __init__(self, request: Request, services: Services) -> None:
        self._request = request
        self._services = services
        self._store = services.loader.store
        self._miss: Explanation | None = None
        self._held = contextlib.ExitStack()
        self._parts: dict[str, dict[str, str]] = {}
        self._spellings: dict[str, list[str]] = {}
        """For each key: itself, then the stricter one under which the first release stored it."""
        self._options: dict[str, bytes] = {}
        self._looked_for = self._setting = ""
        self._event = Event(
            function=request.function,
            source=request.origin.author.source,
            lower_reason=request.origin.lower_reason,
            hoisted_constants=request.origin.hoisted_constants,
            started=time.time() - request.trace_seconds - request.origin.lower_seconds,
            trace_seconds=request.trace_seconds,
        )

    def __enter__(self) -> "Compilation":
        self._start = time.perf_counter()
        self._held.enter_context(own_work.own_work())
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._held:
            if error_type is None:
                self._conclude()

    def _conclude(self) -> None:
        event, origin = self._event, self._request.origin
        if event.outcome != "hit" and not event.compile_seconds:
            event.compile_seconds = time.perf_counter() - self._start
        event.was_lowered = self._request.lowered is not None
        event.lower_seconds = origin.lower_seconds
        if self._setting:
            event.spared_by[self._setting] = event.lower_seconds + event.compile_seconds
        if self._may_skip_if_asked():
            event.spared_by[SKIP_TRACING] = event.trace_seconds
        if not event.was_lowered:
            event.seconds_saved += origin.seconds_spared
        elif origin.on_stored and event.key and entry_name(event.key) in self._store:
            origin.on_stored(self._request.identity(), event.key)
        self._services.report(event)

    def _may_skip_if_asked(self) -> bool:
        origin = self._request.origin
        is_jit = origin.author.source and origin.function not in authors.CONTROL_FLOW
        is_undecided = self._store.settings.skip_tracing is None
        return bool(is_jit and is_undecided) and not features.SKIPPING.is_known_to_be_absent

    def autotune_folder(self) -> tuple[str | None, bool]:
        if not features.AUTOTUNING.check(self._store.settings.strict):
            return None, False
        return self._store.xla_folder(toolchain.compiler_name()), self._store.is_writable

    def key(self, options: Any) -> str | None:
        request = self._request
        try:
            if not request.is_loadable:
                return self._bypass("it is compiled for hardware that is not here")
            if request.would_crash_the_serializer:
                return self._bypass("an ordered callback on several devices needs jax 0.11")
            identity = request.identity()
            if identity.reason_to_bypass:
                return self._bypass(identity.reason_to_bypass)
            strict = {
                "program": identity.with_names,
                **toolchain.environment_parts(request.backend, request.devices),
                **toolchain.option_parts(options),
            }
            parts = strict | {"program": identity.digest}
            if toolchain.is_portable(request.backend):
                parts |= toolchain.portable_parts(options, request.devices)
        except unless_signalled(Exception) as error:
            reason = f"its key could not be computed ({describe_error(error)})"
            self._store.report("no key", f"{request.function!r} is not cached: {reason}.")
            return self._bypass(reason)
        key = digest_of(parts)
        self._parts[key] = parts
        self._spellings[key] = [key] if parts == strict else [key, digest_of(strict)]
        self._options[key] = options.SerializeAsString()
        return key

    def _bypass(self, reason: str) -> str | None:
        self._event.outcome, self._event.reason = "bypass", reason
        return None

    def shared_name(self, key: str) -> str:
        # Alike hosts can differ in these: the topology holds the process's index, and a binary
        # goes by its time stamp where no installer has recorded its hash.
        return digest_of(self._parts[key] | {"compiler binary": "", "topology": ""})

    def contains(self, key: str) -> bool:
        is_here = any(self._store.get(entry_name(each)).entry for each in self._spellings[key])
        if not self._request.spans_hosts:
            return is_here
        question = f"contains {self._parts[key]['program']}"
        return not self._objection(question, is_here)

    def load(self, key: str, options: Any) -> tuple[Any, float] | None:
        request, event = self._request, self._event
        if key == self._looked_for:  # It is being tried again. We hold its lock, and have voted.
            return None
        self._looked_for = event.key = key
        found = self._find(key, options)
        if request.spans_hosts:
            found = self._agreed(key, found)
        if isinstance(found, Loaded):
            event.outcome, event.key, event.load_seconds = "hit", found.key, found.load_seconds
            event.seconds_saved = max(0.0, found.compile_seconds - found.load_seconds)
            if found.is_borrowed:  # Its bytes name other devices, so who asks gets new ones.
                job = CompileJob.later(request, options)
                provenance = executables.Provenance(found.key, lambda: job().compile()[0])
                executables.set_provenance(found.executable, provenance)
            return found.executable, found.compile_seconds
        if request.lowered is None and request.module and self.key(options) != key:
            return None  # The record named another program. JAX's steps go on with the real one.
        self._explain(key, found)
        if (delegate := self._services.delegate) and not request.compiles_only_here:
            return self._compile_elsewhere(delegate, key, options)
        return None

    def _find(self, key: str, options: Any) -> Loaded | str:
        request, store = self._request, self._store
        for each in self._spellings[key]:
            if shipped := self._services.shipped.load(each, request, options):
                return shipped
        first = self._load(key, options, remote=False)
        if isinstance(first, Loaded):
            return first
        # Under the lock, so that a crowd also downloads only once. But hosts compile a shared
        # program together, so one that waited for another would hang both.
        if not request.spans_hosts:
            self._held.enter_context(store.producing(entry_name(key), request.function))
        second = self._load(key, options, remote=True)
        return second if isinstance(second, Loaded) else first or second

    def _load(self, key: str, options: Any, remote: bool) -> Loaded | str:
        request, problem = self._request, ""
        place = (request.backend, request.devices, options, request.host_callbacks)
        for each in self._spellings[key]:
            found = self._services.loader.load(each, *place, remote=remote)
            if isinstance(found, Loaded):
                return found
            problem = problem or found
        return problem

    def _agreed(self, key: str, found: Loaded | str) -> Loaded | str:
        question = f"load {self._parts[key]['program']}"
        seconds = 0.0 if isinstance(found, str) else found.compile_seconds
        objection = self._objection(question, isinstance(found, Loaded), seconds)
        return found if isinstance(found, str) else objection or found

    def _objection(self, question: str, can_load: bool, compile_seconds: float = 0.0) -> str:
        voters = {device.process_index for device in self._request.devices}
        timeout = self._store.settings.lock_timeout
        return self._services.agreement.objection(
            question, voters, can_load, timeout, compile_seconds
        )

    def _explain(self, key: str, problem: str) -> None:
        event = self._event
        try:
            self._miss = self._services.explain(self._request, key, self._parts[key])
            event.reason = problem or self._request.origin.hoisting_reason or self._miss.reason
            event.advice, self._setting = self._miss.advice, self._miss.setting
        except CacheError:
            raise
        except unless_signalled(Exception) as error:
            event.reason = problem or f"not stored, for an unknown cause ({describe_error(error)})"

    def _compile_elsewhere(self, delegate: Delegate, key: str, options: Any) -> tuple[Any, float]:
        request = self._request
        payload, seconds = delegate(request, options)
        executable = executables.load(
            request.backend, payload, request.devices, options, request.host_callbacks
        )
        self.store(key, executable, seconds, payload)
        return executable, seconds

    def store(
        self, key: str, executable: Any, compile_seconds: float, payload: bytes | None = None
    ) -> bool:
        request, store = self._request, self._store
        self._event.compile_seconds = compile_seconds
        executables.set_provenance(executable, executables.Provenance(key, _giving(payload)))
        if not store.is_writable:
            return False
        if compile_seconds < store.settings.min_compile_time:
            self._event.reason += "; it compiles faster than JAXCACHE_MIN_COMPILE_TIME"
            return False
        try:
            payload = payload or executables.serialize(executable)
        except unless_signalled(Exception) as error:
            reason = f"the backend cannot serialize it ({describe_error(error)})"
            self._bypass(reason)
            message = f"{request.function!r} is not cached: {reason}."
            if self._services.loader.unfit_backends.give_up_if_unfit(request.backend):
                message += " Nor can it serialize any other, so jaxcache steps aside from now on."
            store.report(("serialize", request.backend.platform), message)
            return False
        header = {
            "function": request.function,
            "parts": self._parts[key],
            "compile_seconds": compile_seconds,
            "created": time.time(),
            "options": self._options[key],
            "device_ids": [device.id for device in request.devices],
            **(self._miss.header() if self._miss else {}),
        }
        is_stored = store.put(
            entry_name(key), header, payload, remote=is_ours_to_upload(store, key)
        )
        if is_stored:
            store.crashes.note_replacement(entry_name(key))
            loader = self._services.loader
            loader.note_use(key, request.devices, request.host_callbacks, len(payload))
        if is_stored and self._miss:
            self._miss.remember(compile_seconds)
        return is_stored


def _giving(payload: bytes | None) -> Callable[[], bytes] | None:
    return None if payload is None else lambda: payload
