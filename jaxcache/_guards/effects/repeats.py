"""Rule 6: a skip gives the warnings of the inner traces too. They are not given twice."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from jaxcache._guards.effects import output


class _Local(threading.local):
    is_tracing = False


class GivenEarly:
    pattern = "(jaxcache has given this warning)"
    """For code that lists the warning filters, where this object stands as a pattern."""

    def __init__(self) -> None:
        self.texts: set[str] = set()
        self._local = _Local()

    def match(self, text: str) -> bool:
        is_repeat = self._local.is_tracing and text in self.texts
        if is_repeat:
            self.texts.discard(text)
        return is_repeat

    @contextlib.contextmanager
    def left_out(self) -> Iterator[None]:
        if not self.texts or self._local.is_tracing:
            yield
            return
        filters: Any = warnings.filters
        rule = ("ignore", self, Warning, None, 0)
        # Behind a watch's rule, since the new trace's shortcut must still have the warning.
        filters.insert(len(filters) - len(output.user_filters()), rule)
        self._local.is_tracing = True
        try:
            yield
        finally:
            self._local.is_tracing = False
            with contextlib.suppress(ValueError):
                filters.remove(rule)
