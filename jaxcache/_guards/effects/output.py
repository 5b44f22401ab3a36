"""Rule 6: the effects of a trace that can be replayed after a skip."""

import logging
import re
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxcache._base.errors import Declined
from jaxcache._guards import objects

REGISTRY = "__warningregistry__"


class Write(NamedTuple):
    stream: str
    text: str

    def replay(self) -> None:
        if (stream := getattr(sys, self.stream)) is not None:
            stream.write(self.text)


class Flush(NamedTuple):
    stream: str

    def replay(self) -> None:
        if (stream := getattr(sys, self.stream)) is not None:
            stream.flush()


class Log(NamedTuple):
    logger: str
    level: int
    path: str
    line: int
    function: str
    message: Any
    args: Any
    extra: dict[str, Any]
    is_kept: bool
    """Whether it went to more than the console."""

    def replay(self) -> None:
        logger = logging.getLogger(self.logger)
        fields = (self.path, self.line, self.message, self.args, None, self.function, self.extra)
        if logger.isEnabledFor(self.level):
            logger.handle(logger.makeRecord(logger.name, self.level, *fields))


class Warn(NamedTuple):
    text: str
    category: tuple[str, str]
    path: str
    line: int
    module: str
    is_shared: bool = False
    """Whether it comes from a trace that JAX shares, so that only its first user gives it."""

    def replay(self) -> None:
        registry = (objects.loaded(self.module) or {}).setdefault(REGISTRY, {})
        category: Any = objects.find(*self.category)
        warnings.warn_explicit(self.text, category, self.path, self.line, self.module, registry)


class LedgerRows(NamedTuple):
    """What the trace added to a global of `libraries.Kind.LEDGER`."""

    module: str
    name: str
    rows: dict[Any, dict[Any, Any]]

    def replay(self) -> None:
        ledger: Any = objects.find(self.module, self.name)
        for key, row in self.rows.items():
            ledger.setdefault(key, {}).update(row)


Output = Write | Flush | Log | Warn | LedgerRows


def is_console_text(output: Output) -> bool:
    """`cached_jit` does not repeat it."""
    return type(output) in (Write, Flush) or (type(output) is Log and not output.is_kept)


def replay(outputs: Sequence[Output], warned: set[Warn]) -> None:
    """Through today's streams, handlers and filters. `warned` holds the warnings so far."""
    for output in outputs:
        if type(output) is Warn:
            if output in warned:
                continue
            warned.add(output._replace(is_shared=True))
        output.replay()


def files_named(outputs: Sequence[Output]) -> list[str]:
    """Those whose line numbers it gives."""
    return list(dict.fromkeys(each.path for each in outputs if isinstance(each, Log | Warn)))


def user_filters() -> list[Any]:
    """Without our own, which have an object of ours for a pattern."""
    filters = warnings.filters
    return [rule for rule in filters if not type(rule[1]).__module__.startswith("jaxcache")]


def require_replayable(outputs: Sequence[Output]) -> None:
    """A warning that is an error now must be raised where the body can catch it."""
    for warning in (each for each in outputs if type(each) is Warn):
        if (category := objects.find(*warning.category)) is None:
            raise Declined(f"its warning's class {warning.category[1]} is not loaded")
        actions = (
            action
            for action, pattern, base, where, line in user_filters()
            if _matches(pattern, warning.text)
            and issubclass(category, base)  # type: ignore[arg-type]
            and _matches(where, warning.module)
            and line in (0, warning.line)
        )
        if next(actions, warnings.defaultaction) == "error":  # type: ignore[attr-defined]
            raise Declined("a warning is an error")


def _matches(pattern: re.Pattern[str] | str | None, text: str) -> bool:
    return pattern is None or (
        pattern == text if isinstance(pattern, str) else bool(pattern.match(text))
    )
