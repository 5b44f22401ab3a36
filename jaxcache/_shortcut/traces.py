"""Rule 4: an index of the traces that JAX keeps of watched functions. Each is a memo's entry."""

import contextlib
import dataclasses
import functools
import hashlib
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from jaxcache._adapter import ambient, jaxprs
from jaxcache._adapter import values as jax_values
from jaxcache._base.errors import Declined
from jaxcache._base.objections import Cause
from jaxcache._guards import objects
from jaxcache._guards.digest import settings
from jaxcache._guards.effects import capture
from jaxcache._guards.effects.output import Output, Warn
from jaxcache._guards.memo.entry import KeptTrace
from jaxcache._guards.record import recording
from jaxcache._guards.record.recording import Recording
from jaxcache._shortcut.trace_keys import Key, WatchedParts, watched_parts

T = TypeVar("T")


@dataclasses.dataclass(eq=False, kw_only=True)
class Trace(KeptTrace):
    outputs: list[Output]
    asker: str
    """The name of the trace that is to be watched, for this one to have an origin."""
    is_for_a_shortcut: bool


@dataclasses.dataclass
class LookUp:
    key: Key
    parts: WatchedParts
    cache: str
    """Which of JAX's is asked. On a miss, one may ask another for the same function."""
    asker: str = ""
    """Empty in the recording for a shortcut."""
    is_outermost: bool = False
    """Whether it is for the function that the recording is of."""


class _Local(threading.local):
    count = 0
    """How many look-ups this thread has ended."""


class Traces:
    def __init__(self, earlier_keys: list[object]) -> None:
        self._local = _Local()
        self._by_jaxpr: dict[tuple[int, str, str], tuple[Trace, object]] = {}
        self._by_name: dict[str, dict[Trace, None]] = {}
        earlier = watched_parts(earlier_keys)
        self._traced_before_set_up = weakref.WeakValueDictionary(
            (id(part), part) for part in (earlier.definitions if earlier else ())
        )
        self.holds_code = objects.cached_by_address(self._holds_code)

    def named(self, name: str) -> list[Trace]:
        for part in list(self._traced_before_set_up.values()):
            if WatchedParts([part], ()).name == name:
                raise Declined(_too_early(name), Cause.LATE_SET_UP)
        return list(self._by_name.get(name, ()))

    def forget(self, function: object) -> None:
        if parts := watched_parts([function]):
            for trace in list(self._by_name.get(parts.name, ())):
                if {path[0] for path in parts.anchors} <= {path[0] for path in trace.anchors}:
                    self._by_name[parts.name].pop(trace, None)

    def cache_clear(self) -> None:
        self._by_jaxpr.clear()
        self._by_name.clear()
        self._traced_before_set_up.clear()

    def look_up(
        self, request: LookUp, run: Callable[[], T], jaxpr_in: Callable[[T], Any]
    ) -> tuple[T, Trace]:
        """`run` asks JAX, which may answer from its memory."""
        current, listener = recording.current(), capture.current()
        current = current if current and not current.watch.is_paused else None
        outputs_before = len(listener.outputs) if listener else 0
        traces_before = len(current.memos.traces) if current else 0
        work_before = (self._local.count, current and current.watch.count)
        result = run()
        # Another thread may have made it, and be yet to say so.
        is_ours = (self._local.count, current and current.watch.count) != work_before
        self._local.count += 1
        with current.watch.paused() if current else contextlib.nullcontext():
            jaxpr = jaxpr_in(result)
            place = (id(jaxpr), request.parts.name, request.cache)
            known = self._by_jaxpr.get(place)
            outputs = listener.outputs[outputs_before:] if listener else []
            trace = known[0] if known else self._add(place, jaxpr, request, outputs)
            self._by_name.setdefault(trace.name, {})[trace] = None
        if current:
            is_made = is_ours and not known
            current.note(
                None, self._tell, current, request, trace, is_made, outputs_before, traces_before
            )
        return result, trace

    def _add(self, place: Any, jaxpr: Any, request: LookUp, outputs: list[Output]) -> Trace:
        by_jaxpr, by_name, name = self._by_jaxpr, self._by_name, request.parts.name

        def drop(_: object) -> None:
            if gone := by_jaxpr.pop(place, None):
                by_name.get(name, {}).pop(gone[0], None)

        reference = weakref.ref(jaxpr, drop)
        types = jaxprs.signature(jaxpr) if jaxprs.is_jaxpr(jaxpr) else ""
        signature = f"{request.cache} {types} {settings.digest(ambient.numerics())}"
        trace = Trace(
            name=name,
            signature=hashlib.sha256(signature.encode()).digest()[:8],
            loose=b"",
            anchors=request.parts.anchors,
            holds_code=lambda: (alive := reference()) is not None and self.holds_code(alive),
            outputs=outputs,
            asker=request.asker or name,
            is_for_a_shortcut=not request.asker,
        )
        by_jaxpr[place] = trace, reference
        return trace

    def _tell(
        self,
        current: Recording,
        request: LookUp,
        trace: Trace,
        is_made: bool,
        outputs_before: int,
        traces_before: int,
    ) -> None:
        memos, key = current.memos, functools.cache(request.key.taken_apart)
        if any(id(part) in self._traced_before_set_up for part in request.parts.definitions):
            return current.object_to(_too_early(trace.name), Cause.LATE_SET_UP)
        is_old = not (is_made or memos.has_made(trace))
        if is_made:
            trace.loose = key()[1].loose if memos.can_find(trace) else b""
            memos.trace_made(trace, key, traces_before)
        else:
            memos.trace_found(trace, key)
        current.capture.outputs += trace.outputs * is_old
        # The output of a shared trace appears for whoever needs the trace first.
        is_shared = is_old or (is_made and not request.is_outermost and memos.can_find(trace))
        outputs = current.capture.share_from(outputs_before) if is_shared else []
        if any(type(each) is not Warn for each in outputs):
            text = f"{trace.name} prints or logs, and JAX shares its trace between calls"
            current.object_to(text, Cause.SHARED_OUTPUT)

    def _holds_code(self, jaxpr: Any) -> bool:
        return not jaxprs.is_jaxpr(jaxpr) or any(map(self._is_code, jaxprs.code_in(jaxpr)))

    def _is_code(self, part: Any) -> bool:
        if jaxprs.is_jaxpr(part):
            return self.holds_code(part)
        if jax_values.is_primitive(part):
            return jax_values.is_foreign(part)
        return watched_parts([part]) is not None


def _too_early(name: str) -> str:
    return f"JAX had traced {name} before jaxcache was set up"
