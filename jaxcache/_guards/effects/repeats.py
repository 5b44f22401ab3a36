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
    def __init__(self) -> None:
        self._given: set[tuple[str, str]] = set()
        self._local = _Local()

    def add(self, given: Iterable[output.Warn]) -> None:
        self._given.update((each.text, each.module) for each in given)

    def take(self, item: output.Output) -> bool:
        """Whether a caller's skip has given this output of the function's own trace."""
        if not isinstance(item, output.Warn) or item.is_shared:
            return False
        is_given = (warning := (item.text, item.module)) in self._given
        self._given.discard(warning)
        return is_given

    def _note_text(self, text: str) -> bool:
        """A filter is asked about the text first, and then about the module."""
        self._local.text = text
        return self._local.is_tracing

    def _is_repeat(self, module: str) -> bool:
        warning = (self._local.text, module)
        if is_repeat := self._local.is_tracing and warning in self._given:
            self._given.discard(warning)
        return is_repeat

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
