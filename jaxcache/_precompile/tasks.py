"""One signature's way to the store, in two halves: tracing, then compiling."""

import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax

from jaxcache._adapter import executables, features
from jaxcache._adapter.jitted import Jit
from jaxcache._api.signature import Signature
from jaxcache._api.unwrapped import Unwrapped, unwrap
from jaxcache._base.errors import CacheError
from jaxcache._base.events import Event
from jaxcache._base.objections import Objection
from jaxcache._base.signals import unless_signalled
from jaxcache._compile.compilation import Delegate
from jaxcache._compile.key import entry_name
from jaxcache._precompile.reports import Precompiled
from jaxcache._runtime.compiles import Scope
from jaxcache._runtime.runtime import runtime
from jaxcache._store.store import Store


class _Caught(BaseException):
    """Not an Exception, which the wrapper that it passes through might handle."""


class Outcome(NamedTuple):
    key: str | None
    event: Event | None = None
    trace_reason: str = ""


SecondHalf = Callable[[Delegate | None], Outcome]


def jitted_behind(f: Any) -> Unwrapped:
    found = unwrap(f)
    if hasattr(found.function, "lower"):  # Also `pmap`, or a library's own jit.
        return found
    return Unwrapped(jax.jit(f), (), {}, {})


class Task:
    def __init__(self, store: Store, target: Unwrapped, given: Any) -> None:
        signature = given if isinstance(given, Signature) else Signature(*given)
        self._store = store
        self._target = target
        self._given = given
        self._args = target.args + signature.args
        self._kwargs = target.kwargs | signature.kwargs
        self._second_half: SecondHalf | None = None
        self._seconds = 0.0
        self.report: Precompiled | None = None

    def trace(self) -> None:
        """In the caller's thread, since tracing is Python and reads the caller's state."""
        self._timed(self._trace)

    def compile(self, delegate: Delegate | None) -> None:
        if second_half := self._second_half:
            self._timed(lambda: self._conclude(second_half(delegate)))

    def _timed(self, step: Callable[[], None]) -> None:
        self._start = time.perf_counter()
        try:
            step()
        except unless_signalled(Exception) as error:
            self._finish("failed", error=error)
        except BaseException as error:  # In a pool's thread, nobody else would see it.
            self._finish("failed", error=CacheError(f"The compile ended with {error!r}."))
            raise
        self._seconds += time.perf_counter() - self._start

    def _finish(self, outcome: Literal["compiled", "stored", "failed"], **facts: Any) -> None:
        seconds = self._seconds + time.perf_counter() - self._start
        self.report = Precompiled(signature=self._given, outcome=outcome, seconds=seconds, **facts)
        self._second_half = None

    def _trace(self) -> None:
        found = None
        if not features.SKIPPING.problem:
            jit = Jit.of(self._target.function)
            found = (
                self._with_shortcut(jit, self._args, self._kwargs)
                if jit
                else self._through_wrapper()
            )
        if isinstance(found, str):
            self._finish("stored", key=found)
        else:
            self._second_half = found or self._without_shortcut()

    def _through_wrapper(self) -> SecondHalf | str | None:
        """A library's jit is called with tracers, and stopped where it calls `jax.jit`'s."""
        from jaxcache._adapter import dispatch

        leaves = jax.tree.leaves((self._args, self._kwargs))
        specs = [leaf for leaf in leaves if isinstance(leaf, jax.ShapeDtypeStruct)]
        by_tracer: dict[int, Any] = {}

        def call(*tracers: Any) -> None:
            by_tracer.update(zip(map(id, tracers), specs, strict=True))
            by_spec = dict(zip(map(id, specs), tracers, strict=True))

            def filled(value: Any) -> Any:  # To rebuild a pytree may reorder what is in it.
                has_spec = any(id(leaf) in by_spec for leaf in jax.tree.leaves(value))
                return jax.tree.map(lambda x: by_spec.get(id(x), x), value) if has_spec else value

            kwargs = {name: filled(value) for name, value in self._kwargs.items()}
            args = list(map(filled, self._args))
            self._target.function(*args, **kwargs)

        def spec_for(leaf: Any) -> Any:
            if not isinstance(leaf, jax.core.Tracer):
                return leaf
            aval = jax.typeof(leaf)
            return by_tracer.get(id(leaf)) or jax.ShapeDtypeStruct(
                aval.shape, aval.dtype, weak_type=aval.weak_type
            )

        def catch(jit: Jit, *given: Any) -> None:
            with runtime.jits.catching(None), dispatch.at_top_level():
                raise _Caught(self._with_shortcut(jit, *jax.tree.map(spec_for, given)))

        try:
            with runtime.jits.catching(catch):
                jax.eval_shape(call, *specs)
        except _Caught as caught:
            return caught.args[0]
        return None

    def _with_shortcut(
        self, jit: Jit, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> SecondHalf | str | None:
        """The first call's steps, but for running. The key, if a shortcut leads to it already."""
        from jaxcache._adapter import calls
        from jaxcache._runtime import jits
        from jaxcache._shortcut import finder, records
        from jaxcache._shortcut.subject import Target

        store, options = self._store, self._target.options
        if (call := calls.parse(jit, args, kwargs)) is None:
            return None
        target = Target(jit, call, options.get("depends_on", ()), repeats_text=not options)
        is_asked_for = options.get("skip_tracing", store.settings.skip_tracing is True)
        may_skip = not jits.reason_to_trace(store, is_asked_for)
        first_call = runtime.jits.first_call(store, target)
        lookup = first_call.find() if may_skip else finder.Lookup(None, None, ())
        if lookup.subject and lookup.shortcut and not store.settings.verify:
            key = lookup.shortcut.header["key"]
            if store.get(entry_name(key)).entry:
                records.share(store, lookup.subject, lookup.shortcut.name, key)
                return key
            lookup = lookup._replace(
                shortcut=None, objections=(Objection("its program was evicted"),)
            )
        traced = first_call.trace(lookup)

        def second_half(delegate: Delegate | None) -> Outcome:
            key, event, objections = first_call.finish(lookup, traced, delegate)
            objections = objections if lookup.subject else lookup.objections
            return Outcome(key, event, objections[0].text if objections else "")

        return second_half if traced.lowered else None

    def _without_shortcut(self) -> SecondHalf:
        with runtime.compiles.within(Scope()):  # Tracing may compile small things.
            lowered = self._target.function.lower(*self._args, **self._kwargs)

        def second_half(delegate: Delegate | None) -> Outcome:
            events: list[Event] = []
            with runtime.compiles.within(Scope(delegate=delegate, events=events)):
                compiled = lowered.compile()
            for event in events:
                runtime.report(self._store, event)
            compiled = getattr(compiled, "compiled", compiled)  # Libraries wrap JAX's object.
            key = executables.key_of(compiled.runtime_executable())
            return Outcome(key, events[-1] if events else None)

        return second_half

    def _conclude(self, outcome: Outcome) -> None:
        store, (key, event, trace_reason) = self._store, outcome
        if key is None or entry_name(key) not in store:
            why = event.reason if event else "this process had compiled it before"
            if not store.is_writable:
                why = "the cache is read-only, or its size bound is 0"
            raise CacheError(f"It compiled, but was not stored: {why}.")
        store.share(entry_name(key))
        is_new = event is not None and event.outcome == "miss"
        self._finish("compiled" if is_new else "stored", key=key, trace_reason=trace_reason)
