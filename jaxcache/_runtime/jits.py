"""The calls of jitted functions that JAX's C++ dispatcher cannot make alone.

Those are the first call with each signature, calls under a transformation, and every call of a
program with effects. `cached_jit` brings its own here, and `skip_tracing=True` all the others.
"""

import contextlib
import dataclasses
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from jaxcache._adapter import ambient, calls, dispatch, features, trace_hooks
from jaxcache._adapter.calls import Call
from jaxcache._adapter.dispatch import CallResult
from jaxcache._adapter.jitted import Jit
from jaxcache._adapter.programs import Runner
from jaxcache._adapter.trace_hooks import Purpose
from jaxcache._base.objections import Cause, Objection
from jaxcache._base.own_work import own_work
from jaxcache._guards.effects import capture, output, repeats
from jaxcache._guards.observe import monitor
from jaxcache._runtime.compiles import Compiles, Scope
from jaxcache._runtime.first_call import FirstCall
from jaxcache._runtime.stores import Stores
from jaxcache._shortcut import finder, later_uses, trust
from jaxcache._shortcut.follower import Followed
from jaxcache._shortcut.onlooker import Onlooker
from jaxcache._shortcut.subject import Target
from jaxcache._shortcut.trace_keys import Key, watched_parts
from jaxcache._shortcut.traces import Trace, Traces
from jaxcache._store.store import Store

T = TypeVar("T")
Objections = tuple[Objection, ...]


@dataclasses.dataclass
class _Signature:
    """What JAX would trace once: a function with one set of types and static arguments."""

    outcomes: dict[Hashable, Runner | Objections] = dataclasses.field(default_factory=dict)
    """By placement, mesh and options. For one that JAX must run itself, why it was traced."""
    held: Trace | None = None
    """Rule 5: once JAX holds the trace, there is nothing to skip."""
    was_skipped: bool = False
    has_replayed: bool = False
    """Whether a skip has replayed its trace's output, which a later trace must then not give."""


class _Local(threading.local):
    is_settled = False
    """Whether the call that JAX is about to make has been through here already."""
    trace: object = None
    """The trace that was made for it."""
    catch: Callable[..., None] | None = None


