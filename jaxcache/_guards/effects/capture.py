"""Rule 6: what a call prints, logs and warns, captured as it goes out."""

import contextlib
import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from jaxcache._base import own_work
from jaxcache._guards import objects, patches
from jaxcache._guards.effects.output import (
    REGISTRY,
    Flush,
    Log,
    Output,
    Warn,
    Write,
    is_console_text,
)
from jaxcache._guards.observe import monitor
from jaxcache._guards.patches import hidden

_subclasses = type.__subclasses__
_MAX_OUTPUTS = 100_000
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class Capture:
    pattern = "(jaxcache watches a trace)"
    """For code that lists the warning filters, where this object stands as a pattern."""

    def __init__(self, keeps_text: bool, is_muted: bool = False) -> None:
        self.keeps_text = keeps_text
        """Whether what goes only to the console counts. Warnings always do."""
        self.is_muted = is_muted
        """Whether the output was replayed already, when this trace was skipped."""
        self.outputs: list[Output] = []
        self.has_all_text = True
        self.problem = ""
        """Why the output cannot be replayed, if it cannot."""
        self.writes_unwatched = 0
        """How often this thread printed while its watch was paused, as for an import."""
        self.is_passing_on = False
        self.filters = warnings.filters
        self._display = warnings._showwarnmsg_impl  # type: ignore[attr-defined]
        self._has_matched = False

    def match(self, _: str) -> bool:
        """As the pattern of the first warning filter, this sends this thread's warnings to us."""
        is_ours = _active() is self
        self._has_matched |= is_ours
        return is_ours

    def refuse(self, problem: str) -> None:
        self.problem = self.problem or problem

    def lose_text(self) -> None:
        self.has_all_text = False

    def share_from(self, start: int) -> list[Output]:
        """Mark the warnings from there on as a shared trace's. Returns all from there on."""
        self.outputs[start:] = [
            item._replace(is_shared=True) if type(item) is Warn else item
            for item in self.outputs[start:]
        ]
        return self.outputs[start:]

    def add(self, output: Output) -> None:
        if len(self.outputs) >= _MAX_OUTPUTS:
            self.refuse(f"it prints or logs more than {_MAX_OUTPUTS:,} times")
        elif self.keeps_text or not is_console_text(output):
            self.outputs.append(output)
        else:
            self.lose_text()

    @contextlib.contextmanager
    def passing_on(self) -> Iterator[None]:
        """Handlers and streams are no part of the call, and what they write is not its text."""
        watch, self.is_passing_on = monitor.current(), True
        try:
            with watch.paused() if watch else contextlib.nullcontext():
                yield
        finally:
            self.is_passing_on = False

    def warned(self, warning: Any, show: Any) -> Any:
        has_matched, self._has_matched = self._has_matched, False
        is_recorded_inside = warnings._showwarnmsg_impl is not self._display  # type: ignore[attr-defined]
        if has_matched == is_recorded_inside:
            self.refuse("it handles its own warnings, in a way that depends on the filters")
        if not has_matched:
            with self.passing_on():
                return show(warning)
        namespace = _namespace_at(warning.filename, sys._getframe())
        module, kind = str(namespace.get("__name__")), objects.class_name(warning.category)
        if objects.find(*kind) is not warning.category or vars(warning.message):
            self.refuse(f"its {kind[1]} cannot be stored")
        if self.is_muted and not is_recorded_inside:
            return None
        self.add(Warn(str(warning.message), kind, warning.filename, warning.lineno, module))
        registry = patches.original(namespace, REGISTRY, namespace.setdefault(REGISTRY, {}), {})
        place = (warning.filename, warning.lineno, module, registry, None, warning.source)
        try:
            with self.passing_on():
                warnings.warn_explicit(warning.message, warning.category, *place)
        except Warning:
            self.refuse("a warning is an error")
            raise


class _Local(threading.local):
    capture: Capture | None = None


_local = _Local()


def _active() -> Capture | None:
    capture, watch = _local.capture, monitor.current()
    if capture is None or capture.is_passing_on or (watch and watch.is_paused):
        return None
    return None if own_work.thread.is_own_work else capture


def current() -> Capture | None:
    return _local.capture


