"""Which constants of a program vary, in the store: `<outline>.constants`.

Its header has `format` 1, the `function`, and `varying`, the positions of the constants that have
had a second value. Its payload is a fingerprint of each constant's first value.
"""

import hashlib
from typing import Any, NamedTuple

import blake3
import numpy as np

from jaxcache._store.store import Store

FORMAT_VERSION = 1
FINGERPRINT_BYTES = 8


class Record(NamedTuple):
    first: bytes
    varying: frozenset[int] = frozenset()

    def differences(self, fingerprints: bytes) -> frozenset[int]:
        old, new = (np.frombuffer(each, np.uint64) for each in (self.first, fingerprints))
        return frozenset(np.flatnonzero(old != new).tolist())

    def first_value(self, position: int, dtype: np.dtype[Any]) -> Any:
        """Of a scalar that is no larger than its fingerprint."""
        return np.frombuffer(self.first, dtype, 1, position * FINGERPRINT_BYTES)[0]


def fingerprint(array: np.ndarray[Any, Any]) -> bytes:
    """A small value is its own."""
    if array.nbytes <= FINGERPRINT_BYTES:
        return array.tobytes().ljust(FINGERPRINT_BYTES, b"\0")
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return blake3.blake3(data.data).digest(FINGERPRINT_BYTES)


def name_of(function: str, outline: bytes) -> str:
    digest = hashlib.sha256(ascii((FORMAT_VERSION, function, outline)).encode())
    return f"{digest.hexdigest()}.constants"


def find(store: Store, name: str, count: int) -> Record | None:
    """`count` is the number of the program's constants."""
    if (entry := store.get(name).entry) is None:
        return None
    match entry.header:
        case {"format": 1, "varying": list(varying)} if set(varying) <= set(range(count)):
            first = bytes(entry.payload())
            if len(first) == count * FINGERPRINT_BYTES:
                return Record(first, frozenset(varying))
    return None


def save(store: Store, name: str, function: str, record: Record) -> None:
    header = {"format": FORMAT_VERSION, "function": function, "varying": sorted(record.varying)}
    store.put(name, header, record.first)
