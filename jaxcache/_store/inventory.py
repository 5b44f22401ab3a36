"""What a directory or a remote holds, and which of it a clean-up should take."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any

from jaxcache._base.signals import unless_signalled
from jaxcache._store import entry, eviction
from jaxcache._store.directory import OVERHEAD, Directory
from jaxcache._store.eviction import StoredFile
from jaxcache._store.remote import Remote

Place = Directory | Remote


@dataclasses.dataclass(frozen=True)
class Item:
    file: StoredFile
    header: dict[str, Any] = dataclasses.field(compare=False)
    """Empty if it cannot be trusted, and for XLA's files."""

    @property
    def kind(self) -> str:
        return kind_of(self.file)


def kind_of(file: StoredFile) -> str:
    return file.name.partition(".")[2] if entry.NAME.fullmatch(file.name) else "xla"


def files_in(place: Place) -> list[StoredFile]:
    if isinstance(place, Directory):
        try:
            place.layout.inspect()
        except FileNotFoundError:
            return []
    return place.files()


def items_in(place: Place, secret: str) -> list[Item]:
    read = functools.partial(_item, place, secret)
    if isinstance(place, Directory):
        return list(map(read, files_in(place)))
    with futures.ThreadPoolExecutor(8) as pool:
        return list(pool.map(read, files_in(place)))


def _item(place: Place, secret: str, file: StoredFile) -> Item:
    try:
        data = kind_of(file) != "xla" and place.read(file.name, with_payload=False)
        header = entry.decode_header(file.name, data, secret) if data else {}
    except unless_signalled(OSError, entry.DamagedEntry, entry.UntrustedEntry):
        header = {}
    header.pop("text", None)
    return Item(file, header)


def to_prune(items: list[Item], is_unwanted: Callable[[Item], bool], max_size: float) -> list[Item]:
    """The unwanted, then the least recently used down to `max_size`, and what those leave dead."""
    kept = [item for item in items if item.file.name.endswith(entry.NOTES) or not is_unwanted(item)]
    # A hit does not touch the notes on its function, so they stay while it has a program.
    functions = {item.header.get("function") for item in kept if item.kind == "program"}
    kept = [
        item
        for item in alive(kept)
        if item.kind == "journal"
        or item.header.get("function") in functions
        or not is_unwanted(item)
    ]
    excess = OVERHEAD + sum(item.file.size for item in kept) - max_size
    evicted = set()
    for file in eviction.in_eviction_order([i.file for i in kept], max_size, time.time_ns()):
        if excess > 0:
            excess -= file.size
            evicted.add(file)
    survivors = set(alive(item for item in kept if item.file not in evicted))
    return [item for item in items if item not in survivors]


def alive(items: Iterable[Item]) -> list[Item]:
    """Without the shortcuts, guards and jaxpr keys whose program is not among them."""
    items = list(items)
    names = {item.file.name for item in items}
    items = [
        item
        for item in items
        if item.kind not in ("shortcut", "lowering")
        or not item.header
        or f"{item.header.get('key')}.program" in names
    ]
    needed = {f"{item.header.get('subject')}.guards" for item in items if item.kind == "shortcut"}
    return [i for i in items if i.kind != "guards" or not i.header or i.file.name in needed]
