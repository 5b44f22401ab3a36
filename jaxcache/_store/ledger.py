"""The running total of bytes in a cache directory, which spares each write a scan.

The file is two little-endian 64-bit integers and their CRC-32. Its lock is the one lock that
writers share. The total may be too high, which only brings the next scan forward; a missing or
damaged ledger brings it forward to now.
"""

import os
import struct
import zlib
from typing import NamedTuple

from jaxcache._base.signals import unless_signalled
from jaxcache._store.locks import SAFE_OPEN, HeldFile

_FIELDS = struct.Struct("<qq")
SIZE = _FIELDS.size + 4


class Ledger(NamedTuple):
    used: int
    writes_until_scan: int
    """Files copied in by hand, and XLA's, are only found by a scan."""

    def save(self, file: HeldFile) -> None:
        fields = _FIELDS.pack(*self)
        os.lseek(file.fd, 0, os.SEEK_SET)
        file.write(fields + zlib.crc32(fields).to_bytes(4, "little"))


def load(fd: int) -> Ledger | None:
    data = os.read(fd, SIZE + 1)
    fields, crc = data[: _FIELDS.size], data[_FIELDS.size :]
    if len(data) != SIZE or zlib.crc32(fields).to_bytes(4, "little") != crc:
        return None
    return Ledger(*_FIELDS.unpack(fields))


def peek(path: str) -> Ledger | None:
    """Read without the lock. A torn read fails the CRC."""
    try:
        fd = os.open(path, os.O_RDONLY | SAFE_OPEN)
    except unless_signalled(OSError):
        return None
    try:
        return load(fd)
    finally:
        os.close(fd)
