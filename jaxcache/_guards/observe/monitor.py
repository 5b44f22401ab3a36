"""Reports the code that starts and the lines that run in one thread. Other threads run on.

Most events are of use only once, and are then switched off, which keeps watching cheap. Python 3.11
has only `sys.settrace`, where every call costs a callback.
"""

import contextlib
import gc
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from jaxcache._base import own_work
from jaxcache._base.errors import Declined, objection_for
from jaxcache._base.objections import Cause, Objection
from jaxcache._base.signals import unless_signalled
from jaxcache._guards import patches
from jaxcache._guards.observe.events import CodeStarted, Event, LineStarted
from jaxcache._guards.policy import tiers
from jaxcache._guards.policy.tiers import Tier

_monitoring: Any = getattr(sys, "monitoring", None)
# The ids that Python does not set aside for debuggers, coverage, profilers and optimizers.
_FREE_TOOL_IDS = (4, 3)
_NAME = "jaxcache"
# A watch stops once it has taken this long, and this many times as long as the call itself.
_PATIENT_SECONDS, _MAX_SLOWDOWN = 3.0, 8
_get_ident, _clock = threading.get_ident, time.thread_time  # Their modules may be hooked.
_caller_of = vars(FrameType)["f_back"].__get__  # Past a trap, which would ask us again.


class Watch:
    def __init__(self, listener: Callable[[Any], object], counted: Iterable[CodeType] = ()) -> None:
        self._listener = listener
        """It gets each event, and returns whether it wants the next one of the same kind."""
        self._counted = frozenset(map(id, counted))
        self.count = 0
        """How often any of `counted` has started in this thread."""
        self.patches = patches.Patches()
        self.failure: Objection | None = None
        """Why it has stopped. Nothing is reported after that."""
        self.is_paused = True
        self.started: dict[int, CodeType] = {}
        self.lines: dict[int, set[int]] = {}
        """By the address of the code: those still to report."""
        self.dull_memos: dict[int, object] = {}
        """By address: the memoized functions that the listener does not care about."""
        self._unwatched_frame: FrameType | None = None
        self._began, self._seconds_listening = _clock(), 0.0

    def applies(self, frame: FrameType | None) -> bool:
        if self.is_paused or self.failure or own_work.thread.is_own_work:
            return False
        if self._unwatched_frame is not None:
            while frame is not None and frame is not self._unwatched_frame:
                frame = _caller_of(frame)
            self._unwatched_frame = frame
        return self._unwatched_frame is None

    def leave_unwatched(self, frame: FrameType | None) -> None:
        """And all that it calls."""
        self._unwatched_frame = frame

    def stop(self, reason: Objection) -> None:
        self.failure = self.failure or reason

    def emit(self, event: Event) -> Any:
        return self.aside(self._listener, event)

    def aside(self, work: Callable[..., Any], /, *arguments: Any) -> Any:
        """Do our own work, unwatched. Its errors stop the watch, and do not reach the program."""
        was_paused, self.is_paused, start = self.is_paused, True, _clock()
        listened = self._seconds_listening  # A nested call adds to it.
        try:
            return None if self.failure else work(*arguments)
        except unless_signalled(Exception) as error:
            return self.stop(objection_for(error))
        except BaseException:  # The program may catch it and go on, and we have missed an event.
            self.stop(Objection("a signal interrupted the trace"))
            raise
        finally:
            self.is_paused = was_paused
            self._account(listened - start, _clock())

    def _account(self, offset: float, now: float) -> None:
        self._seconds_listening = ours = now + offset
        if ours > _PATIENT_SECONDS and ours > _MAX_SLOWDOWN * (now - self._began - ours):
            self.stop(Objection("watching it takes many times as long as tracing", Cause.TOO_SLOW))

    def seconds_of_the_call(self) -> float:
        return _clock() - self._began - self._seconds_listening

    @contextlib.contextmanager
    def paused(self, is_paused: bool = True) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, is_paused
        try:
            yield
        finally:
            self.is_paused = was_paused

    def report_lines(self, code: CodeType, lines: set[int]) -> None:
        self.lines[id(code)] = lines
        if _monitoring and lines:
            with _shared.lock:
                _shared.instrumented.append(code)
                _monitoring.set_local_events(_shared.tool, code, _monitoring.events.LINE)

    def start(self, frame: FrameType, code: CodeType) -> None:
        if id(code) in self._counted:
            self.count += 1
        elif (
            self.failure
            or code.co_filename.startswith(tiers.OWN_FOLDER)
            or (
                (
                    self.applies(frame)
                    or (not self.is_paused and tiers.of_file(code.co_filename) is Tier.CORE)
                )
                and not self.emit(CodeStarted(frame))
            )
        ):
            self.started[id(code)] = code

    def line(self, frame: FrameType, lines: set[int], line: int) -> None:
        if self.applies(frame):
            if not self.emit(LineStarted(frame, line)):
                lines.discard(line)
        elif self.failure:
            lines.clear()

    def end(self) -> None:
        """Undo the patches, and let go of the listener, which holds the call's objects."""
        self.is_paused, self._listener, self._unwatched_frame = True, id, None
        self.patches.undo()


