"""What a recording has found so far: its guards, its objections, and the work still to do."""

import collections
from collections.abc import Sequence
from types import FrameType
from typing import Any

from jaxcache._base.errors import Declined, Unguardable
from jaxcache._base.objections import Cause, Objection, Place
from jaxcache._guards.digest.describer import Describer
from jaxcache._guards.digest.framework import Framework
from jaxcache._guards.memo.table import NOWHERE, Slot, Table
from jaxcache._guards.model import naming
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model import outside_reads as outside
from jaxcache._guards.model.read import NO_SUBJECT, Read, Root
from jaxcache._guards.model.read_set import ReadSet
from jaxcache._guards.objects import Absent
from jaxcache._guards.record import actor
from jaxcache._guards.record.tasks import Escape, Task

MAX_OBJECTIONS = 20
_SMALL_READS = {
    *(reads.Code, reads.Global, reads.Cell, reads.Attribute, reads.ModuleName, reads.Item),
    *(reads.Contains, reads.Truth, outside.Variable),
}


class Ledger:
    def __init__(self, roots: Sequence[Root], framework: Framework) -> None:
        self.framework = framework
        self.found = ReadSet(roots, Describer(framework), is_recording=True)
        self.slots: dict[Slot, int] = {}
        """The index of each guard."""
        self.tasks = collections.deque[Task]()
        self.relied_on: set[str] = set()
        """The modules that count by their files."""
        self.objections: dict[str, Objection] = {}
        self.culprits: list[int] = []
        """The indices of the guards that led to them."""
        self.has_trusted_holder = False
        """Whether the call has a native object that is vouched for, with all that it holds."""
        self.has_dispatcher = False
        self._reads_from = collections.defaultdict[int, dict[Slot, None]](dict)
        self._unreadable: set[Slot] = set()
        self._escaped: set[int] = set()
        self._captured: set[int] = set()
        self._ambient: set[int] = set()
        self._places: list[Place] = []
        self._frame: FrameType | None = None
        self._place: Place | None = None

    def move_to(self, frame: FrameType | None) -> None:
        """What is noted from now on arose in this frame."""
        self._frame, self._place = frame, None

    def read(self, kind: type[Read], old: Any, key: Any = None, by: object = None) -> list[Any]:
        """Guard a read from an old object, or with None from outside. Returns what it finds.

        Globals and modules are shared by many functions, so `by` says whose read it is.
        """
        return self.read_for(NOWHERE if by is None else id(by), kind, old, key)

    def read_for(self, reader: int, kind: type[Read], old: Any, key: Any) -> list[Any]:
        slot = (kind, NOWHERE if old is None else id(old), key)
        index = self.slots.get(slot)
        if index is None and slot not in self._unreadable:
            index = self._add_guard(slot, old)
        if index is None:
            return []
        if old is None or kind is reads.Global:
            self._reads_from[reader][slot] = None
        return self.found.values[index][1]

    def _add_guard(self, slot: Slot, old: Any) -> int | None:
        kind, address, key = slot
        subject = NO_SUBJECT if old is None else self.found.numbers[address]
        try:
            self.found.read(kind, subject, key)
        except Declined as reason:
            is_part = isinstance(reason, Unguardable)
            name = f"{naming.label(self.found, kind, subject, key)} " if is_part else ""
            self._unreadable.add(slot)
            self.object_to(f"{name}{reason}", reason.cause, old)
            return None
        if old is not None and kind is not reads.Global:
            self._reads_from[address][slot] = None
        self._places.append(self._here())
        return self.slots.setdefault(slot, len(self.slots))

    def _here(self) -> Place:
        self._place = self._place or actor.place_of(self._frame)
        return self._place

    def has_reached(self, value: object) -> bool:
        return id(value) in self.found.numbers

    def at_address(self, address: int) -> Any:
        return self.found.objects[self.found.numbers[address]]

    def label(self, old: object) -> str:
        return naming.label_of(self.found, self.found.numbers[id(old)])

    def path(self, old: object) -> str:
        return naming.path_to(self.found, self.found.numbers[id(old)])

    def holder_of(self, old: object) -> str:
        """Empty unless it was found inside something that is guarded whole."""
        kind, subject, *_ = self.found.guards[self.found.found_by[self.found.numbers[id(old)]]]
        return naming.path_to(self.found, subject) if kind is reads.Contents else ""

    def label_of_guard(self, index: int) -> str:
        return naming.label(self.found, *self.found.guards[index][:3])

    def escape(self, *found: Any) -> None:
        for old in found:
            if id(old) not in self._escaped and old is not Absent:
                self._escaped.add(id(old))
                self.tasks.append(Escape(old))

    def has_escaped(self, old: object) -> bool:
        return id(old) in self._escaped

    def note_captured(self, old: object) -> None:
        """A closure holds it. If that outlives the call in a memo, we lose sight of it there."""
        self._captured.add(id(old))

    def note_ambient(self, found: list[Any]) -> None:
        """Any memo's entry can have reached these."""
        self._ambient.update(map(id, found))

    def note_trusted_holder(self) -> None:
        self.has_trusted_holder = True

    def note_dispatcher(self) -> None:
        self.has_dispatcher = True

    def ask(self, task: Task) -> None:
        self.tasks.append(task)

    def rely_on(self, module: object) -> None:
        self.relied_on.add(str(module))

    def object_to(
        self, text: str, cause: Cause, culprit: object = None, guard: int | None = None
    ) -> None:
        """`culprit` is the old object that it is about, and `guard` the index of such a guard."""
        place = self._here()
        if guard is None and culprit is not None and self.has_reached(culprit):
            guard = self.found.found_by[self.found.numbers[id(culprit)]]
        if guard is not None and guard < len(self._places):
            self.culprits.append(guard)
            place = place if place.line else self._places[guard]
        self.objections.setdefault(text, Objection(text, cause, place))
        if cause is Cause.LIMIT or len(self.objections) >= MAX_OBJECTIONS:
            raise Declined(text, cause)  # This stops the watch.

    def users_guards(self) -> list[int]:
        """The roots, and the small reads that the user's own lines made."""
        pairs = enumerate(zip(self.found.guards, self._places, strict=True))
        return [
            index
            for index, ((kind, *_), place) in pairs
            if kind is reads.RootValue
            or (place.line and not place.package and kind in _SMALL_READS)
        ]

    def table(self) -> Table:
        escaped = frozenset(self._escaped | self._captured)
        return Table(self.found, self.slots, self._reads_from, escaped, frozenset(self._ambient))
