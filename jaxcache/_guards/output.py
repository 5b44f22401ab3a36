"""What a call prints, logs and warns: captured as it goes out, to be said again after a skip."""

import contextlib
import logging
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any

from jaxcache._base import own_work
from jaxcache._base.errors import Declined
from jaxcache._guards import objects, patches, watcher
from jaxcache._guards.objects import ATOMS

Said = tuple[Any, ...]
"""("write", stream, text), ("flush", stream), ("log", logger, fields) or ("warn", ...)."""

TEXT = ("write", "flush", "log")
ONCE = "warn once"
"""A warning that is given by whoever first needs a shared trace."""
_MAX_SAID = 100_000
_REGISTRY = "__warningregistry__"
_RECORD_FIELDS = ("levelno", "pathname", "lineno", "funcName")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class Capture:
    def __init__(self, keeps_text: bool, is_muted: bool = False) -> None:
        self.keeps_text = keeps_text
        """Whether prints and logs count. Warnings always do."""
        self.is_muted = is_muted
        """Whether it was all said already, when this trace was skipped."""
        self.said: list[Said] = []
        self.has_all_text = True
        self.problem = ""
        self.is_passing_on = False
        self.memoized: set[int] = set()
        """The addresses of the code that runs only when its memo is empty."""
        self._filters = warnings.filters
        self._display = warnings._showwarnmsg_impl  # type: ignore[attr-defined]
        self._has_matched = False

    def match(self, _: str) -> bool:
        """As the pattern of the first warning filter, this sends this thread's warnings to us."""
        is_ours = _active() is self
        self._has_matched |= is_ours
        return is_ours

    def share_from(self, start: int) -> list[Said]:
        """Mark the warnings from there on as a shared trace's. Returns all from there on."""
        self.said[start:] = [
            (ONCE, *item[1:]) if item[0] == "warn" else item for item in self.said[start:]
        ]
        return self.said[start:]

    def add(self, *said: Any) -> None:
        if len(self.said) >= _MAX_SAID:
            self.problem = f"it prints or logs more than {_MAX_SAID:,} times"
        elif self.keeps_text or said[0] == "warn":
            self.said.append(said)
            if name := self._memoized_caller():
                self.problem = f"{name} prints, logs or warns, and its result is memoized"
        else:
            self.has_all_text = False

    def _memoized_caller(self) -> str:
        """A skip leaves its memo empty, so that the next to ask would say it all again."""
        frame = sys._getframe() if self.memoized else None
        while frame is not None and id(frame.f_code) not in self.memoized:
            frame = frame.f_back
        return frame.f_code.co_qualname if frame else ""

    @contextlib.contextmanager
    def passing_on(self) -> Iterator[None]:
        """Handlers and streams are no part of the call, and what they write is not its text."""
        watch, self.is_passing_on = watcher.current(), True
        try:
            with watch.paused() if watch else contextlib.nullcontext():
                yield
        finally:
            self.is_passing_on = False

    def warned(self, warning: Any, show: Any) -> Any:
        has_matched, self._has_matched = self._has_matched, False
        is_recorded_inside = warnings._showwarnmsg_impl is not self._display  # type: ignore[attr-defined]
        if has_matched == is_recorded_inside:
            self.problem = "it handles its own warnings, in a way that depends on the filters"
        if not has_matched:
            with self.passing_on():
                return show(warning)
        namespace = _namespace_at(warning.filename, sys._getframe())
        module, kind = str(namespace.get("__name__")), objects.class_name(warning.category)
        if objects.find(*kind) is not warning.category or vars(warning.message):
            self.problem = f"its {kind[1]} cannot be stored"
        if self.is_muted and not is_recorded_inside:
            return None
        self.add("warn", str(warning.message), *kind, warning.filename, warning.lineno, module)
        registry = patches.original(namespace, _REGISTRY, namespace.setdefault(_REGISTRY, {}), {})
        place = (warning.filename, warning.lineno, module, registry, None, warning.source)
        try:
            with self.passing_on():
                warnings.warn_explicit(warning.message, warning.category, *place)
        except Warning:
            self.problem = "a warning is an error"
            raise


class _Local(threading.local):
    capture: Capture | None = None


_local = _Local()


def _active() -> Capture | None:
    capture, watch = _local.capture, watcher.current()
    if capture is None or capture.is_passing_on or (watch and watch.is_paused):
        return None
    return None if own_work.thread.is_own_work else capture


def current() -> Capture | None:
    return _local.capture


