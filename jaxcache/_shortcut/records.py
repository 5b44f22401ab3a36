"""Shortcuts in the store.

    <subject>.guards            which guards earlier traces of this subject needed: a few lists
    <subject+values>.shortcut   for one set of their values: the exact key, and how to call it

So any number of configurations or branches keep their shortcuts side by side. Both payloads belong
to one build of jaxcache, whose identity is in the subject; the header's `schema` names their form.

They are used before the program that they lead to, so LRU evicts them first, and none outlives it.
"""

import functools
import hashlib
import marshal
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxcache._base.errors import Declined
from jaxcache._compile.agreement import is_ours_to_upload
from jaxcache._compile.key import entry_name
from jaxcache._guards import reader as guard_reader
from jaxcache._guards.contents import Describer, Dialect
from jaxcache._guards.reader import Reader
from jaxcache._shortcut.subject import Subject
from jaxcache._store.store import Store

SCHEMA = 3
_MAX_GUARD_LISTS = 16


class Revoked(Declined):
    """The shortcut would hold, but a later call in its process showed that it must not be used."""


class GuardList(NamedTuple):
    guards: bytes
    """Marshalled, since most lists of a subject are never read."""
    marks: bytes
    """Of the values as last recorded, to say what has changed since."""
    has_import: bool

    @classmethod
    def of(cls, reader: Reader) -> "GuardList":
        guards = marshal.dumps(list(map(tuple, reader.guards)), 2)
        has_import = any(guard.kind == "import" for guard in reader.guards)
        return cls(guards, marshal.dumps(reader.marks(), 2), has_import)

    @property
    def identity(self) -> tuple[object, ...]:
        """A list with an import is only read in full under its own values, so those count."""
        return self.guards, self.has_import and self.marks


class Shortcut(NamedTuple):
    name: str
    header: dict[str, Any]
    payload: bytes
    reader: Reader
    """With the objects that the guards found, to which the payload refers."""


def _guard_lists(store: Store, subject: Subject, remote: bool = True) -> Iterator[GuardList]:
    """Each place has lists of its own. A farther one is only asked when these run out."""
    seen = []
    for entry, _ in store.lookups(f"{subject.digest}.guards", remote=remote, fill=False):
        if entry is not None and entry.header.get("schema") == SCHEMA:
            for fields in marshal.loads(entry.payload()):
                if (recorded := GuardList(*fields)).identity not in seen:
                    seen.append(recorded.identity)
                    yield recorded


def _shortcut_name(subject: Subject, recorded: GuardList, reader: Reader) -> str:
    digest = hashlib.sha256(f"{SCHEMA} {subject.digest} {reader.digest()}".encode())
    digest.update(recorded.guards)
    return f"{digest.hexdigest()}.shortcut"


def find(store: Store, subject: Subject, dialect: Dialect) -> Shortcut | str:
    """A shortcut that holds now, or why there is none ("" if the subject is new)."""
    describer, misfits = Describer(dialect), []
    for recorded in _guard_lists(store, subject):
        guards, marks = marshal.loads(recorded.guards), marshal.loads(recorded.marks)
        reader, fits, difference = guard_reader.check(guards, marks, subject.roots, describer)
        problem = ""
        if fits:
            entry, problem = store.get(name := _shortcut_name(subject, recorded, reader))
            if entry and "revoked" in entry.header:
                raise Revoked(entry.header["revoked"])
            if entry:
                is_local = not store.settings.remote or recorded in _guard_lists(
                    store, subject, remote=False
                )
                if not is_local:
                    _add_guard_list(store, subject, recorded, remote=False)
                return Shortcut(name, entry.header, entry.payload(), reader)
        misfits.append((len(reader.guards) / len(guards), problem, difference))
    if not misfits:
        return ""
    _, problem, difference = max(misfits, key=lambda misfit: misfit[0])
    return problem or difference() or "its shortcut was evicted"


def save(
    store: Store, subject: Subject, reader: Reader, header: dict[str, Any], payload: bytes
) -> None:
    program, recorded = entry_name(header["key"]), GuardList.of(reader)
    store.touch(program)  # Or making room for the shortcut might evict what it leads to.
    if is_ours_to_upload(store, header["key"]):
        store.share(program)
    if _add_guard_list(store, subject, recorded):
        header = {"schema": SCHEMA, "function": subject.name, "subject": subject.digest, **header}
        store.put(name := _shortcut_name(subject, recorded, reader), header, payload)
        if reader.source:
            reader.source.revoke = functools.partial(_revoke, store, name, header)
    store.touch(program)


def _revoke(store: Store, name: str, header: dict[str, Any], reason: str) -> None:
    store.put(name, header | {"revoked": reason}, b"")


def _add_guard_list(
    store: Store, subject: Subject, recorded: GuardList, remote: bool = True
) -> bool:
    known = _guard_lists(store, subject, remote)
    lists = [recorded, *(old for old in known if old.identity != recorded.identity)]
    header = {"schema": SCHEMA, "function": subject.name}
    payload = marshal.dumps(list(map(tuple, lists[:_MAX_GUARD_LISTS])), 2)
    return store.put(f"{subject.digest}.guards", header, payload, remote=remote)


def share(store: Store, subject: Subject, shortcut: str, key: str) -> None:
    """Give the remote all that this shortcut needs, if it lacks any."""
    for name in (entry_name(key), f"{subject.digest}.guards", shortcut):
        store.share(name)
