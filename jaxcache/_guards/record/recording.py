"""Watches one call, and returns the guards that cover it, or else its objections."""

import contextlib
import inspect
import sys
import threading
from collections.abc import Callable, Sequence
from types import FrameType, FunctionType
from typing import Any, NamedTuple, TypeVar

from jaxcache._base.errors import objection_for
from jaxcache._base.objections import Cause, Objection
from jaxcache._base.signals import unless_signalled
from jaxcache._guards import objects
from jaxcache._guards.digest import settings, sources
from jaxcache._guards.digest.framework import Framework
from jaxcache._guards.effects import capture, changes, output
from jaxcache._guards.effects.library_ledgers import LibraryLedgers
from jaxcache._guards.effects.output import Output
from jaxcache._guards.effects.overrides import Finder
from jaxcache._guards.memo.entry import Revocation
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model import outside_reads as outside
from jaxcache._guards.model.read import NO_SUBJECT, Root
from jaxcache._guards.model.read_set import ReadSet
from jaxcache._guards.observe import (
    attribute_hooks,
    events,
    memo_hooks,
    monitor,
    outside_hooks,
    traps,
)
from jaxcache._guards.policy import libraries, tiers
from jaxcache._guards.policy.tiers import Tier
from jaxcache._guards.record import actor
from jaxcache._guards.record.escapes import Escapes
from jaxcache._guards.record.flow import Flow
from jaxcache._guards.record.frames import Frames
from jaxcache._guards.record.imports import Imports
from jaxcache._guards.record.impurities import Impurities
from jaxcache._guards.record.inheritance import Inheritance
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.lines import Lines
from jaxcache._guards.record.memos import Memos
from jaxcache._guards.record.progress import Progress

T = TypeVar("T")

_ANNOTATIONS = [name for name in ("__annotations__", "__annotate__") if name in vars(FunctionType)]


class Recorded(NamedTuple):
    found: ReadSet
    objections: tuple[Objection, ...]
    culprit_guards: tuple[int, ...]
    """The guards that are stored with a decline. They are quick to check, and import nothing."""
    outputs: tuple[Output, ...]
    has_all_text: bool
    seconds_unwatched: float
    """How long the call took, without the listener's share."""
    revocation: Revocation | None

    def culprits(self) -> ReadSet:
        return self.found.subset(self.culprit_guards)


class _Local(threading.local):
    recording: "Recording | None" = None


_local = _Local()


def current() -> "Recording | None":
    return _local.recording


def record(
    body: Callable[[], T], roots: Sequence[Root], framework: Framework, keeps_text: bool = False
) -> tuple[T, Recorded]:
    """`body` may reach old objects only from the roots. Only its own errors pass through."""
    recording = Recording(roots, framework, keeps_text)
    try:
        result = recording.run(body)
    except BaseException:
        recording.memos.disown()
        raise
    return result, recording.finish()


