"""What a jaxpr lowered to, in the store: `<jaxpr key>.lowering`, an entry with no payload.

Its header has `format` 1, the `function`, the exact `key` under which its program was last stored,
and the fields of `Record`. It names a module rather than an executable: the rest of the exact key
is made afresh from this process's devices and compile options.

A program with opaque equations has two entries. The one under the digest of its jaxpr has no
record, and says that to probe those equations pays. The record's name also has the probe's digest.
"""

import hashlib
from typing import Any, NamedTuple

from jaxcache._adapter.stablehlo import Identity
from jaxcache._compile.agreement import is_ours_to_upload
from jaxcache._compile.key import entry_name
from jaxcache._store.store import Store

FORMAT_VERSION = 1


class Record(NamedTuple):
    identity: Identity
    callbacks: list[int]
    """For each host callback of the module, its position among the probe's."""
    lower_seconds: float


def name_of(*digests: bytes | str) -> str:
    data = b" ".join(each.encode() if isinstance(each, str) else each for each in digests)
    return f"{hashlib.sha256(b'%d ' % FORMAT_VERSION + data).hexdigest()}.lowering"


def _header(store: Store, name: str) -> dict[str, Any]:
    entry = store.get(name).entry
    return entry.header if entry and entry.header.get("format") == FORMAT_VERSION else {}


def is_worth_probing(store: Store, name: str) -> bool:
    return bool(_header(store, name))


def find(store: Store, name: str) -> Record | None:
    match _header(store, name):
        case {
            "digest": str(digest),
            "with_names": str(with_names),
            "targets": list(targets),
            "callbacks": list(callbacks),
            "lower_seconds": float(seconds),
        }:
            return Record(Identity(digest, with_names, frozenset(targets)), callbacks, seconds)
    return None


def save(store: Store, name: str, function: str, key: str, record: Record | None) -> None:
    header: dict[str, Any] = {"format": FORMAT_VERSION, "function": function, "key": key}
    if record:
        digest, with_names, targets, _ = record.identity
        header |= {"digest": digest, "with_names": with_names, "targets": sorted(targets)}
        header |= {"callbacks": record.callbacks, "lower_seconds": record.lower_seconds}
    store.touch(program := entry_name(key))  # Or making room might evict what this leads to.
    store.put(name, header, b"")
    store.touch(program)
    if is_ours_to_upload(store, key):
        store.share(program)