class _Shared:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.watches: dict[int, Watch] = {}
        self.generation = 0
        self.tool = -1
        self.instrumented: list[CodeType] = []
        self.collecting: list[bool] = []


_shared = _Shared()


def current() -> Watch | None:
    return _shared.watches.get(_get_ident())


def watching_at(frame: FrameType) -> Watch | None:
    """The watch to which a hook reports what this frame does, if there is one."""
    watch = _shared.watches.get(_get_ident())
    return watch if watch and watch.applies(frame) else None


def obstacle() -> str:
    """Why no watch can begin in this thread. Empty if one can."""
    if sys.gettrace() is not None and current() is None:
        return "a debugger or coverage is active"  # It must see the body run.
    names = (_monitoring.get_tool(tool) for tool in (0, 1, *_FREE_TOOL_IDS)) if _monitoring else ()
    other = next((name for name in names if name not in (None, _NAME)), None)
    return f"other tools watch the code ({other})" if other else ""


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    """The watch begins paused."""
    if reason := obstacle() or (current() and "another trace is being watched"):
        raise Declined(reason)
    tracer = None if _monitoring else _tracer(watch)
    try:
        with _shared.lock:
            if not _shared.watches:
                _begin()
            _shared.watches[_get_ident()] = watch
            _shared.generation += 1
            if _monitoring:
                _monitoring.restart_events()
        if tracer:
            sys.settrace(tracer)
        yield
    finally:
        watch.is_paused = True
        if sys.gettrace() is not tracer:
            watch.stop(Objection("a debugger started during the trace"))
        elif tracer:
            sys.settrace(None)
        with _shared.lock:
            _shared.watches.pop(_get_ident(), None)
            if not _shared.watches:
                _end()


def after_fork() -> None:
    """The watches of other threads will never end by themselves."""
    patches.after_fork()
    _shared.lock = threading.RLock()
    was_watching, mine = bool(_shared.watches), current()
    _shared.watches = {threading.get_ident(): mine} if mine else {}
    if was_watching and not mine:
        _end()


def _begin() -> None:
    gc.callbacks[:] = [_collection_begins, *gc.callbacks, _collection_ends]
    if _monitoring:
        _shared.tool = tool = _FREE_TOOL_IDS[0]
        _monitoring.use_tool_id(tool, _NAME)
        for event, callback in _callbacks().items():
            _monitoring.register_callback(tool, event, callback)
        _monitoring.set_events(tool, _monitoring.events.PY_START)


def _end() -> None:
    for ours in (_collection_ends, _collection_begins):
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(ours)
    if _monitoring and _monitoring.get_tool(tool := _FREE_TOOL_IDS[0]) == _NAME:
        _monitoring.set_events(tool, 0)
        while _shared.instrumented:
            _monitoring.set_local_events(tool, _shared.instrumented.pop(), 0)
        for event in _callbacks():
            _monitoring.register_callback(tool, event, None)
        _monitoring.free_tool_id(tool)


def _collection_begins(phase: str, _: object) -> None:
    """Old garbage's finalizers and the collector's other callbacks are no part of the call."""
    if phase == "start" and (watch := current()):
        _shared.collecting.append(watch.is_paused)
        watch.is_paused = True


def _collection_ends(phase: str, _: object) -> None:
    if phase == "stop" and (watch := current()) and _shared.collecting:
        watch.is_paused = _shared.collecting.pop()


def _callbacks() -> dict[int, Callable[..., object]]:
    events = _monitoring.events
    return {events.PY_START: _on_start, events.LINE: _on_line}


# An event is switched off for all threads, so only once every watch has had it. A watch that begins
# meanwhile raises the generation, and no other thread can run between its check and the return.
def _on_start(code: CodeType, _: int) -> object:
    generation, address = _shared.generation, id(code)
    if (watch := current()) and address not in watch.started:
        watch.start(sys._getframe(1), code)
    for each in list(_shared.watches.values()):
        # With the start switched off, Python 3.13 reports a line shared with the `def` only once.
        if address not in each.started or code.co_firstlineno in each.lines.get(address, ()):
            return None
    return _monitoring.DISABLE if generation == _shared.generation else None


def _on_line(code: CodeType, line: int) -> object:
    generation, address = _shared.generation, id(code)
    if (watch := current()) and line in (lines := watch.lines.get(address, set())):
        watch.line(sys._getframe(1), lines, line)
    for each in list(_shared.watches.values()):
        if address not in each.lines or line in each.lines[address]:
            return None
    return _monitoring.DISABLE if generation == _shared.generation else None


def _tracer(watch: Watch) -> Callable[..., Any]:
    started, all_lines, finished = watch.started, watch.lines, set[int]()

    def on_call(frame: FrameType, event: str, argument: object) -> object:
        if id(frame.f_code) in finished:
            return None
        address = id(code := frame.f_code)
        if address not in started:
            watch.start(frame, code)
        if all_lines.get(address):
            return on_line
        if address in started:
            finished.add(address)
        return None

    def on_line(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_lineno in all_lines[id(frame.f_code)] and event == "line":
            watch.line(frame, all_lines[id(frame.f_code)], frame.f_lineno)

    return on_call
