"""Stands by at every trace of watched code, and watches it if a later call may need that."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from jaxcache._adapter import dispatch
from jaxcache._base import own_work
from jaxcache._guards.effects import capture
from jaxcache._guards.observe import monitor
from jaxcache._guards.record import recording
from jaxcache._shortcut import roots
from jaxcache._shortcut.framework import Jax
from jaxcache._shortcut.trace_keys import Key, WatchedParts
from jaxcache._shortcut.traces import LookUp, Trace, Traces
from jaxcache._shortcut.watch_list import WatchList
from jaxcache._store.store import Store

T = TypeVar("T")


class _Local(threading.local):
    def __init__(self) -> None:
        self.open: list[LookUp] = []
        self.is_in_first_call = False
        """Whether `tracer` has already chosen if the outermost trace is watched."""
        self.asker = ""
        """The name of the trace that is being watched for others' sake."""
        self.depth_of_recording = 0


class Onlooker:
    def __init__(self, traces: Traces, store: Callable[[], Store | None]) -> None:
        self._traces, self._store = traces, store
        self._local = _Local()
        self._watch_list = functools.cache(WatchList)
        self.framework = Jax(traces, self._traces_named)

    @contextlib.contextmanager
    def first_call(self) -> Iterator[None]:
        local = self._local
        outer = local.open, local.is_in_first_call
        local.open, local.is_in_first_call = [], True
        try:
            yield
        finally:
            local.open, local.is_in_first_call = outer

    def look_up(
        self,
        key: Key,
        parts: WatchedParts,
        run: Callable[[], T],
        jaxpr_in: Callable[[T], Any],
        cache: str,
        shows_jaxpr: bool = True,
    ) -> tuple[T, Trace]:
        """`shows_jaxpr` says whether the caller may go on to transform the trace."""
        local, is_watched = self._local, recording.current() is not None
        is_second = bool(local.open) and _is_same(local.open[-1], parts, cache)
        is_first_calls = local.is_in_first_call and len(local.open) == is_second
        is_new_watch = not (is_watched or is_second or is_first_calls) and self._is_wanted(parts)
        if is_new_watch:
            local.asker, local.depth_of_recording = parts.name, len(local.open)
        depth = len(local.open) - local.depth_of_recording - is_second
        request = LookUp(key, parts, cache, self._asker(parts, is_watched), depth == 0)
        local.open.append(request)
        try:
            ask = functools.partial(self._traces.look_up, request, run, jaxpr_in)
            result, trace = self._watched(key, ask) if is_new_watch else ask()
        finally:
            local.open.pop()
            if is_new_watch:
                local.asker, local.depth_of_recording = "", 0
        is_unseen_use = not (is_watched or is_second or is_first_calls)
        if is_unseen_use and (shows_jaxpr or dispatch.is_under_transformation()):
            trace.expose()
        if is_watched and not local.asker and not trace.is_for_a_shortcut:
            self._learn(trace.asker)
        elif is_watched and not local.asker and not self._is_known(trace):
            self._learn(trace.name)  # Its maker was declined.
        return result, trace

    def _traces_named(self, name: str) -> list[Trace]:
        """For a guard. It keeps those wanted that were watched for its sake."""
        traces = self._traces.named(name)
        for trace in traces:
            if trace.origin and not trace.is_for_a_shortcut:
                self._learn(trace.asker)
        return traces

    def _asker(self, parts: WatchedParts, is_watched: bool) -> str:
        local = self._local
        if local.asker or is_watched:
            return local.asker
        return parts.name if local.is_in_first_call or not local.open else local.open[0].parts.name

    def _is_known(self, trace: Trace) -> bool:
        current = recording.current()
        return trace.origin is not None or (current is not None and current.memos.has_made(trace))

    def _is_wanted(self, parts: WatchedParts) -> bool:
        if own_work.thread.is_own_work or capture.current() or not (store := self._store()):
            return False
        is_outermost = not (self._local.open or self._local.is_in_first_call)
        if_new = is_outermost and bool(store.settings.skip_tracing)
        return self._watch_list(store).should_watch(parts.name, if_new) and not monitor.obstacle()

    def _learn(self, name: str) -> None:
        with own_work.own_work():
            if store := self._store():
                self._watch_list(store).learn(name, is_wanted=True)

    def _watched(self, key: Key, ask: Callable[[], T]) -> T:
        return recording.record(ask, roots.of_key(key), self.framework, keeps_text=True)[0]


def _is_same(outer: LookUp, parts: WatchedParts, cache: str) -> bool:
    return outer.cache != cache and outer.parts.definitions[0] is parts.definitions[0]
