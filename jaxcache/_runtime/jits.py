"""The calls of jitted functions that JAX's C++ dispatcher cannot make alone.

Those are the first call with each signature, calls under a transformation, and every call of a
program with effects. `cached_jit` brings its own here, and `skip_tracing=True` all the others.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from jaxcache._adapter import ambient, calls, dispatch, features, trace_hooks
from jaxcache._adapter.calls import Call
from jaxcache._adapter.dispatch import CallResult
from jaxcache._adapter.jitted import Jit
from jaxcache._adapter.programs import Runner
from jaxcache._guards import output, watcher
from jaxcache._runtime.compiles import Scope
from jaxcache._runtime.first_call import first_call
from jaxcache._shortcut.dialect import JaxDialect
from jaxcache._shortcut.follower import Followed
from jaxcache._shortcut.subject import Target
from jaxcache._shortcut.traces import Key, Traces, watched_parts
from jaxcache._store.store import Store

if TYPE_CHECKING:
    from jaxcache._runtime.runtime import Runtime

T = TypeVar("T")


@dataclasses.dataclass
class _Signature:
    """What JAX would trace once: a function with one set of types and static arguments."""

    outcomes: dict[Hashable, Runner | str] = dataclasses.field(default_factory=dict)
    """By placement, mesh and options. For one that JAX must run itself, why it was traced."""
    is_traced: bool = False
    """Whether plain JAX would have traced it by now."""
    has_said: bool = False
    """Whether a skip has repeated its trace's text, which a later trace must then not."""


class _Local(threading.local):
    is_settled = False
    """Whether the call that JAX is about to make has been through here already."""
    trace: object = None
    """The trace that was made for it."""
    catch: Callable[..., None] | None = None


