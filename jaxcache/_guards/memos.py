"""A memo is state: a hit hides what computing the entry read.

An entry that is there counts by value. One that is absent will be computed, so what computing it
reads must be among the guards: this recording saw that, or an earlier one did and is inherited.
"""

import dataclasses
import functools
import gc
import hashlib
import marshal
import os
import weakref
from collections.abc import Callable, Container, Iterable
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcache._base.errors import Declined
from jaxcache._guards import contents, objects, tiers
from jaxcache._guards.contents import Describer
from jaxcache._guards.manners import Manner
from jaxcache._guards.objects import Absent

if TYPE_CHECKING:
    from jaxcache._guards.reader import Reader

_MAX_OBJECTS, _SOURCES_KEPT = 200_000, 20_000
_DIGEST_SIZE = 16
_PARTS = ("item", "contains", "length", "truth", "attribute", "code")
ANY_KEY = b""
"""Among the keys that a trace may use: we do not know them all."""
TRACES = "<traces>"
"""In place of an attribute's name: JAX's traces of the function or class."""


@dataclasses.dataclass(eq=False)
class Source:
    """What a recording saw, in terms that do not depend on its roots. It holds no user's data."""

    is_sound: bool = False
    """Whether it ended, and could have had a shortcut."""
    lines: dict[int, tuple[CodeType, set[int]]] = dataclasses.field(default_factory=dict)
    attributes: dict[int, dict[tuple[str, Any], Any]] = dataclasses.field(default_factory=dict)
    """By the address of a class: the names read from its instances, with what loaded them."""
    keys: dict[int, set[Any] | None] = dataclasses.field(default_factory=dict)
    """By the address of a container: the keys that came from variables, or None if it escaped."""
    outside: dict[tuple[str, Any], None] = dataclasses.field(default_factory=dict)
    found: dict[tuple[Any, ...], None] = dataclasses.field(default_factory=dict)
    """The old objects that it got by a name that no line shows. See `Heritage.found`."""
    slots: dict[Any, Any] = dataclasses.field(default_factory=dict)
    overrides: dict[int, dict[Any, Any]] = dataclasses.field(default_factory=dict)
    """By the address of a memoized function's code: those in force while it ran."""
    numerics: dict[int, set[object]] = dataclasses.field(default_factory=dict)
    """The same for JAX's options. Its own traces are keyed by them, but a user's memo is not."""
    entries: dict[tuple[int, Any], tuple[set[bytes], set[bytes]]] = dataclasses.field(
        default_factory=dict
    )
    """By memo: the digests of its entries, and of those among them that no recording computed."""
    revoke: Callable[[str], None] | None = None
    """Takes back its shortcut, for the given reason."""
    lives: dict[int, Callable[[], object]] = dataclasses.field(default_factory=dict)
    """An address in `slots` may since have gone to another object."""

    def is_alive(self, address: int) -> bool:
        return self.lives.get(address, object)() is not None

    def found_just(self, slot: Any, fact: bytes | None, addresses: tuple[int, ...]) -> bool:
        """A function that is defined anew may well get the address of the one before."""
        return (fact, addresses) == self.slots[slot][:2] and all(map(self.is_alive, addresses))


@dataclasses.dataclass(eq=False)
class Entry:
    key: bytes
    """The same for keys that the memo takes for equal. It may be the same for others too."""
    held: Callable[[], object]
    """Gives its key and value."""
    source: Source | None = None
    is_exposed: bool = True
    """Whether code that nobody watched may have used it, and so may compute it in the next run."""
    users: list[Source] = dataclasses.field(default_factory=list)
    """Later recordings that may have run code inside it."""
    statics: bytes = b""
    """More of its key."""
    overrides: dict[Any, Any] = dataclasses.field(default_factory=dict)
    """Those in force while it was made."""
    manner: Manner = Manner()  # noqa: RUF009

    @property
    def is_known(self) -> bool:
        return self.source is not None and self.source.is_sound


class Sources:
    """Which recording in this process computed an entry of a memo, by the entry's digest."""

    def __init__(self) -> None:
        self._table: dict[tuple[int, bytes], tuple[Source, Callable[[], object] | None]] = {}

    def find(self, memo: object, digest: bytes) -> Source | None:
        source, reference = self._table.get((id(memo), digest), (None, None))
        return source if reference is None or reference() is memo else None

    def add(self, memo: object, digest: bytes, source: Source) -> None:
        reference = weakref.ref(memo) if type(memo).__weakrefoffset__ else None
        self._table[id(memo), digest] = (source, reference)
        if len(self._table) > _SOURCES_KEPT:
            self._table.pop(next(iter(self._table)), None)


