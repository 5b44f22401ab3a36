"""The reads of a finished recording, kept for the entries that it made.

Objects stand in it by their addresses, so that it keeps none alive. An address that has gone to
another object does no harm: whoever uses a row reads it again, and compares the values.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from jaxcache._guards.model.read import Read
from jaxcache._guards.model.read_set import ReadSet, Value

NOWHERE = 0
"""In place of an address: the subject of a read from outside, or the reader of one that anyone
may have made."""

Slot = tuple[type[Read], int, Any]
"""A kind of read, the address of its subject, and its key."""


class Row(NamedTuple):
    fact: bytes
    children: tuple[int, ...]

    @classmethod
    def of(cls, value: Value) -> "Row":
        return cls(value[0], tuple(map(id, value[1])))


class Table:
    def __init__(
        self,
        found: ReadSet,
        slots: Mapping[Slot, int],
        reads_from: Mapping[int, Iterable[Slot]],
        escaped: frozenset[int],
        ambient: frozenset[int],
    ) -> None:
        self.rows = {slot: Row.of(found.values[index]) for slot, index in slots.items()}
        self.escaped = escaped
        self._reads_from = reads_from
        """For each object, what was read from it. For a function, also the globals that it read."""
        self._numbers = dict(found.numbers)
        self._ambient = ambient | {NOWHERE}
        self._reachable: dict[frozenset[int], list[tuple[int, Slot]]] = {}

    def reachable(self, starts: frozenset[int]) -> list[tuple[int, Slot]]:
        """All that code can have read which was given just these objects, each with its reader."""
        if starts not in self._reachable:
            first = starts | self._ambient
            pending, seen, slots = (
                sorted(first, key=lambda at: self._numbers.get(at, -1)),
                set(first),
                [],
            )
            for address in pending:
                for slot in self._reads_from.get(address, ()):
                    slots.append((address, slot))
                    pending += (new := [at for at in self.rows[slot].children if at not in seen])
                    seen.update(new)
            self._reachable[starts] = slots
        return self._reachable[starts]
