"""Which lines have run, and which old functions the running code may belong to."""

import collections
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple


class Owner(NamedTuple):
    """Where running code gets its globals and closure variables from."""

    function: Any
    """None for code that `exec` runs."""
    namespace: dict[str, Any]
    cells: frozenset[str]


class Progress:
    def __init__(self) -> None:
        self._ran: dict[int, tuple[CodeType, set[int]]] = {}
        self._waiting: dict[tuple[int, int], list[Callable[[], None]]] = {}
        self._owners = collections.defaultdict[int, dict[tuple[int, int], Owner]](dict)

    def owners(self, code: CodeType) -> list[Owner]:
        """A frame does not show its function. So what a line reads is read from all of these."""
        return list(self._owners.get(id(code), {}).values())

    def add_owner(self, code: CodeType, owner: Owner) -> bool:
        """Whether it is new."""
        known = self._owners[id(code)]
        is_new = (mark := (id(owner.function), id(owner.namespace))) not in known
        known.setdefault(mark, owner)
        return is_new

    def lines_run(self, code: CodeType) -> set[int] | None:
        """None if it has not started."""
        return self._ran[id(code)][1] if id(code) in self._ran else None

    def start(self, code: CodeType) -> None:
        self._ran[id(code)] = (code, set())

    def reach(self, code: CodeType, line: int) -> None:
        self._ran[id(code)][1].add(line)
        for action in self._waiting.pop((id(code), line), ()):
            action()

    def close(self) -> None:
        """The actions refer back to us, and would keep the call's objects until a collection."""
        self._waiting.clear()

    def when_run(self, code: CodeType, line: int, action: Callable[[], None]) -> None:
        if line in (self.lines_run(code) or ()):
            action()
        else:
            self._waiting.setdefault((id(code), line), []).append(action)
