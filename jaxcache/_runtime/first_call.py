"""The first call of a jitted function with one signature, step by step."""

import dataclasses
import time
from typing import NamedTuple

from jaxcache._adapter import announcements, calls, executables, features
from jaxcache._adapter.programs import Lowered, Runner
from jaxcache._base.events import Event
from jaxcache._compile.compilation import Delegate
from jaxcache._compile.loader import Loader
from jaxcache._runtime.compiles import Scope
from jaxcache._runtime.runtime import Runtime
from jaxcache._shortcut import finder, follower, tracer, writer
from jaxcache._shortcut.finder import Lookup
from jaxcache._shortcut.follower import Followed
from jaxcache._shortcut.subject import Target
from jaxcache._shortcut.tracer import Traced
from jaxcache._store.store import Store


class Compiled(NamedTuple):
    key: str | None
    """None if the program did not go through the cache."""
    event: Event | None
    """None if JAX had it in memory."""


class Outcome(NamedTuple):
    runner: Runner | None
    """None if JAX must make the call, from `trace`."""
    reason: str = ""
    """Why it was traced. Empty if it was not."""
    trace: object = None
    followed: Followed | None = None


def first_call(runtime: Runtime, store: Store, target: Target) -> Outcome:
    started, loader = time.time(), runtime.loader(store)
    loader.begin()
    lookup = finder.find(store, target, runtime.jits.dialect)
    found = agree(runtime, store, target, follow(loader, lookup))
    if isinstance(found, Followed):
        with announcements.compiling(target.jit.name, found.runner.executable):
            announcements.hit(
                target.jit.name, found.key, found.seconds_spared, time.time() - started
            )
        runtime.report(store, _skipped(target, found, started))
        return Outcome(found.runner, followed=found)
    if not store.settings.verify:
        lookup = lookup._replace(shortcut=None, reason=found)
    traced = trace(runtime, store, target, lookup)
    compiled = load_or_compile(runtime, store, traced.lowered)
    obstacle = writer.leave_shortcut(store, lookup, traced, compiled.key)
    report(runtime, store, started, lookup, traced, compiled, obstacle)
    return Outcome(
        traced.lowered.runner() if traced.lowered else None, obstacle or lookup.reason, traced.trace
    )


def follow(loader: Loader, lookup: Lookup) -> Followed | str:
    """Or why the call is traced."""
    if lookup.shortcut is None or loader.store.settings.verify:
        return lookup.reason
    return follower.follow(loader, lookup.shortcut)


def agree(runtime: Runtime, store: Store, target: Target, found: Followed | str) -> Followed | str:
    """The hosts that a call spans all skip, or all trace."""
    voters = calls.hosts_of(target.jit, target.call)
    if not voters or features.SEVERAL_HOSTS.problem:
        return found
    question = f"skip {target.jit.name} {[each.str_short() for each in target.call.avals]}"
    seconds = 0.0 if isinstance(found, str) else found.seconds_spared
    objection = runtime.compiles.agreement.objection(
        question, voters, isinstance(found, Followed), store.settings.lock_timeout, seconds
    )
    return found if isinstance(found, str) else objection or found


def trace(runtime: Runtime, store: Store, target: Target, lookup: Lookup) -> Traced:
    with runtime.compiles.within(Scope()):  # Tracing may compile small things.
        return tracer.trace(
            target, lookup.subject if store.is_writable else None, runtime.jits.dialect
        )


def load_or_compile(
    runtime: Runtime, store: Store, lowered: Lowered | None, delegate: Delegate | None = None
) -> Compiled:
    if lowered is None:
        return Compiled(None, None)
    events: list[Event] = []
    with runtime.compiles.within(Scope(delegate=delegate, events=events)):
        key = executables.key_of(lowered.compile())
        if key is None and not events and store.is_writable:
            lowered.forget_compile()  # It predates the cache, and what has run may not serialize.
            key = executables.key_of(lowered.compile())
    for inner in events[:-1]:  # A partitioning rule may compile while XLA runs it.
        runtime.report(store, inner)
    return Compiled(key, events[-1] if events else None)


def report(
    runtime: Runtime,
    store: Store,
    started: float,
    lookup: Lookup,
    traced: Traced,
    compiled: Compiled,
    obstacle: str,
) -> None:
    if event := compiled.event:
        is_edit = "StableHLO" in event.reason or "constant" in event.reason
        is_cause = lookup.reason.endswith(" changed") or " -> " in lookup.reason
        whole = dataclasses.replace(
            event,
            reason=f"{lookup.reason}; {event.reason}" if is_edit and is_cause else event.reason,
            trace_reason=obstacle or lookup.reason,
            started=started,
            trace_seconds=traced.trace_seconds,
        )
        runtime.report(store, whole)


def _skipped(target: Target, followed: Followed, started: float) -> Event:
    spent = max(0.0, time.time() - started)
    return Event(
        function=target.jit.name,
        source=target.jit.source,
        outcome="skipped",
        was_lowered=False,
        key=followed.key,
        started=started,
        load_seconds=spent,
        seconds_saved=max(0.0, followed.seconds_spared - spent),
    )
