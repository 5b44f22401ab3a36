"""The entry format, version 1. Integers are little-endian.

    offset  size  field
         0     8  magic, "JAXCACHE"
         8     2  format version
        10     4  header size
        14     8  payload size, as stored
        22     8  payload size, decompressed
        30    32  checksum: SHA-256 of the entry's name, bytes 0-29, the header and the payload
        62        header: a msgpack map
                  payload: one zstd frame

The name is in the checksum, so an entry is valid under its own key alone. Neither msgpack nor
zstd sees a byte before the checksum has passed.
"""

import dataclasses
import hashlib
import re
import struct
from collections.abc import Mapping
from typing import Any

import msgpack
import zstandard

FORMAT_VERSION = 1
MAX_HEADER_SIZE = 2**24
MAX_PAYLOAD_SIZE = 2**34
NAME = re.compile(r"[0-9a-f]{64}\.[a-z]{1,12}")
"""A digest and a kind. No other text ever becomes part of a path."""

_MAGIC = b"JAXCACHE"
_SIZES = struct.Struct("<8sHIQQ")
PREFIX_SIZE = _SIZES.size + 32
# zstd's densest block turns 4 bytes into 128 KiB.
_MAX_RATIO = 2**15


class DamagedEntry(Exception):
    """The bytes are not a whole entry for this name."""


@dataclasses.dataclass(frozen=True)
class Entry:
    header: dict[str, Any]
    compressed: memoryview

    def payload(self) -> bytes:
        try:
            return zstandard.ZstdDecompressor().decompress(self.compressed)
        except zstandard.ZstdError as error:
            raise DamagedEntry(f"its payload does not decompress ({error})") from None


def encode(name: str, header: Mapping[str, Any], payload: bytes) -> list[bytes]:
    """The entry in pieces, which spares a copy of a large payload."""
    packed = msgpack.packb(header, unicode_errors="surrogatepass")
    if len(packed) > MAX_HEADER_SIZE or len(payload) > MAX_PAYLOAD_SIZE:
        raise OverflowError("an entry holds at most 16 MiB of header and 16 GiB of payload")
    compressed = zstandard.ZstdCompressor(level=1).compress(payload)
    sizes = _SIZES.pack(_MAGIC, FORMAT_VERSION, len(packed), len(compressed), len(payload))
    return [sizes + _checksum(name, sizes, packed, compressed) + packed, compressed]


def check_prefix(prefix: bytes, file_size: int) -> tuple[int, int]:
    """The header's and the payload's size, if they are believable. Needs no more of the file."""
    if len(prefix) < PREFIX_SIZE:
        raise DamagedEntry("it is truncated")
    magic, version, header_size, stored_size, payload_size = _SIZES.unpack_from(prefix)
    if magic != _MAGIC:
        raise DamagedEntry("it is not a jaxcache entry")
    if version != FORMAT_VERSION:
        raise DamagedEntry(f"it has format version {version}, not {FORMAT_VERSION}")
    if (
        header_size > MAX_HEADER_SIZE
        or payload_size > min(MAX_PAYLOAD_SIZE, stored_size * _MAX_RATIO)
        or stored_size > payload_size + payload_size // 128 + 1024  # beyond zstd's worst case
    ):
        raise DamagedEntry("it claims an impossible size")
    if PREFIX_SIZE + header_size + stored_size != file_size:
        raise DamagedEntry("it is truncated or padded")
    return header_size, payload_size


def decode(name: str, data: bytes) -> Entry:
    header_size, payload_size = check_prefix(data, len(data))
    view = memoryview(data)
    if _checksum(name, view[: _SIZES.size], view[PREFIX_SIZE:]) != data[_SIZES.size : PREFIX_SIZE]:
        raise DamagedEntry("its checksum is wrong")
    compressed = view[PREFIX_SIZE + header_size :]
    try:
        header = msgpack.unpackb(
            view[PREFIX_SIZE : PREFIX_SIZE + header_size], unicode_errors="surrogatepass"
        )
        # zstd allocates what the frame claims, so the claim must be the size checked above.
        frame_size = zstandard.frame_content_size(compressed)
    except (ValueError, msgpack.UnpackException, zstandard.ZstdError) as error:
        raise DamagedEntry(f"it does not parse ({error})") from None
    if not isinstance(header, dict) or frame_size != payload_size:
        raise DamagedEntry("its header and payload disagree")
    return Entry(header, compressed)


def _checksum(name: str, *pieces: bytes | memoryview) -> bytes:
    checksum = hashlib.sha256(name.encode() + b"\0")
    for piece in pieces:
        checksum.update(piece)
    return checksum.digest()
