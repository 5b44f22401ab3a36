"""Reads stored guards again, in a later process."""

import marshal
import sys
from collections.abc import Sequence
from typing import NamedTuple

from jaxcache._base.errors import Unguardable, objection_for
from jaxcache._base.objections import Objection
from jaxcache._base.signals import unless_signalled
from jaxcache._guards.digest.describer import Describer
from jaxcache._guards.model import naming
from jaxcache._guards.model.read import KINDS, Root
from jaxcache._guards.model.read_set import ReadSet

_RECORDINGS_KEPT = 4


class StoredGuards(NamedTuple):
    guards: bytes
    marks: bytes
    """Of the values as last recorded, to say what has changed since."""
    has_import: bool
    earlier_marks: tuple[bytes, ...] = ()
    """Of a few recordings before that one, the newest first."""

    @classmethod
    def of(cls, found: ReadSet) -> "StoredGuards":
        rows = [(kind.__name__, *rest) for kind, *rest in found.guards]
        has_import = any(guard.kind.imports for guard in found.guards)
        return cls(marshal.dumps(rows, 2), marshal.dumps(found.marks(), 2), has_import)

    def replacing(self, old: "StoredGuards") -> "StoredGuards":
        """These guards, with the marks of `old`, which is the same guards with other values."""
        marks = dict.fromkeys((self.marks, old.marks, *old.earlier_marks))
        return self._replace(earlier_marks=tuple(marks)[1:_RECORDINGS_KEPT])


class Check(NamedTuple):
    found: ReadSet
    """The guards that could be read, with their values now."""
    stored: StoredGuards
    progress: float
    """The share of the guards that could be read."""
    misfit: Objection | None
    """Why the objects no longer fit the guards. If they do, `found.digest()` decides."""

    def difference(self) -> tuple[int, Objection | None]:
        """From the nearest recording: how many values have changed, and the first of them."""
        recordings = (self.stored.marks, *self.stored.earlier_marks)
        changes = min((_changes(self.found, marks) for marks in recordings), key=len)
        return len(changes), _changed(self.found, changes[0]) if changes else self.misfit


def check(stored: StoredGuards, roots: Sequence[Root], describer: Describer) -> Check:
    found, rows = ReadSet(roots, describer, is_recording=False), marshal.loads(stored.guards)
    misfit = None
    for name, subject, key, shape in rows:
        kind = KINDS[name]
        # Past a change the trace may take another path, so import nothing in its name.
        if kind.imports and key not in sys.modules and (changes := _changes(found, stored.marks)):
            misfit = _changed(found, changes[0])
            break
        try:
            found.read(kind, subject, key)
        except unless_signalled(Exception) as error:
            misfit = objection_for(error, "a guard")
            if isinstance(error, Unguardable):
                misfit = misfit._replace(text=f"{naming.label(found, kind, subject, key)} {error}")
            break
        if found.guards[-1].shape != shape:
            misfit = _changed(found, len(found.guards) - 1)
            break
    return Check(found, stored, len(found.guards) / len(rows), misfit)


def _changes(found: ReadSet, marks: bytes) -> list[int]:
    pairs = enumerate(zip(found.marks(), marshal.loads(marks), strict=False))
    return [index for index, (new, old) in pairs if new != old]


def _changed(found: ReadSet, index: int) -> Objection:
    kind, subject, key, _ = found.guards[index]
    return Objection(f"{naming.label(found, kind, subject, key)} changed", kind.cause)