class Jits:
    def __init__(self, stores: Stores, compiles: Callable[[], Compiles]) -> None:
        self._stores, self._compiles = stores, compiles
        self._local = _Local()
        self._traces = Traces(trace_hooks.earlier_keys())
        self._onlooker = Onlooker(self._traces, self._store_that_may_skip)
        self._signatures = dispatch.cache_by_function(_Signature)
        self._noted = weakref.WeakSet[Trace]()
        """The traces that a signature has as `held`."""
        self._later_uses = later_uses.LaterUses()
        self._has_replayed = False
        self._warned: set[output.Warn] = set()
        self._given_early = repeats.GivenEarly()

    def install(self) -> "Jits":
        trace_hooks.install(self)
        trace_hooks.on_clear_caches(self._traces)
        if not features.EVERY_JIT.problem:
            dispatch.accept_loaded_programs()
        return self

    def first_call(self, store: Store, target: Target) -> FirstCall:
        trust.apply(store)
        return FirstCall(self._stores, self._compiles(), self._onlooker, store, target)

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
        store, jit = self._stores.store(), Jit.of(jitted)
        if store is None or jit is None:
            return dispatch.call_as_jax_would(jitted, args, kwargs)
        found: Any
        if dispatch.is_under_transformation():
            self._compiles().adopt(jit.name)
            found = (Objection("it is called under a transformation", Cause.TRANSFORMED),)
        elif reason := reason_to_trace(store, skip_tracing):
            found = (Objection(reason),)
        else:
            found = self._settle(store, jit, args, kwargs, depends_on, False)
        if isinstance(found[0], Runner):
            return found[0].run(jit.function, found[1])
        with self._compiles().within(Scope(jit.name, found)):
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
        purpose: Purpose,
    ) -> Any:
        local = self._local
        is_settled, local.is_settled = local.is_settled, False
        is_top_level = purpose is Purpose.CALL and not dispatch.is_under_transformation()
        trees = tuple(each for each in (*args, *kwargs.values()) if not calls.is_leaf(each))
        key = Key(jit.function, calls.static_arguments(jit, args, kwargs), trees)
        parts = watched_parts([jit.function, *key.statics]) or watched_parts(trees)
        # JAX's own functions, the eager operations among them, are quick to trace.
        if parts and is_top_level and not is_settled and (store := self._store_for_every_jit()):
            found: Any = self._settle(store, jit, args, kwargs, (), True)
            if isinstance(found[0], Runner):
                return dispatch.in_place_of_a_trace(*found)
            is_settled = True
        if is_settled and local.trace:  # Rule 5: JAX gets the trace that we have just made.
            made, local.trace = local.trace, None
            return made
        if not parts:
            return trace()
        if not (is_top_level or monitor.current()):
            self._later_uses.note(jit, args, kwargs)
        if local.catch and purpose is Purpose.CALL:
            local.catch(jit, args, kwargs)
        is_decided = (
            self._onlooker.first_call() if is_settled and is_top_level else contextlib.nullcontext()
        )
        with is_decided, self._muted_if_replayed(jit, args, kwargs), self._given_early.left_out():
            result, kept = self._onlooker.look_up(
                key, parts, trace, trace_hooks.jaxpr_of_jit, "jit", purpose is Purpose.JAXPR
            )
        if kept not in self._noted:
            self._noted.add(kept)
            if signature := self._signature(jit, args, kwargs):
                signature.held = kept
        return result

    def looking_up(
        self,
        cache: str,
        function: Any,
        statics: Callable[[], tuple[Any, ...]],
        trace: Callable[[], T],
        jaxpr_in: Callable[[T], Any],
    ) -> T:
        if not (parts := watched_parts([function])):
            return trace()
        with self._given_early.left_out():
            key = Key(function, statics())
            return self._onlooker.look_up(key, parts, trace, jaxpr_in, cache)[0]

    def is_recording(self) -> bool:
        return monitor.current() is not None

    def forget(self, function: object) -> None:
        self._traces.forget(function)
        self._signatures.evict_weakref(function)

    @contextlib.contextmanager
    def catching(self, catch: Callable[..., None] | None) -> Iterator[None]:
        """Hand it this thread's calls of watched functions, before they are traced."""
        self._local.catch = catch
        try:
            with self._onlooker.first_call():  # A watch of the caller would keep theirs out.
                yield
        finally:
            self._local.catch = None

    def _store_that_may_skip(self) -> Store | None:
        store = self._stores.store()
        return store if store and store.is_writable and not reason_to_trace(store, True) else None

    def _store_for_every_jit(self) -> Store | None:
        store = self._stores.store() if self._stores.covers_everything else None
        if store is None or not store.settings.skip_tracing or reason_to_trace(store, True):
            return None
        return store if features.EVERY_JIT.check(store.settings.strict) else None

    def _signature(self, jit: Jit, args: Any, kwargs: Any) -> _Signature | None:
        with own_work():
            key = calls.trace_key(jit, args, kwargs)
            return None if key is None else self._signatures(jit.function, key)

    def _settle(
        self,
        store: Store,
        jit: Jit,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        depends_on: Sequence[object],
        repeats_text: bool,
    ) -> tuple[Runner, Call] | Objections:
        """The loaded program for this call, or why JAX must make it."""
        if monitor.current():
            return (Objection("it is called while another function is traced"),)
        call = calls.parse(jit, args, kwargs)
        if call is None or not call.is_runnable:
            return (Objection("its arguments are not all plain arrays"),)
        signature = self._signatures(jit.function, call.trace_key)
        key = (call.placements, call.mesh, jit.hashable_options, repeats_text or id(depends_on))
        if (known := signature.outcomes.get(key)) is None:
            held = signature.held  # Rule 5: if JAX has the trace, there is nothing to skip.
            bypass = None
            if held and not (held.is_for_a_shortcut and held.origin):
                bypass = finder.ALREADY_TRACED
            elif not store.settings.verify and self._later_uses.is_expected(store, jit, call):
                bypass = finder.TRACED_LATER
            first_call = self.first_call(store, Target(jit, call, depends_on, repeats_text))
            outcome = first_call.make(held is not None, bypass)
            check_seconds = outcome.followed.check_seconds if outcome.followed else 0.0
            if bypass is finder.TRACED_LATER or check_seconds > later_uses.DEAR_CHECK_SECONDS:
                self._later_uses.look_out_for(store, jit, call)
            known = signature.outcomes[key] = outcome.runner or outcome.objections
            if outcome.followed:
                self._replay(outcome.followed, signature, repeats_text)
            # Asking JAX for the trace again would repeat it, if it has changed JAX's context.
            self._local.trace = None if outcome.runner else outcome.trace
        return (known, call) if isinstance(known, Runner) else known

    def _replay(self, followed: Followed, signature: _Signature, with_text: bool) -> None:
        """For a second placement JAX would only lower again."""
        outputs = followed.outputs
        if signature.was_skipped:
            outputs = outputs[len(outputs) - followed.outputs_of_lowering :]
        elif outputs:
            signature.has_replayed = self._has_replayed = True
        signature.was_skipped = True
        wanted = [each for each in outputs if with_text or not output.is_console_text(each)]
        wanted = [each for each in wanted if not self._given_early.take(each)]
        shared = {each for each in wanted if isinstance(each, output.Warn) and each.is_shared}
        self._given_early.add(shared - self._warned)
        output.replay(wanted, self._warned)

    @contextlib.contextmanager
    def _muted_if_replayed(
        self, jit: Jit, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[None]:
        signature = self._signature(jit, args, kwargs) if self._has_replayed else None
        if signature is None or not signature.has_replayed:
            yield
            return
        if outer := capture.current():
            outer.refuse(f"{jit.name} prints, logs or warns, and JAX shares its trace")
        with capture.capturing(capture.Capture(self._stores.covers_everything, is_muted=True)):
            yield


def reason_to_trace(store: Store, skip_tracing: bool) -> str:
    if not skip_tracing:
        return "skip_tracing is False"
    if store.settings.skip_tracing is False:
        return "JAXCACHE_SKIP_TRACING is off"
    option = ambient.option_that_needs_a_trace()
    return f"{option} is on" if option else monitor.obstacle()
