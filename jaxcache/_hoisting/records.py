"""Which constants of a program vary, in the store: `<outline>.constants`.

Its header has `format` 1, the `function`, and `varying`, the positions of the constants that have
had a second value. Its payload is a fingerprint of each constant's first value, then the same for
a few later sets of values, by which a miss is explained.
"""

import hashlib
from typing import Any, NamedTuple

import blake3
import numpy as np

from jaxcache._adapter.lowering.tokens import without_repeats
from jaxcache._store.store import Store

FORMAT_VERSION = 1
FINGERPRINT_BYTES = 8


_MOST_LATER = 7


class Record(NamedTuple):
    first: bytes
    varying: frozenset[int] = frozenset()
    later: tuple[bytes, ...] = ()
    """The newest first."""

    def with_later(self, fingerprints: bytes) -> "Record":
        return self._replace(later=(fingerprints, *self.later)[:_MOST_LATER])


def differences(old: bytes, new: bytes) -> list[int]:
    """The positions at which two sets of fingerprints differ."""
    before, after = (np.frombuffer(each, np.uint64) for each in (old, new))
    return np.flatnonzero(before != after).tolist()


def value_in(fingerprints: bytes, position: int, dtype: np.dtype[Any]) -> Any:
    """Of a scalar that is no larger than its fingerprint."""
    return np.frombuffer(fingerprints, dtype, 1, position * FINGERPRINT_BYTES)[0]


def fingerprint(array: np.ndarray[Any, Any]) -> bytes:
    """A small value is its own."""
    if array.nbytes <= FINGERPRINT_BYTES:
        return array.tobytes().ljust(FINGERPRINT_BYTES, b"\0")
    data = np.ascontiguousarray(without_repeats(array)).reshape(-1).view(np.uint8)
    return blake3.blake3(data.data).digest(FINGERPRINT_BYTES)


def name_of(function: str, outline: bytes) -> str:
    digest = hashlib.sha256(ascii((FORMAT_VERSION, function, outline)).encode())
    return f"{digest.hexdigest()}.constants"


def find(store: Store, name: str, count: int) -> Record | None:
    """`count` is the number of the program's constants."""
    if (entry := store.get(name, remote=store.settings.hoist_constants).entry) is None:
        return None
    match entry.header:
        case {"format": 1, "varying": list(varying)} if set(varying) <= set(range(count)):
            data, size = bytes(entry.payload()), count * FINGERPRINT_BYTES
            if data and len(data) % size == 0:
                first, *later = (data[start : start + size] for start in range(0, len(data), size))
                return Record(first, frozenset(varying), tuple(later))
    return None


def save(store: Store, name: str, function: str, record: Record) -> None:
    """With hoisting off, it only explains misses, and stays on this machine."""
    header = {"format": FORMAT_VERSION, "function": function, "varying": sorted(record.varying)}
    payload = b"".join([record.first, *record.later])
    store.put(name, header, payload, remote=store.settings.hoist_constants)