def entries(memo: Any, name: str | None, describer: Describer) -> list[Entry]:
    """Those of a `functools.cache`, of a declared dict, or of the attribute `name`."""
    if name == TRACES:
        return describer.dialect.traces(memo)
    if name is not None:
        value = objects.attributes(memo).get(name, Absent)
        # A library marks an empty slot with None. To a `cached_property` it is a result.
        is_empty = value is None and contents.declared_kind(type(memo), name) is not None
        pairs: Iterable[tuple[Any, Any]] = [] if value is Absent or is_empty else [(name, value)]
    elif type(memo) is functools._lru_cache_wrapper:
        pairs = _cached_results(memo)
    else:
        pairs = list(memo.items())
    return [Entry(coarse(pair[0]), functools.partial(tuple, pair)) for pair in pairs]


def _cached_results(wrapper: Any) -> list[tuple[Any, Any]]:
    """Only the collector can see into the cache."""
    size = wrapper.cache_info().currsize
    referents = gc.get_referents(wrapper) if size else []
    if size and wrapper.cache_info().maxsize is None:
        own = objects.own_dict(wrapper)
        return list(next(r for r in referents if type(r) is dict and r is not own).items())
    return [(referents[1 + 3 * link], referents[2 + 3 * link]) for link in range(size)]


def coarse(key: Any) -> bytes:
    cls = type(key)
    if issubclass(cls, tuple):
        return hashlib.sha256(b"".join(map(coarse, tuple.__iter__(key)))).digest()[:8]
    if issubclass(cls, str):  # A `StrEnum` finds the entry of its string.
        return hashlib.sha256(str.encode(key, errors="replace")).digest()[:8]
    if cls is bytes:
        return hashlib.sha256(key).digest()[:8]
    for base in (int, float, np.integer, np.floating, np.bool_):
        if issubclass(cls, base):
            number = key.item() if issubclass(base, np.generic) else base.__getnewargs__(key)[0]  # type: ignore[union-attr]
            return str(hash(number) if number == number else "nan").encode()
    is_named = cls is FunctionType or objects.is_class(key)
    return contents.sort_key(key) if is_named else b"?"


def whole_digest(
    value: object, describer: Describer, kept: list[Any] | None = None, with_cached: bool = False
) -> bytes:
    """Of all that the value holds, which is added to `kept`. What has a name counts by that."""
    output, numbers, pending = hashlib.sha256(), dict[int, int](), list[object]([(value,)])
    kept = [] if kept is None else kept
    while pending:
        children: list[Any] = []
        output.update(marshal.dumps(describer.inline(pending.pop(), children), 2))
        for child in children:
            if id(child) in numbers:
                output.update(b"@%d" % numbers[id(child)])
                continue
            numbers[id(child)] = len(numbers)
            kept.append(child)
            if len(numbers) > _MAX_OBJECTS:
                raise Declined(f"is past the limit of {_MAX_OBJECTS:,} objects")
            output.update(contents.token(child).encode(errors="replace"))
            if not objects.is_class(child) or _is_local_class(child):
                pending.append((describer.of(child), rest(child)))
            if with_cached and (cached := _cached_in(child)):
                pending.append(cached)
    return output.digest()[:_DIGEST_SIZE]


def _cached_in(value: object) -> tuple[Any, ...]:
    names = contents.cached_properties(type(value)) if _is_instance(value) else ()
    found = objects.attributes(value) if names else {}
    return tuple((name, found[name]) for name in names if name in found)


def _is_local_class(cls: type) -> bool:
    return "<locals>" in objects.class_name(cls)[1] and tiers.is_watched_class(cls)


def rest(value: Any) -> object:
    """What a recording would only read when it is used."""
    if type(value) is FunctionType:
        return tiers.is_watched_function(value) and (value.__code__, contents.closure(value))
    return _is_instance(value) and contents.attributes(value)


def _is_instance(value: object) -> bool:
    is_definition = objects.is_module(value) or objects.is_class(value)
    return not is_definition and tiers.is_hookable(type(value))


def digests_of(entry: Entry, describer: Describer, kept: list[Any]) -> tuple[bytes, bytes]:
    """Without the cached properties in it, and with them: the program may have assigned one."""
    start, bare = len(kept), digest_of(entry, describer, kept)
    has_cached = any(map(_cached_in, kept[start:]))
    return bare, digest_of(entry, describer, kept, with_cached=True) if has_cached else bare


