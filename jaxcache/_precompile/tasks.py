"""One signature's way to the store, in two halves: tracing, then compiling."""

import dataclasses
import functools
import time
import types
from collections.abc import Callable
from typing import Any, Literal

import jax

from jaxcache._adapter import calls, dispatch, executables
from jaxcache._cached_jit import CachedFunction
from jaxcache._compile.compilation import Delegate
from jaxcache._compile.key import entry_name
from jaxcache._events import Event
from jaxcache._faults import CacheError
from jaxcache._first_call import Calls
from jaxcache._precompile.reports import Precompiled, Signature
from jaxcache._shortcut.attempt import Attempt
from jaxcache._store.store import Store


@dataclasses.dataclass
class Target:
    """The jitted function behind what the user gave, and the arguments already bound to it."""

    calls: Calls
    jitted: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, f: Any) -> "Target":
        if target := cls._already_jitted(f):
            return target
        jitted = jax.jit(f)
        return cls(Calls(f, jitted, True, ()), jitted)

    @classmethod
    def _already_jitted(cls, f: Any) -> "Target | None":
        if isinstance(f, CachedFunction) and f._calls:
            return cls(f._calls, f._jitted)
        if function := dispatch.function_in(f):
            return cls(Calls(function, f, True, ()), f)
        if isinstance(f, types.MethodType):
            f = functools.partial(f.__func__, f.__self__)
        if type(f) is functools.partial:
            if inner := cls._already_jitted(f.func):
                inner.args, inner.kwargs = inner.args + f.args, inner.kwargs | f.keywords
            return inner
        if hasattr(f, "lower"):  # Such as `pmap`, or a library's own jit.
            return cls(Calls(f, jax.jit(f), False, ()), f)
        return None


class Task:
    def __init__(self, store: Store, target: Target, signature: Signature, given: Any) -> None:
        self._store = store
        self._target = target
        self._given = given
        self._args = target.args + signature.args
        self._kwargs = target.kwargs | signature.kwargs
        self._attempt: Attempt | None = None
        self._lowered: Any = None
        self._seconds = 0.0
        self.report: Precompiled | None = None

    def trace(self) -> None:
        """In the caller's thread, since tracing is Python and reads the caller's state."""
        self._timed(self._trace)

    def compile(self, delegate: Delegate | None) -> None:
        self._timed(lambda: self._compile(delegate))

    def _timed(self, step: Callable[[], None]) -> None:
        self._start = time.perf_counter()
        try:
            step()
        except Exception as error:
            self._finish("failed", error=error)
        except BaseException as error:  # In a pool's thread, nobody else would see it.
            self._finish("failed", error=CacheError(f"The compile ended with {error!r}."))
            raise
        self._seconds += time.perf_counter() - self._start

    def _finish(self, outcome: Literal["compiled", "stored", "failed"], **facts: Any) -> None:
        seconds = self._seconds + time.perf_counter() - self._start
        self.report = Precompiled(signature=self._given, outcome=outcome, seconds=seconds, **facts)
        self._attempt = self._lowered = None

    def _trace(self) -> None:
        store, target = self._store, self._target
        may_skip = not target.calls.reason_to_trace(store)
        if may_skip and (call := calls.parse(target.jitted, self._args, self._kwargs)):
            self._attempt = target.calls.attempt(store, call)
            if key := self._attempt.stored_key():
                return self._finish("stored", key=key)
        with target.calls.reporting(store, self._annotate):  # Tracing may compile small things.
            if self._attempt:
                self._attempt.trace()
            if not (self._attempt and self._attempt.lowered):
                self._lowered = target.jitted.lower(*self._args, **self._kwargs)

    def _annotate(self, event: Event) -> None:
        if self._attempt:
            self._attempt.annotate(event)

    def _compile(self, delegate: Delegate | None) -> None:
        store, attempt = self._store, self._attempt
        with self._target.calls.reporting(store, self._annotate, delegate) as events:
            if self._lowered is not None:
                compiled = self._lowered.compile()
                compiled = getattr(compiled, "compiled", compiled)  # Libraries wrap JAX's object.
                key = executables.key_of(compiled.runtime_executable())
            else:
                key = attempt.compile() if attempt else None
        if key is None or entry_name(key) not in store:
            why = events[-1].reason if events else "this process had compiled it before"
            if not store.is_writable:
                why = "the cache is read-only, or its size bound is 0"
            raise CacheError(f"It compiled, but was not stored: {why}.")
        store.share(entry_name(key))
        is_new = any(event.outcome == "miss" for event in events)
        trace_reason = attempt.reason if attempt and not attempt.has_left_shortcut else ""
        self._finish("compiled" if is_new else "stored", key=key, trace_reason=trace_reason)
