"""Shortcuts in the store.

    <subject>.guards            which guards earlier traces of this subject needed: a few lists
    <subject+values>.shortcut   for one set of their values: the exact key, and how to call it

So any number of configurations or branches keep their shortcuts side by side. A *decline* has the
same form, with objections in place of a program, and only the guards that led to them. Both
payloads belong to one build of jaxcache, whose identity is in the subject. The header's `schema`
names their form.

A shortcut's payload may hold values that the trace read. It is encrypted with a key that is made of
all those values, so that only a process which has them can read it.

They are used before the program that they lead to, so LRU evicts them first, and none outlives it.
"""

import functools
import marshal
import os
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from blake3 import blake3

from jaxcache._base.objections import Cause, Objection, Place
from jaxcache._compile.agreement import is_ours_to_upload
from jaxcache._compile.key import entry_name
from jaxcache._guards.digest.describer import Describer
from jaxcache._guards.digest.framework import Framework
from jaxcache._guards.memo.entry import Revocation
from jaxcache._guards.model import checker
from jaxcache._guards.model.checker import StoredGuards
from jaxcache._guards.model.read_set import ReadSet
from jaxcache._shortcut.subject import Subject
from jaxcache._store.store import Store

SCHEMA = 4
_MAX_GUARD_LISTS = 64
_DECLINE_SECONDS = 7 * 24 * 3600
"""A decline has only some of its call's guards, and so may miss the change that cures it."""


class GuardList(NamedTuple):
    stored: StoredGuards
    is_decline: bool

    @property
    def identity(self) -> tuple[object, ...]:
        """A list with an import is only read in full under its own values, so those count."""
        return self.stored.guards, self.stored.has_import and self.stored.marks, self.is_decline


class Shortcut(NamedTuple):
    name: str
    header: dict[str, Any]
    payload: bytes
    found: ReadSet
    """With the objects to which the payload refers."""
    guards: GuardList
    check_seconds: float


class Decline(NamedTuple):
    objections: tuple[Objection, ...]


def _guard_lists(store: Store, subject: Subject, remote: bool = True) -> Iterator[GuardList]:
    """Each place has lists of its own. A farther one is only asked when these run out."""
    seen = set()
    for entry, _ in store.lookups(f"{subject.digest}.guards", remote=remote, fill=False):
        if entry is not None and entry.header.get("schema") == SCHEMA:
            lists = (
                GuardList(StoredGuards(*row[0]), row[1]) for row in marshal.loads(entry.payload())
            )
            for guards in sorted(lists, key=lambda each: each.is_decline):
                if guards.identity not in seen:
                    seen.add(guards.identity)
                    yield guards


def _secret(subject: Subject, guards: GuardList, found: ReadSet) -> bytes:
    parts = (SCHEMA, subject.digest, found.digest(), guards.stored.guards, guards.is_decline)
    return blake3(marshal.dumps(parts, 2)).digest()


def _name(secret: bytes) -> str:
    return f"{blake3(secret).hexdigest()}.shortcut"


def _cipher(data: bytes, secret: bytes, nonce: str) -> bytes:
    """Its own inverse. The entry's checksum and signature see to tampering."""
    stream = blake3(nonce.encode(), key=secret).digest(len(data))
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def find(
    store: Store, subject: Subject, framework: Framework
) -> Shortcut | Decline | Objection | None:
    """What holds now, or else what has changed. None if the subject is new."""
    describer, misfits = Describer(framework), []
    for guards in _guard_lists(store, subject):
        start, modules = time.thread_time(), len(sys.modules)
        check, problem = checker.check(guards.stored, subject.roots, describer), ""
        seconds = (time.thread_time() - start) * (
            len(sys.modules) == modules
        )  # Imports are not ours.
        if check.misfit is None:
            entry, problem = store.get(
                name := _name(secret := _secret(subject, guards, check.found))
            )
            if entry and "objections" not in entry.header:
                if store.settings.remote and guards not in _guard_lists(
                    store, subject, remote=False
                ):
                    _put_guard_lists(store, subject, guards, remote=False)
                payload = _cipher(entry.payload(), secret, entry.header["nonce"])
                return Shortcut(name, entry.header, payload, check.found, guards, seconds)
            if entry and time.time() < entry.header["until"]:
                rows = entry.header["objections"]
                return Decline(tuple(Objection(text, Cause[c], Place(*p)) for text, c, p in rows))
        misfits.append(_Misfit(guards.is_decline, problem, check))
    return _what_changed(misfits) if misfits else None


