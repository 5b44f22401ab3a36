"""Rule 6: a skip gives the warnings of the inner traces too. They are not given twice."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jaxcache._guards.effects import output


class _Local(threading.local):
    is_tracing = False
    text = ""


class _Pattern:
    """Stands in a warning filter, where a regular expression would."""

    pattern = "(jaxcache has given this warning)"

    def __init__(self, match: Callable[[str], bool]) -> None:
        self.match = match


class GivenEarly:
    """The warnings that a skip gave for inner jits, until each of those is traced or skipped."""

    def __init__(self) -> None:
        self._given: set[tuple[str, str]] = set()
        self._local = _Local()

    def add(self, given: Iterable[output.Warn]) -> None:
        self._given.update((each.text, each.module) for each in given)

    def take(self, item: output.Output) -> bool:
        """Whether a caller's skip has given this output already. That counts only once."""
        if not isinstance(item, output.Warn) or item.is_shared:
            return False
        return self._take(item.text, item.module)

    def _take(self, text: str, module: str) -> bool:
        is_given = (text, module) in self._given
        self._given.discard((text, module))
        return is_given

    def _note_text(self, text: str) -> bool:
        """A filter is asked about the text first, and then about the module."""
        self._local.text = text
        return self._local.is_tracing

    def _is_repeat(self, module: str) -> bool:
        return self._local.is_tracing and self._take(self._local.text, module)

    @contextlib.contextmanager
    def left_out(self) -> Iterator[None]:
        if not self._given or self._local.is_tracing:
            yield
            return
        filters: Any = warnings.filters
        rule = ("ignore", _Pattern(self._note_text), Warning, _Pattern(self._is_repeat), 0)
        # Behind a watch's rule, since the new trace's shortcut must still have the warning.
        filters.insert(len(filters) - len(output.user_filters()), rule)
        self._local.is_tracing = True
        try:
            yield
        finally:
            self._local.is_tracing = False
            with contextlib.suppress(ValueError):
                filters.remove(rule)