class Jits:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._local = _Local()
        self._traces = Traces(trace_hooks.earlier_keys())
        self._signatures = dispatch.cache_by_function(_Signature)
        self._has_said = False
        self._warnings_given: set[output.Said] = set()
        self.dialect = JaxDialect(self._traces)

    def install(self) -> "Jits":
        trace_hooks.install(self)
        trace_hooks.on_clear_caches(self._traces)
        if not features.EVERY_JIT.problem:
            dispatch.accept_loaded_programs()
        return self

    def call_cached(
        self,
        jitted: Any,
        skip_tracing: bool,
        depends_on: Sequence[object],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> CallResult:
        """The slow path of a `cached_jit` function."""
        store, jit = self._runtime.store(), Jit.of(jitted)
        if store is None or jit is None:
            return dispatch.call_as_jax_would(jitted, args, kwargs)
        if dispatch.is_under_transformation():
            self._runtime.compiles.adopt(jit.name)
            found: Any = "it is called under a transformation"
        else:
            found = reason_to_trace(store, skip_tracing) or self._settle(
                store, jit, args, kwargs, depends_on, False
            )
        if not isinstance(found, str):
            return found[0].run(jit.function, found[1])
        with self._runtime.compiles.within(Scope(jit.name, found)):
            self._local.is_settled = True
            try:
                return dispatch.call_as_jax_would(jitted, args, kwargs)
            finally:
                self._local.is_settled, self._local.trace = False, None

    def jit_called(
        self,
        jit: Jit,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        trace: Callable[[], Any],
        is_call: bool,
    ) -> Any:
        local = self._local
        is_settled, local.is_settled = local.is_settled, False
        is_top_level = is_call and not dispatch.is_under_transformation()
        trees = tuple(each for each in (*args, *kwargs.values()) if not calls.is_leaf(each))
        key = Key(jit.function, calls.static_arguments(jit, args, kwargs), trees)
        parts = watched_parts([jit.function, *key.statics]) or watched_parts(trees)
        # JAX's own functions, the eager operations among them, are quick to trace.
        if parts and is_top_level and not is_settled and (store := self._store_for_every_jit()):
            found = self._settle(store, jit, args, kwargs, (), True)
            if not isinstance(found, str):
                return dispatch.in_place_of_a_trace(*found)
            is_settled = True
        if is_settled and local.trace:
            made, local.trace = local.trace, None
            return made
        if not parts:
            return trace()
        if local.catch and is_call:
            local.catch(jit, args, kwargs)
        with self._muted_if_said(jit, args, kwargs):
            is_exposing = not (is_settled and is_top_level)
            return self._traces.look_up(key, parts, trace, trace_hooks.jaxpr_of_jit, is_exposing)

    def looking_up(self, function: Any, trace: Callable[[], T], jaxpr_in: Callable[[T], Any]) -> T:
        parts = watched_parts([function])
        return self._traces.look_up(Key(function), parts, trace, jaxpr_in) if parts else trace()

    def is_recording(self) -> bool:
        return watcher.current() is not None

    def forget(self, function: object) -> None:
        self._traces.forget(function)
        self._signatures.evict_weakref(function)

    @contextlib.contextmanager
    def catching(self, catch: Callable[..., None] | None) -> Iterator[None]:
        """Hand it this thread's calls of watched functions, before they are traced."""
        self._local.catch = catch
        try:
            yield
        finally:
            self._local.catch = None

    def _store_for_every_jit(self) -> Store | None:
        store = self._runtime.store() if self._runtime.covers_everything else None
        if store is None or not store.settings.skip_tracing or reason_to_trace(store, True):
            return None
        return store if features.EVERY_JIT.check(store.settings.strict) else None

    def _settle(
        self,
        store: Store,
        jit: Jit,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        depends_on: Sequence[object],
        repeats_text: bool,
    ) -> tuple[Runner, Call] | str:
        """The loaded program for this call, or why JAX must make it."""
        if watcher.current():
            return "it is called while another function is traced"
        call = calls.parse(jit, args, kwargs)
        if call is None or not call.is_runnable:
            return "its arguments are not all plain arrays"
        signature = self._signatures(jit.function, call.trace_key)
        key = (call.placements, call.mesh, jit.hashable_options, repeats_text or id(depends_on))
        if (known := signature.outcomes.get(key)) is None:
            outcome = first_call(self._runtime, store, Target(jit, call, depends_on, repeats_text))
            known = signature.outcomes[key] = outcome.runner or outcome.reason
            if outcome.followed and outcome.followed.said:
                self._repeat(outcome.followed, signature, repeats_text)
            signature.is_traced = True
            # Asking JAX for the trace again would repeat it, if it has changed JAX's context.
            self._local.trace = None if outcome.runner else outcome.trace
        return known if isinstance(known, str) else (known, call)

    def _repeat(self, followed: Followed, signature: _Signature, with_text: bool) -> None:
        """For a second placement JAX would only lower again."""
        start = len(followed.said) - followed.said_in_lowering if signature.is_traced else 0
        signature.has_said |= not signature.is_traced
        self._has_said = True
        said = [item for item in followed.said[start:] if with_text or item[0] not in output.TEXT]
        output.repeat(said, self._warnings_given)

    @contextlib.contextmanager
    def _muted_if_said(
        self, jit: Jit, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[None]:
        key = calls.trace_key(jit, args, kwargs) if self._has_said else None
        if key is None or not self._signatures(jit.function, key).has_said:
            yield
            return
        if outer := output.current():
            outer.problem = f"{jit.name} prints, logs or warns, and JAX shares its trace"
        with output.capturing(output.Capture(self._runtime.covers_everything, is_muted=True)):
            yield


def reason_to_trace(store: Store, skip_tracing: bool) -> str:
    if not skip_tracing:
        return "skip_tracing is False"
    if store.settings.skip_tracing is False:
        return "JAXCACHE_SKIP_TRACING is off"
    option = ambient.option_that_needs_a_trace()
    return f"{option} is on" if option else watcher.observer()
