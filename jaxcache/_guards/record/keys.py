"""The old objects in the key of a memo's entry. Whatever the entry reads, it reaches from these."""

import gc
import weakref
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.digest import tokens
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.policy import tiers
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.progress import Progress

_MAX_PARTS = 50_000


def old_objects_in(key: Iterable[Any], ledger: Ledger, progress: Progress) -> frozenset[int]:
    """Their addresses. A closure that the call has made stands for the function that made it."""
    found, pending, seen = set(), list(key), set[int]()
    for value in pending:
        if id(value) in seen or objects.is_atom(cls := type(value)):
            continue
        seen.add(id(value))
        if len(seen) > _MAX_PARTS:
            return frozenset(ledger.found.numbers)
        if ledger.has_reached(value):
            found.add(id(value))
        elif cls is FunctionType:
            if not tokens.published_name(value):
                found.update(id(owner.function) for owner in progress.owners(value.__code__))
                pending += (
                    value.__closure__,
                    value.__defaults__,
                    value.__kwdefaults__,
                    vars(value),
                )
        elif objects.is_class(value):
            if tiers.is_watched_class(value):
                pending += (cls, *objects.mro(value), *objects.members(value).values())
        elif issubclass(cls, weakref.ref):
            pending.append(value())
        elif not objects.is_module(value):
            parts = ledger.framework.parts_of_key(value)
            pending += gc.get_referents(value) if parts is None else parts
    return frozenset(found)


def guard_whole(addresses: Iterable[int], ledger: Ledger) -> None:
    """For objects that found an entry by being equal to those that it was made from.

    Were it made now, it would read from these, and we have not seen what.
    """
    numbers = ledger.found.numbers
    pending = [
        ledger.at_address(at) for at in sorted(numbers.keys() & addresses, key=numbers.__getitem__)
    ]
    seen = set(map(id, pending))
    for old in pending:
        cls = type(old)
        if tiers.is_hookable(cls) and not (
            objects.hashes_by_identity(cls) or objects.is_class(old)
        ):
            children = ledger.read(reads.Contents, old) + ledger.read(reads.Attributes, old)
            ledger.escape(old, *children)
            pending += (new := [each for each in children if id(each) not in seen])
            seen.update(map(id, new))
