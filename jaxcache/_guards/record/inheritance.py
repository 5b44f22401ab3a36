"""Rule 4: a hit takes over the reads that its entry owns. They must give the same values."""

import collections
from typing import Any, NamedTuple

from jaxcache._guards.effects import changes
from jaxcache._guards.memo.entry import Origin
from jaxcache._guards.memo.table import NOWHERE, Row, Slot, Table
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.policy import tiers
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.tasks import InnerCodeMayRun


class _Debt(NamedTuple):
    reader: int
    slot: Slot
    origin: Origin


class Inheritance:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting = collections.defaultdict[int, list[_Debt]](list)
        """By the address of a subject that this call has not reached so far."""
        self._due: list[_Debt] = []
        self._taken: set[tuple[Table, int, Slot]] = set()
        self._objects_seen = 0
        self.stale: dict[int, tuple[Origin, str]] = {}
        """The origins of which a read gives another value now, each with the name of that read."""

    def take_over(self, origin: Origin) -> None:
        for reader, slot in origin.reads:
            if (mark := (origin.table, reader, slot)) not in self._taken:
                self._taken.add(mark)
                is_due = slot[1] == NOWHERE or slot[1] in self._ledger.found.numbers
                (self._due if is_due else self._waiting[slot[1]]).append(
                    _Debt(reader, slot, origin)
                )
        for address in origin.starts & origin.table.escaped & self._ledger.found.numbers.keys():
            self._ledger.escape(self._ledger.at_address(address))

    def advance(self) -> bool:
        """Make the reads whose subjects have been reached. Whether there were any."""
        reached = self._ledger.found.objects
        for old in reached[self._objects_seen :] if self._waiting else ():
            self._due += self._waiting.pop(id(old), ())
        self._objects_seen, due, self._due = len(reached), self._due, []
        for debt in due:
            self._read_again(*debt)
        return bool(due)

    def _read_again(self, reader: int, slot: Slot, origin: Origin) -> None:
        ledger, table, (kind, address, key) = self._ledger, origin.table, slot
        old: Any = None if address == NOWHERE else ledger.at_address(address)
        try:
            children = ledger.read_for(reader, kind, old, key)
        except (
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ):  # Another object has its address.
            self.stale[id(origin)] = origin, "an object that it read"
            return
        if (index := ledger.slots.get(slot)) is None:
            return
        if Row.of(ledger.found.values[index]) != table.rows[slot]:
            if changes.is_filled_on_use(ledger.found, index):
                return ledger.escape(*children)
            self.stale.setdefault(id(origin), (origin, ledger.label_of_guard(index)))
            return
        # The entry may hold whatever the earlier call lost sight of, and closures of its own.
        ledger.escape(*(each for each in children if id(each) in table.escaped))
        if kind is reads.Code and tiers.is_watched_function(old):
            ledger.ask(InnerCodeMayRun(old))
