"""A full check of a cache directory."""

from collections.abc import Iterator
from typing import NamedTuple

from jaxcache._base.signals import suppress, unless_signalled
from jaxcache._store import entry, inventory, ledger
from jaxcache._store.directory import OVERHEAD, Directory


class Problem(NamedTuple):
    file: str
    problem: str
    is_repaired: bool


def audit(directory: Directory, secret: str, repair: bool) -> Iterator[Problem]:
    try:
        directory.layout.inspect()
    except FileNotFoundError:
        return
    whole = []
    for item in inventory.items_in(directory, secret):
        name = item.file.name
        try:
            if item.kind != "xla" and (data := directory.read(name)) is not None:
                entry.decode(name, data, secret).payload()
            whole.append(item)
        except entry.DamagedEntry as damage:
            yield _removing(directory, name, f"damaged: {damage}", repair)
        except unless_signalled(entry.UntrustedEntry, OSError) as reason:
            # It may be whole, and another's. With a mistyped secret this would be every entry.
            yield Problem(name, f"not loadable: {reason}", False)
    for item in set(whole) - set(inventory.alive(whole)):
        yield _removing(directory, item.file.name, "the program that it leads to is gone", repair)
    with suppress(OSError):  # Telling the dead from the living needs write access.
        for file in directory.litter():
            path = file.path
            if repair:
                file.remove()
            yield Problem(path, "left behind by a dead process", repair)
    used = OVERHEAD + sum(f.size for f in directory.files() if inventory.kind_of(f) != "xla")
    total = ledger.peek(directory.layout.ledger)
    if used > OVERHEAD and (total is None or total.used < used):
        yield Problem(directory.layout.ledger, "it counts too few bytes", repair)
    if used > directory.max_size > 0:
        yield Problem(directory.layout.root, "it is larger than its bound", repair)
    if repair:
        directory.recount()


def _removing(directory: Directory, name: str, problem: str, repair: bool) -> Problem:
    if repair:
        directory.remove(name)
    return Problem(name, problem, repair)
