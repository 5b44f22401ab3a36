"""The first call of a jitted function with one signature, step by step."""

import dataclasses
import time
from typing import NamedTuple

from jaxcache._adapter import announcements, authors, calls, executables, features
from jaxcache._adapter.programs import Lowered, Runner
from jaxcache._base.events import Event
from jaxcache._base.objections import CHANGES, Objection
from jaxcache._compile.compilation import Delegate
from jaxcache._runtime import reports
from jaxcache._runtime.compiles import Compiles, Scope
from jaxcache._runtime.stores import Stores
from jaxcache._shortcut import finder, follower, tracer, writer
from jaxcache._shortcut.finder import Lookup
from jaxcache._shortcut.follower import Followed
from jaxcache._shortcut.onlooker import Onlooker
from jaxcache._shortcut.subject import Target
from jaxcache._shortcut.tracer import Traced
from jaxcache._store.store import Store


class Compiled(NamedTuple):
    key: str | None
    """None if the program did not go through the cache."""
    event: Event | None
    """None if JAX had it in memory."""
    objections: tuple[Objection, ...]
    """Why it got no shortcut."""


class Outcome(NamedTuple):
    runner: Runner | None
    """None if JAX must make the call, from `trace`."""
    objections: tuple[Objection, ...] = ()
    """Why it was traced. Empty if it was not."""
    trace: object = None
    followed: Followed | None = None


class FirstCall:
    def __init__(
        self, stores: Stores, compiles: Compiles, onlooker: Onlooker, store: Store, target: Target
    ) -> None:
        self._stores, self._compiles, self._onlooker = stores, compiles, onlooker
        self._store, self._target = store, target
        self._started = time.time()

    def make(self, is_held: bool, bypass: Objection | None) -> Outcome:
        """`is_held` says whether JAX holds the trace. With `bypass`, it is not even watched."""
        store, name = self._store, self._target.jit.name
        self._stores.loader(store).begin()
        lookup = Lookup(None, None, (bypass,)) if bypass else self.find(is_held)
        found = self._agree(self._follow(lookup))
        if isinstance(found, Followed):
            with announcements.compiling(name, found.runner.executable):
                announcements.hit(
                    name, found.key, found.seconds_spared, time.time() - self._started
                )
            self._stores.report(store, _skipped(self._target, found, self._started))
            return Outcome(found.runner, followed=found)
        if lookup.shortcut and not store.settings.verify:
            lookup = lookup._replace(shortcut=None, objections=(found,))
        traced = self.trace(lookup)
        objections = self.finish(lookup, traced).objections or lookup.objections
        return Outcome(
            traced.lowered.runner() if traced.lowered else None, objections, traced.trace
        )

    def find(self, is_held: bool = False) -> Lookup:
        return finder.find(self._store, self._target, self._onlooker.framework, is_held)

    def _follow(self, lookup: Lookup) -> Followed | Objection:
        if lookup.shortcut is None or self._store.settings.verify:
            return lookup.objections[0]
        return follower.follow(self._stores.loader(self._store), lookup.shortcut)

    def _agree(self, found: Followed | Objection) -> Followed | Objection:
        """The hosts that a call spans all skip, or all trace."""
        jit, call = self._target.jit, self._target.call
        if not (voters := calls.hosts_of(jit, call)) or features.SEVERAL_HOSTS.problem:
            return found
        question = f"skip {jit.name} {[each.str_short() for each in call.avals]}"
        can_skip, timeout = isinstance(found, Followed), self._store.settings.lock_timeout
        seconds = found.seconds_spared if isinstance(found, Followed) else 0.0
        reason = self._compiles.agreement.objection(question, voters, can_skip, timeout, seconds)
        return Objection(reason) if can_skip and reason else found

    def trace(self, lookup: Lookup) -> Traced:
        subject = lookup.subject if self._store.is_writable else None
        with self._compiles.within(Scope()), self._onlooker.first_call():  # It may compile, too.
            return tracer.trace(self._target, subject, self._onlooker.framework)

    def finish(self, lookup: Lookup, traced: Traced, delegate: Delegate | None = None) -> Compiled:
        """Load or compile the program, leave a shortcut, and report."""
        key, event = self._compile(traced.lowered, delegate) if traced.lowered else (None, None)
        objections = writer.leave_shortcut(self._store, lookup, traced, key)
        if event:
            self._report(event, lookup, traced, objections)
        return Compiled(key, event, objections)

    def _compile(
        self, lowered: Lowered, delegate: Delegate | None
    ) -> tuple[str | None, Event | None]:
        events: list[Event] = []
        with self._compiles.within(Scope(delegate=delegate, events=events)):
            key = executables.key_of(lowered.compile())
            if key is None and not events and self._store.is_writable:
                lowered.forget_compile()  # It predates the cache. What has run may not serialize.
                key = executables.key_of(lowered.compile())
        for inner in events[:-1]:  # A partitioning rule may compile while XLA runs it.
            self._stores.report(self._store, inner)
        return key, events[-1] if events else None

    def _report(
        self, event: Event, lookup: Lookup, traced: Traced, objections: tuple[Objection, ...]
    ) -> None:
        changes = [each.text for each in lookup.objections if each.cause in CHANGES]
        is_edit = "StableHLO" in event.reason or "constant" in event.reason
        event = dataclasses.replace(
            event,
            reason="; ".join([*changes, event.reason]) if is_edit else event.reason,
            started=self._started,
            trace_seconds=traced.trace_seconds,
        )
        event = reports.with_objections(event, objections or lookup.objections)
        self._stores.report(self._store, event)


def _skipped(target: Target, followed: Followed, started: float) -> Event:
    spent = max(0.0, time.time() - started)
    author = target.jit.author
    return Event(
        function=author.function if target.jit.name == authors.PMAP else target.jit.name,
        source=author.source,
        outcome="skipped",
        was_lowered=False,
        key=followed.key,
        started=started,
        load_seconds=spent,
        seconds_saved=max(0.0, followed.seconds_spared - spent),
    )