@contextlib.contextmanager
def capturing(capture: Capture) -> Iterator[None]:
    applied, outer = patches.Patches(), _local.capture
    rule = ("always", capture, Warning, None, 0)
    filters: Any = capture._filters
    if getattr(sys.flags, "context_aware_warnings", False):
        capture.problem = "warnings are kept by context, where they cannot be captured"
    try:
        for name in ("stdout", "stderr"):
            if type(namespace := getattr(stream := getattr(sys, name), "__dict__", None)) is dict:
                for method in ("write", "flush"):
                    applied.apply(namespace, method, lambda _: _writer(stream, name, method))  # noqa: B023
            elif stream is not None and not capture.keeps_text:
                capture.has_all_text = False
            elif stream is not None:
                capture.problem = f"what it prints to sys.{name} cannot be captured"
        applied.apply(logging.Logger, "handle", _handler)
        applied.apply(vars(warnings), "_showwarnmsg", _shower)
        for module in list(sys.modules.values()):  # Or a warning given before would not reach us.
            if type(module) is ModuleType and _REGISTRY in module.__dict__:
                applied.apply(module.__dict__, _REGISTRY, lambda _: {})
        filters.insert(0, rule)
        _local.capture = capture
        yield
    finally:
        _local.capture = outer
        for each in (filters, warnings.filters):
            with contextlib.suppress(ValueError):
                each.remove(rule)  # type: ignore[union-attr]
        applied.undo()


def user_filters() -> list[Any]:
    """Without our own, which have an object of ours for a pattern."""
    return [
        rule for rule in warnings.filters if not type(rule[1]).__module__.startswith("jaxcache")
    ]


def _writer(stream: Any, name: str, method: str) -> Any:
    original = getattr(stream, method, None)

    def call(*args: Any) -> Any:
        if original is None or (capture := _active()) is None:
            return original and original(*args)
        if capture.is_muted and capture.keeps_text:
            return len(args[0]) if args else None
        with capture.passing_on():
            result = original(*args)
        capture.add(method, name, *map(str.__str__, args))
        return result

    return call


def _handler(original: Any) -> Any:
    def handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        if (capture := _active()) is None:
            return original(logger, record)
        if capture.keeps_text and logger.name.partition(".")[0] not in ("jax", "jaxcache"):
            if capture.is_muted:
                return None
            try:
                capture.add("log", logger.name, _fields(record))
            except Exception:
                capture.problem = "it logs a record that cannot be stored"
        with capture.passing_on():
            return original(logger, record)

    return handle


def _fields(record: logging.LogRecord) -> tuple[Any, ...]:
    extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
    if record.exc_info or record.stack_info or not ATOMS.issuperset(map(type, extra.values())):
        raise TypeError
    parts = (record.msg, *record.args) if type(record.args) is tuple else (object,)
    is_plain = {str, int, float, bool, type(None)}.issuperset(map(type, parts))
    message = parts if is_plain else (record.getMessage(),)
    return *(getattr(record, name) for name in _RECORD_FIELDS), message, extra


def _shower(original: Any) -> Any:
    def show(warning: Any) -> Any:
        return capture.warned(warning, original) if (capture := _active()) else original(warning)

    return show


def _namespace_at(filename: str, frame: FrameType | None) -> dict[str, Any]:
    while frame is not None and frame.f_code.co_filename != filename:
        frame = frame.f_back
    return frame.f_globals if frame else {"__name__": filename.removesuffix(".py")}


def places(said: Sequence[Said]) -> list[str]:
    """The files whose line numbers it names."""
    named = (
        item[2][1] if item[0] == "log" else item[4]
        for item in said
        if item[0] in ("warn", ONCE, "log")
    )
    return list(dict.fromkeys(named))


def require_repeatable(said: Sequence[Said]) -> None:
    """A warning that is an error now must be raised where the body can catch it."""
    for _, text, *kind, _, line, module in (item for item in said if item[0] in ("warn", ONCE)):
        if (category := objects.find(*kind)) is None:
            raise Declined(f"its warning's class {kind[1]} is not loaded")
        actions = (
            action
            for action, pattern, base, where, at in user_filters()
            if _matches(pattern, text)
            and issubclass(category, base)  # type: ignore[arg-type]
            and _matches(where, module)
            and at in (0, line)
        )
        if next(actions, warnings.defaultaction) == "error":  # type: ignore[attr-defined]
            raise Declined("a warning is an error")


def _matches(pattern: re.Pattern[str] | str | None, text: str) -> bool:
    return pattern is None or (
        pattern == text if isinstance(pattern, str) else bool(pattern.match(text))
    )


def repeat(said: Sequence[Said], given: set[Said]) -> None:
    """Through today's streams, handlers and filters. `given` holds the warnings so far."""
    for kind, *rest in said:
        if kind in ("warn", ONCE):
            if kind == ONCE and tuple(rest) in given:
                continue
            given.add(tuple(rest))
            text, home, name, filename, line, module = rest
            registry = (objects.loaded(module) or {}).setdefault(_REGISTRY, {})
            category: Any = objects.find(home, name)
            warnings.warn_explicit(text, category, filename, line, module, registry)
        elif kind == "ledger":
            ledger: Any = objects.find(*rest[:2])
            for key, row in rest[2].items():
                ledger.setdefault(key, {}).update(row)
        elif kind == "log":
            logger = logging.getLogger(None if rest[0] == "root" else rest[0])
            level, path, line, function, (message, *args), extra = rest[1]
            fields = (level, path, line, message, tuple(args), None, function, extra)
            logger.handle(logger.makeRecord(logger.name, *fields))
        elif (stream := getattr(sys, rest[0])) is not None:
            getattr(stream, kind)(*rest[1:])