@contextlib.contextmanager
def capturing(capture: Capture) -> Iterator[None]:
    applied, outer = patches.Patches(), _local.capture
    rule = ("always", capture, Warning, None, 0)
    filters: Any = capture.filters
    if getattr(sys.flags, "context_aware_warnings", False):
        capture.refuse("warnings are kept by context, where they cannot be captured")
    try:
        for name in ("stdout", "stderr"):
            _capture_stream(capture, applied, name)
        for cls in (classes := [logging.Logger]):  # Such as absl's, with a `handle` of its own.
            classes += _subclasses(cls)
            if "handle" in objects.members(cls):
                applied.apply(cls, "handle", _handler)
        applied.apply(vars(warnings), "_showwarnmsg", _shower)
        for module in list(sys.modules.values()):  # Or a warning given before would not reach us.
            if type(module) is ModuleType and REGISTRY in module.__dict__:
                applied.apply(module.__dict__, REGISTRY, lambda _: {})
        filters.insert(0, rule)
        _local.capture = capture
        yield
    finally:
        _local.capture = outer
        for each in (filters, warnings.filters):
            with contextlib.suppress(ValueError):
                each.remove(rule)  # type: ignore[union-attr]
        applied.undo()


def _capture_stream(capture: Capture, applied: patches.Patches, name: str) -> None:
    stream = getattr(sys, name)
    cls = type(stream)
    # One that makes up its `write` may hand each thread another.
    has_write = objects.class_member(cls, "write")[0] is not None
    if cls.__dictoffset__ and has_write:
        for method in ("write", "flush"):
            if original := getattr(stream, method, None):
                writer = _writer(original, name)
                applied.apply(objects.own_dict(stream), method, lambda _: writer)  # noqa: B023
    elif stream is not None and capture.keeps_text:
        capture.refuse(f"what it prints to sys.{name} cannot be captured")
    elif stream is not None:
        capture.lose_text()


def _writer(original: Any, stream: str) -> Any:
    @hidden
    def call(*text: Any) -> Any:
        if (capture := _active()) is None:
            if (paused := _local.capture) and not paused.is_passing_on and text:
                paused.writes_unwatched += 1
            return original(*text)
        if capture.is_muted and capture.keeps_text:
            return len(text[0]) if text else None
        with capture.passing_on():
            result = original(*text)
        capture.add(Write(stream, str.__str__(text[0])) if text else Flush(stream))
        return result

    return call


def _handler(original: Any) -> Any:
    @hidden
    def handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        if (capture := _active()) is None:
            return original(logger, record)
        with capture.passing_on():
            is_kept = _reaches_more_than_the_console(logger, record)
            is_programs = logger.name.partition(".")[0] not in ("jax", "jaxcache")
            if is_programs and (capture.keeps_text or is_kept):
                if capture.is_muted:
                    return None
                _add_record(capture, logger, record, is_kept)
            elif is_programs:
                capture.lose_text()
            return original(logger, record)

    return handle


def _reaches_more_than_the_console(logger: Any, record: logging.LogRecord) -> bool:
    """As in a file, which outlives the trace."""
    while logger:
        for handler in logger.handlers:
            stream = handler.stream if type(handler) is logging.StreamHandler else handler
            is_console = stream is sys.stdout or stream is sys.stderr
            if record.levelno >= handler.level and not (
                is_console or type(handler) is logging.NullHandler
            ):
                return True
        logger = logger.propagate and logger.parent
    return False


def _add_record(
    capture: Capture, logger: logging.Logger, record: logging.LogRecord, is_kept: bool
) -> None:
    extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
    is_plain = _is_plain((record.msg, record.args, *extra.values(), record.exc_info or None))
    is_named = logging.getLogger(logger.name) is logger
    if not (is_plain and is_named) or record.stack_info:
        return capture.refuse("it logs a record that holds more than plain values")
    place = (record.pathname, record.lineno, record.funcName)
    capture.add(Log(logger.name, record.levelno, *place, record.msg, record.args, extra, is_kept))


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else objects.is_atom(type(value))


def _shower(original: Any) -> Any:
    @hidden
    def show(warning: Any) -> Any:
        return capture.warned(warning, original) if (capture := _active()) else original(warning)

    return show


def _namespace_at(filename: str, frame: FrameType | None) -> dict[str, Any]:
    while frame is not None and frame.f_code.co_filename != filename:
        frame = frame.f_back
    return frame.f_globals if frame else {"__name__": filename.removesuffix(".py")}
