"""Shortcuts in the store.

    <subject>.guards            which guards earlier traces of this subject needed: a few lists
    <subject+values>.shortcut   for one set of their values: the exact key, and what surrounds it

So any number of configurations or branches keep their shortcuts side by side. Both payloads belong
to one build of jaxcache, whose identity is a guard; the header's `schema` says how to read them.

They are used before the program that they lead to, so LRU evicts them first, and none outlives it.
"""

import dataclasses
import hashlib
from typing import Any, NamedTuple

import msgpack

from jaxcache._compile.key import entry_name
from jaxcache._declined import Declined
from jaxcache._faults import describe_error
from jaxcache._shortcut import guards
from jaxcache._shortcut.fingerprint import Fingerprinter
from jaxcache._shortcut.guards import Guard, Reader
from jaxcache._shortcut.subject import Subject
from jaxcache._store.store import Store

SCHEMA = 1
_MAX_GUARD_LISTS = 8


class GuardList(NamedTuple):
    guards: tuple[Guard, ...]
    values: tuple[str, ...]
    """As last recorded, to say what has changed since."""
    hints: dict[str, str]


@dataclasses.dataclass
class Found:
    name: str
    header: dict[str, Any]
    payload: bytes
    fingerprinter: Fingerprinter


def _pack(value: object) -> bytes:
    return msgpack.packb(value, unicode_errors="surrogatepass")


def _guard_lists(store: Store, subject: Subject) -> list[GuardList]:
    entry, _ = store.get(f"{subject.digest}.guards")
    if entry is None or entry.header.get("schema") != SCHEMA:
        return []
    lists = msgpack.unpackb(entry.payload(), use_list=False, unicode_errors="surrogatepass")
    return [GuardList(*fields) for fields in lists]


def _shortcut_name(subject: Subject, guard_list: GuardList) -> str:
    facts = _pack([SCHEMA, subject.digest, guard_list.guards, guard_list.values])
    return f"{hashlib.sha256(facts).hexdigest()}.shortcut"


def find(store: Store, subject: Subject) -> Found | str:
    """A shortcut that holds now, or why there is none ("" if the subject is new)."""
    reasons = []
    for recorded in _guard_lists(store, subject):
        reader = Reader(subject.fingerprinter.fork())
        reader.hints = dict(recorded.hints)
        changed, values = "", []
        try:
            for guard, old in zip(recorded.guards, recorded.values, strict=True):
                # Past a change the trace may take another path, so import nothing in its name.
                if changed and guard[0] == "import":
                    raise Declined(changed)
                values.append(reader.read(guard, old))
                if values[-1] != old and not changed:
                    changed = guards.describe_change(guard, old, values[-1])
        except Declined as reason:
            reasons.append(changed or str(reason))
            continue
        except Exception as error:
            reasons.append(changed or f"a guard could not be read ({describe_error(error)})")
            continue
        name = _shortcut_name(subject, recorded._replace(values=tuple(values)))
        entry, problem = store.get(name)
        if entry is not None:
            return Found(name, entry.header, entry.payload(), reader.fingerprinter)
        reasons.append(problem or changed or "its shortcut was evicted")
    return reasons[0] if reasons else ""


def save(
    store: Store, subject: Subject, recorded: GuardList, header: dict[str, Any], payload: bytes
) -> None:
    # A list with an import is only read in full under its own values, so each such list is kept.
    size = 2 if any(guard[0] == "import" for guard in recorded.guards) else 1
    others = [old for old in _guard_lists(store, subject) if old[:size] != recorded[:size]]
    lists = _pack([recorded, *others][:_MAX_GUARD_LISTS])
    header = {"schema": SCHEMA, "function": subject.name, **header}
    program = entry_name(header["key"])
    store.touch(program)  # Or making room for the shortcut might evict what it leads to.
    if store.put(f"{subject.digest}.guards", header, lists):
        store.put(_shortcut_name(subject, recorded), header, payload)
    store.touch(program)