class _Misfit(NamedTuple):
    is_decline: bool
    problem: str
    """With the entry, if the guards led to one."""
    check: checker.Check


def _what_changed(misfits: Sequence[_Misfit]) -> Objection:
    """Against the earlier trace that is most like this call."""
    best = min((each.is_decline, -each.check.progress) for each in misfits)
    tied = (each for each in misfits if (each.is_decline, -each.check.progress) == best)
    differences = ((*each.check.difference(), each.problem) for each in tied)
    _, change, problem = min(differences, key=lambda difference: difference[0])
    return Objection(problem) if problem else change or Objection("its shortcut was evicted")


def save(
    store: Store,
    subject: Subject,
    found: ReadSet,
    header: dict[str, Any],
    payload: bytes,
    revocation: Revocation | None,
) -> None:
    program, guards = entry_name(header["key"]), GuardList(StoredGuards.of(found), False)
    store.touch(program)  # Or making room for the shortcut might evict what it leads to.
    if is_ours_to_upload(store, header["key"]):
        store.share(program)
    if _put_guard_lists(store, subject, guards):
        secret, nonce = _secret(subject, guards, found), os.urandom(16).hex()
        header = _header(subject) | header | {"nonce": nonce}
        store.put(name := _name(secret), header, _cipher(payload, secret, nonce))
        if revocation:
            revocation.revoke = functools.partial(_revoke, store, name, header)
    store.touch(program)


def save_decline(
    store: Store,
    subject: Subject,
    culprits: ReadSet,
    objections: Sequence[Objection],
    in_place_of: GuardList | None = None,
    seconds: float = _DECLINE_SECONDS,
) -> None:
    """It stays on this machine: another may have what it takes to skip."""
    guards = GuardList(StoredGuards.of(culprits), True)
    if culprits.guards and _put_guard_lists(store, subject, guards, False, in_place_of):
        header = _header(subject) | _declined(objections, time.time() + seconds)
        store.put(_name(_secret(subject, guards, culprits)), header, b"", remote=False)


def _header(subject: Subject) -> dict[str, Any]:
    return {"schema": SCHEMA, "function": subject.name, "subject": subject.digest}


def _declined(objections: Sequence[Objection], until: float) -> dict[str, Any]:
    rows = [(text, cause.name, tuple(place)) for text, cause, place in objections]
    return {"objections": rows, "until": until}


def _revoke(store: Store, name: str, header: dict[str, Any], reason: str) -> None:
    """The shortcut would hold, but a later call in its process shows that it must not be used."""
    store.put(
        name, header | _declined([Objection(reason, Cause.STALE_MEMO)], sys.float_info.max), b""
    )


def _put_guard_lists(
    store: Store,
    subject: Subject,
    first: GuardList,
    remote: bool = True,
    dropped: GuardList | None = None,
) -> bool:
    known = list(_guard_lists(store, subject, remote))
    if replaced := next((old for old in known if old.identity == first.identity), None):
        first = first._replace(stored=first.stored.replacing(replaced.stored))
    lists = [first, *(old for old in known if old.identity != first.identity and old != dropped)]
    rows = [(tuple(each.stored), each.is_decline) for each in lists[:_MAX_GUARD_LISTS]]
    header = {"schema": SCHEMA, "function": subject.name}
    return store.put(f"{subject.digest}.guards", header, marshal.dumps(rows, 2), remote=remote)


def share(store: Store, subject: Subject, shortcut: str, key: str) -> None:
    """Give the remote all that this shortcut needs, if it lacks any."""
    for name in (entry_name(key), f"{subject.digest}.guards", shortcut):
        store.share(name)