class Recording:
    def __init__(self, roots: Sequence[Root], framework: Framework, keeps_text: bool) -> None:
        self._ledger = ledger = Ledger(roots, framework)
        self.watch = watch = monitor.Watch(self._hear, framework.tracing_code)
        self.capture = capture.Capture(keeps_text)
        self._progress, self._inheritance = Progress(), Inheritance(ledger)
        self._library_ledgers, overrides = LibraryLedgers(watch.patches), Finder(ledger.found)
        self.memos = Memos(ledger, self._progress, self._inheritance, overrides, self.capture)
        flow = Flow(ledger, self._progress, self.memos, self._library_ledgers, watch.patches)
        self._imports = Imports(ledger, flow, overrides, self.capture)
        self._lines = Lines(ledger, self._progress, flow, self._imports, watch)
        self._impurities = Impurities(ledger, flow, self.capture, watch)
        self._frames = frames = Frames(ledger, flow, self._lines, watch.patches)
        self._escapes = Escapes(ledger, flow, self._lines, self._impurities, frames, watch.patches)
        self._surroundings = changes.Surroundings.now()
        self._handlers: dict[type, Callable[[Any], object]] = {
            events.CodeStarted: self._code_started,
            events.LineStarted: self._line_started,
            events.AttributeUsed: self._escapes.attribute_used,
            events.NativeMemberUsed: self._member_used,
            events.OutsideRead: self._impurities.outside_read,
            events.FileOpened: self._impurities.file_opened,
            events.LevelAsked: self._impurities.level_asked,
            events.Unpickled: self._impurities.unpickled,
            events.ImportStarted: self._imports.started,
            events.ImportEnded: self._imports.ended,
            events.MemoEntered: self.memos.entered,
            events.MemoLeft: self.memos.left,
        }

    def run(self, body: Callable[[], T]) -> T:
        watch = self.watch
        with contextlib.ExitStack() as stack:
            for undo in (self._handlers.clear, self._progress.close, attribute_hooks.forget_chosen):
                stack.callback(undo)
            stack.callback(self._library_ledgers.merge)
            stack.callback(watch.end)
            stack.enter_context(capture.capturing(self.capture))
            watch.aside(stack.enter_context, monitor.watching(watch))
            stack.callback(setattr, _local, "recording", _local.recording)
            _local.recording = self
            self.note(None, self._begin)
            with watch.paused(False):
                return body()

    def _begin(self) -> None:
        ledger, applied = self._ledger, self.watch.patches
        outside_hooks.install(applied)
        memo_hooks.hook_properties(applied)
        self._impurities.set_traps()
        for name in _ANNOTATIONS:
            traps.set_trap(applied, FunctionType, name)
        for index, root in enumerate(ledger.found.context.roots):
            found = ledger.read(reads.RootValue, None, index, by=root)
            if root.again:
                self._escapes.add_copies(found, root.again())
            ledger.escape(*found)
            if root.is_ambient:
                ledger.note_ambient(found)

    def note(self, frame: Any, work: Callable[..., T], /, *arguments: Any) -> T | None:
        """Do some of the recording's own work from outside an event, such as for a trace."""
        return self.watch.aside(self._do, frame, work, *arguments)

    def object_to(self, text: str, cause: Cause) -> None:
        self.note(sys._getframe(1), self._ledger.object_to, text, cause)

    def has_reached(self, value: object) -> bool:
        return self._ledger.has_reached(value)

    def _hear(self, event: events.Event) -> object:
        return self._do(event.frame, self._handlers[type(event)], event)

    def _do(self, frame: Any, work: Callable[..., T], /, *arguments: Any) -> T:
        ledger = self._ledger
        ledger.move_to(frame)
        try:
            result = work(*arguments)
            while ledger.tasks or self._inheritance.advance():
                while ledger.tasks:
                    self._escapes.do(ledger.tasks.popleft())
            return result
        finally:
            ledger.move_to(None)

    def _line_started(self, event: events.LineStarted) -> bool:
        return self._lines.line_started(*event)

    def _code_started(self, event: events.CodeStarted) -> bool:
        frame = event.frame
        tier, module = actor.tier_of(frame), actor.module_of(frame)
        if tier is not Tier.WATCHED:
            self._ledger.rely_on(module)
            if frame.f_code is inspect.currentframe.__code__ and self._frames.is_asked_for(frame):
                return True
            if tier is Tier.SUPPORT:
                return self._impurities.trusted_started(frame)
            if not self._ledger.framework.is_bystander(module):
                return False
        elif libraries.kind_of_code(frame.f_code, frame.f_globals) is libraries.Kind.PURE:
            self._ledger.rely_on(module)
        # JAX asks for signatures, but reads no annotations.
        elif frame.f_code.co_name != "__annotate__" or _is_for_watched_code(frame.f_back):
            return self._lines.code_started(frame)
        self.watch.leave_unwatched(frame)
        return True

    def _member_used(self, event: events.NativeMemberUsed) -> None:
        if event.cls is FrameType:
            return self._frames.member_used(event)
        if event.cls is not FunctionType or event.name not in _ANNOTATIONS:
            return self._impurities.member_used(event)
        function, seen = event.instance, set()
        # A new wrapper has the annotations of what it wraps.
        while function is not None and id(function) not in seen and not self.has_reached(function):
            seen.add(id(function))
            function = objects.own_dict(function).get("__wrapped__")
        is_old = type(function) is FunctionType and self.has_reached(function)
        if is_old and tiers.is_watched_function(function) and _is_for_watched_code(event.frame):
            self._escapes.add_annotations(function)

    def finish(self) -> Recorded:
        ledger, failure, revocation = self._ledger, self.watch.failure, None
        seconds = self.watch.seconds_of_the_call()
        try:
            if not failure:
                self._object_to_changes()
                made = self.memos.conclude()
                self._add_last_guards()
                revocation = None if ledger.objections else self.memos.hand_over(made)
        except unless_signalled(Exception) as error:
            failure = objection_for(error)
        if revocation is None:
            self.memos.disown()
        last = [failure] if failure and failure.text not in ledger.objections else []
        return Recorded(
            ledger.found,
            (*ledger.objections.values(), *last),
            self._culprits(),
            (*self._library_ledgers.rows.values(), *self.capture.outputs),
            self.capture.has_all_text,
            seconds,
            revocation,
        )

    def _object_to_changes(self) -> None:
        """Rule 6."""
        ledger = self._ledger
        if self.capture.problem:
            ledger.object_to(self.capture.problem, Cause.UNREPLAYABLE)
        if self._surroundings.has_drawn(self._impurities.holds_a_generator) and not any(
            each.cause is Cause.IMPURE for each in ledger.objections.values()
        ):
            ledger.object_to("it uses a global random generator", Cause.IMPURE)
        for name in self._surroundings.changed():
            ledger.object_to(f"tracing changes {name}", Cause.SIDE_EFFECT)
        self._imports.finish()
        for index in changes.changed_guards(ledger.found):
            text = f"tracing changes {ledger.label_of_guard(index)}"
            ledger.object_to(text, Cause.SIDE_EFFECT, guard=index)
        filled = self.memos.filled_properties()
        for old, before, _ in self._escapes.instances.values():
            for name in changes.changed_attributes(old, before, filled):
                ledger.object_to(
                    f"tracing changes {ledger.path(old)}.{name}", Cause.SIDE_EFFECT, old
                )

    def _add_last_guards(self) -> None:
        """Those that only the end shows the need for."""
        ledger, words = self._ledger, self._lines.words
        # Only now, since the trace may have been handling an exception of its own.
        if self._impurities.sees_exception or "__context__" in words:
            ledger.read(outside.NoException, None, "")
        if not ledger.relied_on.isdisjoint(("csv", "_csv")):
            ledger.read(outside.CsvDialects, None, "")
        if any(module.partition(".")[0] == "pandas" for module in ledger.relied_on):
            ledger.read(outside.PandasOptions, None, "")
        for module in sorted(ledger.relied_on & sys.modules.keys()):
            if tiers.of_module(module) in (Tier.WATCHED, Tier.VOUCHED):
                ledger.read(outside.SourceFile, None, module)
            elif sources.needs_a_guard(module):
                ledger.read(outside.TrustedModule, None, module)
        framework = ledger.framework
        options = tuple(
            (name, settings.digest(value), repr(value))
            for name, value in framework.options().items()
            if name in words or framework.is_relevant(name)
        )
        ledger.read(outside.FurtherOptions, None, options)
        for path in output.files_named(self.capture.outputs):
            if tiers.of_file(path) is Tier.WATCHED:
                ledger.read(outside.FileContent, None, path)

    def _culprits(self) -> tuple[int, ...]:
        found = self._ledger.found

        def needs_an_import(index: int) -> bool:
            while (guard := found.guards[index]).subject != NO_SUBJECT:
                index = found.found_by[guard.subject]
            return guard.kind.imports and guard.key in self._imports.made

        indices = (*self._ledger.culprits, *self._ledger.users_guards())
        return tuple(index for index in indices if not needs_an_import(index))


def _is_for_watched_code(frame: Any) -> bool:
    caller = actor.behind(frame)
    return caller is not None and actor.tier_of(caller) is Tier.WATCHED
