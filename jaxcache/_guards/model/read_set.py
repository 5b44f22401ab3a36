"""The guards of one call, with their values and the objects that they found."""

import marshal
import operator
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

from blake3 import blake3

from jaxcache._base.errors import Unguardable
from jaxcache._base.objections import Cause
from jaxcache._guards.digest import tokens
from jaxcache._guards.digest.describer import Describer
from jaxcache._guards.model.object_reads import RootValue
from jaxcache._guards.model.read import NO_SUBJECT, Context, Guard, Read, Root

MAX_OBJECTS = 1_000_000
_new_tuple = tuple.__new__  # A named tuple's own constructor is written in Python.

Value = tuple[bytes, list[Any]]
"""A read's *fact*, which is its plain data, and the objects that it found."""


def fetch(kind: type[Read], subject: Any, key: Any, context: Context) -> Value:
    children: list[Any] = []
    found = context.describer.inline((kind.fetch(subject, key, context),), children)
    return marshal.dumps(found, 2), children


def is_same(first: Value, second: Value) -> bool:
    return first[0] == second[0] and all(map(operator.is_, first[1], second[1]))


class ReadSet:
    """Recording and checking both fill one of these, so they cannot disagree."""

    def __init__(self, roots: Sequence[Root], describer: Describer, is_recording: bool) -> None:
        self.guards: list[Guard] = []
        self.values: list[Value] = []
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        """By an object's address, its place in `objects`."""
        self.found_by: list[int] = []
        """For each object, the first guard that found it."""
        self.context = Context(
            roots, describer, is_recording, self.objects, self.numbers, {}, {}, {}
        )

    def subject(self, number: int) -> Any:
        return None if number == NO_SUBJECT else self.objects[number]

    def read(self, kind: type[Read], subject: int, key: Any) -> list[Any]:
        """Add a guard, and return the objects that it finds."""
        owner = None if subject == NO_SUBJECT else self.objects[subject]
        value = fetch(kind, owner, key, self.context)
        self._add(kind, subject, key, value)
        return value[1]

    def _add(self, kind: type[Read], subject: int, key: Any, value: Value) -> None:
        shape: list[int | str] = []
        reached, numbers, index = self.objects, self.numbers, len(self.guards)
        if len(reached) + len(value[1]) > MAX_OBJECTS:
            raise Unguardable(f"is past the limit of {MAX_OBJECTS:,} objects", Cause.LIMIT)
        for child in value[1]:
            if (number := numbers.get(id(child))) is None:
                numbers[id(child)] = len(reached)
                reached.append(child)
                self.found_by.append(index)
                shape.append(tokens.token(child))
            else:
                shape.append(number)
        self.guards.append(_new_tuple(Guard, (kind, subject, key, tuple(shape))))
        self.values.append(value)

    def subset(self, indices: Iterable[int]) -> "ReadSet":
        """These guards with the values that they had, and those that lead to their subjects."""
        needed = set()
        for index in indices:
            while index not in needed:
                needed.add(index)
                if (subject := self.guards[index].subject) != NO_SUBJECT:
                    index = self.found_by[subject]
        part = ReadSet(self.context.roots, self.context.describer, True)
        for index in sorted(needed):
            kind, subject, key, _ = self.guards[index]
            number = subject if subject == NO_SUBJECT else part.numbers[id(self.objects[subject])]
            part._add(kind, number, key, self.values[index])
        return part

    def roots(self) -> "ReadSet":
        """Just the guards on what the call starts from."""
        return self.subset(i for i, guard in enumerate(self.guards) if guard.kind is RootValue)

    def digest(self) -> bytes:
        """Of all values. Some may be secrets, so only a digest of this digest is stored."""
        return blake3(marshal.dumps([fact for fact, _ in self.values], 2)).digest()

    def marks(self) -> list[int]:
        """16 bits of each value, to say later which one changed."""
        return [zlib.crc32(fact) & 0xFFFF for fact, _ in self.values]
