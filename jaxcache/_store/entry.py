"""The entry format, version 1. Integers are little-endian.

    offset  size  field
         0     8  magic, "JAXCACHE"
         8     2  format version
        10     4  header size
        14     8  payload size, as stored
        22     8  payload size, decompressed
        30    32  SHA-256 of the payload, as stored
        62    32  checksum: SHA-256 of the entry's name, bytes 0-61 and the header
        94    32  signature: HMAC-SHA-256 of the checksum under the secret, or zeros
       126        header: a msgpack map
                  payload: one zstd frame

The name is in the checksum, so an entry is valid under its own key alone. A header can be verified
without its payload. Neither msgpack nor zstd sees a byte before all checks have passed.
"""

import dataclasses
import hashlib
import hmac
import re
import struct
from collections.abc import Mapping
from typing import Any

import msgpack
import zstandard

FORMAT_VERSION = 1
MAX_HEADER_SIZE = 2**24
MAX_PAYLOAD_SIZE = 2**34
LARGE = 2**20
"""Beyond this size, a reader verifies the header before it takes in the payload."""
NAME = re.compile(r"[0-9a-f]{64}\.[a-z]{1,12}")
"""A digest and a kind. No other text ever becomes part of a path."""
NOTES = (".history", ".subject", ".journal", ".playlist", ".unfit")
"""The kinds that only serve to explain, count and guess. None goes to a remote by itself."""

_MAGIC = b"JAXCACHE"
_SIZES = struct.Struct("<8sHIQQ")
_CHECKSUM_AT, _SIGNATURE_AT, PREFIX_SIZE = (_SIZES.size + 32 * count for count in (1, 2, 3))
_UNSIGNED = bytes(32)
# zstd's densest block turns 4 bytes into 128 KiB.
_MAX_RATIO = 2**15


class DamagedEntry(Exception):
    """The bytes are not a whole entry for this name."""


class UntrustedEntry(Exception):
    """The entry may be whole, but loading it would run a stranger's code."""


@dataclasses.dataclass(frozen=True)
class Entry:
    header: dict[str, Any]
    compressed: memoryview

    @property
    def size(self) -> int:
        """Of the payload."""
        return zstandard.frame_content_size(self.compressed)

    def payload(self) -> bytes:
        try:
            return zstandard.ZstdDecompressor().decompress(self.compressed)
        except zstandard.ZstdError as error:
            raise DamagedEntry(f"its payload does not decompress ({error})") from None


def encode(name: str, header: Mapping[str, Any], payload: bytes, secret: str = "") -> list[bytes]:
    """The entry in pieces, which spares a copy of a large payload."""
    packed = pack(header)
    if len(packed) > MAX_HEADER_SIZE or len(payload) > MAX_PAYLOAD_SIZE:
        raise OverflowError("an entry holds at most 16 MiB of header and 16 GiB of payload")
    compressed = zstandard.ZstdCompressor(level=1).compress(payload)
    start = _SIZES.pack(_MAGIC, FORMAT_VERSION, len(packed), len(compressed), len(payload))
    start += hashlib.sha256(compressed).digest()
    checksum = _checksum(name, start, packed)
    return [start + checksum + _signature(checksum, secret) + packed, compressed]


def pack(value: object) -> bytes:
    # File and function names may hold bytes that are not UTF-8.
    return msgpack.packb(value, unicode_errors="surrogatepass")


def unpack(data: bytes | memoryview, use_list: bool = True) -> Any:
    return msgpack.unpackb(data, use_list=use_list, unicode_errors="surrogatepass")


def claimed_size(prefix: bytes) -> int:
    """The size of the whole entry, for a reader that cannot ask for it cheaply."""
    size = PREFIX_SIZE + sum(_SIZES.unpack_from(prefix.ljust(PREFIX_SIZE))[2:4])
    check_prefix(prefix, size)
    return size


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


def decode_header(name: str, data: bytes, secret: str = "") -> dict[str, Any]:
    """`data` need only reach to the end of the header."""
    return _parse_header(_verified_header(name, data, secret))


def decode(name: str, data: bytes, secret: str = "") -> Entry:
    header_size, payload_size = check_prefix(data, len(data))
    packed = _verified_header(name, data, secret)
    compressed = memoryview(data)[PREFIX_SIZE + header_size :]
    if hashlib.sha256(compressed).digest() != data[_SIZES.size : _CHECKSUM_AT]:
        raise DamagedEntry("its payload's checksum is wrong")
    try:
        # zstd allocates what the frame claims, so the claim must be the size checked above.
        frame_size = zstandard.frame_content_size(compressed)
    except zstandard.ZstdError as error:
        raise DamagedEntry(f"it does not parse ({error})") from None
    if frame_size != payload_size:
        raise DamagedEntry("its header and payload disagree")
    return Entry(_parse_header(packed), compressed)


def _verified_header(name: str, data: bytes, secret: str) -> bytes:
    header_size, _ = check_prefix(data, claimed_size(data[:PREFIX_SIZE]))
    packed = data[PREFIX_SIZE : PREFIX_SIZE + header_size]
    checksum, signature = data[_CHECKSUM_AT:_SIGNATURE_AT], data[_SIGNATURE_AT:PREFIX_SIZE]
    if _checksum(name, data[:_CHECKSUM_AT], packed) != checksum:
        raise DamagedEntry("its checksum is wrong")
    if secret and not hmac.compare_digest(signature, _signature(checksum, secret)):
        how = "unsigned" if signature == _UNSIGNED else "wrongly signed"
        raise UntrustedEntry(f"it is {how}, and JAXCACHE_SECRET is set")
    return packed


def _parse_header(packed: bytes) -> dict[str, Any]:
    try:
        header = unpack(packed)
    except (ValueError, msgpack.UnpackException) as error:
        raise DamagedEntry(f"it does not parse ({error})") from None
    if not isinstance(header, dict):
        raise DamagedEntry("its header is not a map")
    return header


def _checksum(name: str, start: bytes, header: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\0" + start + header).digest()


def _signature(checksum: bytes, secret: str) -> bytes:
    key = secret.encode(errors="surrogatepass")
    return hmac.digest(key, checksum, "sha256") if secret else _UNSIGNED