def digest_of(
    entry: Entry, describer: Describer, kept: list[Any] | None = None, with_cached: bool = False
) -> bytes:
    """For one that has no value, its address: it then matches nothing in another process."""
    held = entry.held()
    try:
        return whole_digest((entry.statics, held), describer, kept, with_cached)
    except Declined as reason:
        addresses = list(map(id, held if type(held) is tuple else [held]))
        return f"{os.getpid()} {addresses} {entry.key.hex()}: {reason}".encode()


def has_value(digest: bytes) -> bool:
    return len(digest) == _DIGEST_SIZE


def read(reader: "Reader", memo: Any, key: tuple[Any, ...]) -> object:
    """The entries that the trace used and nobody watched, if all that it may use are as expected.

    The key holds the attribute's name, the digests allowed under each of the memo's keys (None
    for any), and those required.
    """
    name, allowed, required = key
    allowed, found = dict(allowed), {}
    for entry in entries(memo, name, reader.describer):
        if ANY_KEY in allowed:
            allowed.setdefault(entry.key, ())
        if entry.key not in allowed or (entry.source and entry.source is reader.source):
            continue
        source = entry.source
        if name != TRACES:
            digest, full = digests_of(entry, reader.describer, [])
            if digest in required or full in (allowed[entry.key] or ()):
                found[digest] = entry.held()
                continue
            source = source or reader.dialect.sources.find(memo, full)
        if reader.source:  # A recording knows which entries it used, and has inherited for those.
            continue
        # Under a plain key, this is the entry that the recording saw, but with another value.
        is_other = name != TRACES and allowed[entry.key] and _is_plain(entry.held()[0])  # type: ignore[index]
        if (
            not is_other
            and source
            and source.is_sound
            and (name == TRACES or _has_our_numerics(source, reader))
        ):
            reader.sources += (source, *entry.users)
        elif allowed[entry.key] is not None:
            raise Declined("is not as it was")
    if not found.keys() >= set(required):
        raise Declined("is not as it was")
    return tuple(map(found.get, required))


def _is_plain(key: Any) -> bool:
    """Whether only keys that equal it have its `coarse`."""
    cls = type(key)
    if issubclass(cls, tuple):
        return all(map(_is_plain, tuple.__iter__(key)))
    return any(cls is each for each in (str, bytes, int, bool, float))


def making_of(entry: Entry) -> tuple[bytes, bytes]:
    """Which look-ups may find this trace, and how it was made, in terms for any process."""
    overrides = sorted(
        repr((kind, key, fact)) for (kind, _, key), (fact, _) in entry.overrides.items()
    )
    how = hashlib.sha256(b"".join(entry.manner) + ascii(overrides).encode())
    return entry.key + entry.manner.loose, how.digest()[:8]


def read_makings(
    reader: "Reader", anchor: Any, recorded: tuple[tuple[bytes, bytes], ...]
) -> object:
    """A trace that a recording made counts by what that read, unless it was made in another way."""
    places = dict(recorded)
    for entry in entries(anchor, TRACES, reader.describer):
        if entry.is_known and (making := making_of(entry))[0] in places and making not in recorded:
            raise Declined("is not as it was")
    return ()


def _has_our_numerics(source: Source, reader: "Reader") -> bool:
    return all(each == {reader.dialect.numerics()} for each in source.numerics.values())


def conflict(reader: "Reader", sources: Iterable[Source], overridden: Container[Any] = ()) -> str:
    """Entries that a recording made are as good as new while what it read is unchanged.

    This names something that has changed, if anything has.
    """
    for source in dict.fromkeys(sources):
        slots = reader.slots()
        for slot in slots.keys() & source.slots.keys():
            is_changed = slot in overridden or not source.found_just(slot, *slots[slot][:2])
            if is_changed and source.is_alive(slot[1]):
                return reader.label(reader.guards[slots[slot][2]])
        for slot in _at_another_grain(slots, source):
            kind, address, key = slot
            node = reader.numbers[address]
            if not source.is_alive(address) or type(reader.nodes[node]) is np.ndarray:
                continue
            fact, children = reader.peek(kind, node, key, reader.describer)
            if slot in overridden or not source.found_just(slot, fact, tuple(map(id, children))):
                return reader.label_of(node)
    return ""


def _at_another_grain(slots: dict[Any, Any], source: Source) -> list[Any]:
    """The source's reads of an object that one of the two read whole, and the other in part."""
    in_part = {slot[1] for slot in slots.keys() - source.slots.keys() if slot[0] in _PARTS}
    return [
        (kind, address, key)
        for kind, address, key in source.slots.keys() - slots.keys()
        if (kind == "contents" and address in in_part)
        or (kind in _PARTS and ("contents", address, None) in slots)
    ]
