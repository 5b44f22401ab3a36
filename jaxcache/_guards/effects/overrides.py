"""What a call has changed for the moment and will put back, as a context manager does.

The guards hold the values from before. But a memo's entry that is made meanwhile keeps the others.
"""

import collections
import contextvars
import gc
import operator
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.effects import changes
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model.read import Read
from jaxcache._guards.model.read_set import ReadSet
from jaxcache._guards.policy import tiers

Overrides = dict[int, bytes | None]
"""By a guard's index: its fact for the moment. None if it finds other objects for the moment."""

_KINDS = {
    *(reads.Global, reads.ModuleName, reads.Cell, reads.Attribute, reads.Attributes),
    *(reads.Scopes, reads.Contents),
}
_CONTAINERS = (list, dict, set, collections.deque)


class Finder:
    """To read all guards again would double a trace's time. So it first compares, by identity,
    what is in the dicts, lists and cells that they read from."""

    def __init__(self, found: ReadSet) -> None:
        self._found = found
        self._seen = 0
        self._guards: dict[int, list[int]] = collections.defaultdict(list)
        """By the address of a holder."""
        self._held: dict[int, list[Any]] = {}
        self._holders: list[Any] = []
        self._always: list[int] = []
        self._moved: set[int] = set()
        """The guards that did not hold at the last look."""

    def now(self) -> Overrides:
        found, overrides = self._found, Overrides()
        suspects, self._moved = {*self._take_in_new_guards(), *self._always, *self._moved}, set()
        for holder, held in zip(self._holders, map(gc.get_referents, self._holders), strict=True):
            before = self._held[id(holder)]
            if len(held) != len(before) or not all(map(operator.is_, held, before)):
                self._held[id(holder)] = held
                suspects.update(self._guards[id(holder)])
        for index in suspects:
            value = changes.moved(found, index, found.context.describer)
            if value and not changes.is_filled_on_use(found, index):
                self._moved.add(index)
                is_plain = list(map(id, value[1])) == list(map(id, found.values[index][1]))
                overrides[index] = value[0] if is_plain else None
        return overrides

    def _take_in_new_guards(self) -> list[int]:
        found, fresh = self._found, []
        for index, (kind, subject, key, _) in enumerate(found.guards[self._seen :], self._seen):
            if kind not in _KINDS:
                continue
            if type(old := found.objects[subject]) is contextvars.ContextVar:
                self._always.append(index)
            holders = _holders(kind, old, key)
            fresh += [index] * bool(holders)
            for holder in holders:
                self._guards[id(holder)].append(index)
                if id(holder) not in self._held:
                    self._holders.append(holder)
                    self._held[id(holder)] = gc.get_referents(holder)
        self._seen = len(found.guards)
        return fresh


def _holders(kind: type[Read], old: Any, key: Any) -> list[Any]:
    """The objects whose referents change if the guard's value does."""
    cls = type(old)
    if kind is reads.Cell:
        return [old.__closure__[old.__code__.co_freevars.index(key)]]
    if kind is reads.Global or (kind is reads.Contents and issubclass(cls, _CONTAINERS)):
        return [old]
    if objects.is_class(old):
        return _dicts_of(objects.mro(old) if kind is reads.Attribute else [old])
    if kind is reads.Contents and cls is not SimpleNamespace:
        return []
    classes = objects.mro(cls) if kind is reads.Attribute else []
    return [old, objects.own_dict(old), *_dicts_of(classes)]  # The object itself, for its slots.


def _dicts_of(classes: Iterable[type]) -> list[Any]:
    watched = filter(tiers.is_watched_class, classes)
    return gc.get_referents(*map(type.__dict__["__dict__"].__get__, watched))
