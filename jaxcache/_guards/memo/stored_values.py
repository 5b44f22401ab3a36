"""What is in a `functools.cache` or a `cached_property`, and which of it was watched."""

import collections
import gc
import weakref
from typing import Any, NamedTuple

from jaxcache._base.errors import Declined
from jaxcache._guards import objects
from jaxcache._guards.digest import whole
from jaxcache._guards.digest.describer import Describer
from jaxcache._guards.memo import variants
from jaxcache._guards.memo.entry import Entry
from jaxcache._guards.observe.memo_hooks import cache_info

_ENTRIES_KEPT = 20_000
_watched: dict[tuple[int, str | None, bytes], tuple[Entry, "weakref.ref[Any]"]] = {}


class Stored(NamedTuple):
    key: tuple[Any, ...]
    value: Any

    def digest(self, describer: Describer, held: list[Any], with_memos: bool = True) -> bytes:
        """Empty if it cannot be described."""
        try:
            return whole.digest(tuple(self), describer, held, with_memos)
        except Declined:
            return b""


def variant_of(key: tuple[Any, ...]) -> variants.Variant:
    return variants.of(key, lambda _: None)


def by_loose_key(memo: Any, name: str | None) -> dict[bytes, list[Stored]]:
    """Those of a memoized function, or with a name those of that property of an instance."""
    if name is None:
        pairs = [(key if type(key) is tuple else (key,), value) for key, value in _results(memo)]
    else:
        pairs = [((), own[name])] if name in (own := objects.own_dict(memo)) else []
    found = collections.defaultdict(list)
    for key, value in pairs:
        found[variant_of(key).loose].append(Stored(key, value))
    return found


def _results(function: Any) -> list[tuple[Any, Any]]:
    """Only the collector can see into the cache."""
    usage = cache_info(function)
    referents = gc.get_referents(function) if usage.currsize else []
    if usage.currsize and usage.maxsize is None:
        own = objects.own_dict(function)
        return list(
            next(each for each in referents if type(each) is dict and each is not own).items()
        )
    return [(referents[1 + 3 * link], referents[2 + 3 * link]) for link in range(usage.currsize)]


def watched_entry(memo: Any, name: str | None, digest: bytes) -> Entry | None:
    """By digest, so that a value which the program has changed since counts as unwatched."""
    entry, reference = _watched.get((id(memo), name, digest), (None, None))
    return entry if reference and reference() is memo and entry and entry.origin else None


def remember(memo: Any, name: str | None, digest: bytes, entry: Entry) -> None:
    if digest and type(memo).__weakrefoffset__:
        place = (id(memo), name, digest)
        _watched[place] = entry, weakref.ref(memo, lambda _: _watched.pop(place, None))
        if len(_watched) > _ENTRIES_KEPT:
            _watched.pop(next(iter(_watched)), None)
