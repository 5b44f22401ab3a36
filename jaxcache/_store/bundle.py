"""The bundle format, version 1: an uncompressed ZIP file.

    entries/<digest>.<kind>    an entry, byte for byte, with its own checksum and signature
    jaxcache-bundle.json       {"format": 1, "entries": {name: last use, in ns since 1970}}

Nothing is ever extracted. A member is read by a name that has the form of an entry's, verified,
and then written as any other entry is.
"""

import dataclasses
import json
import time
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from jaxcache._base.atomic import replacing
from jaxcache._store import entry
from jaxcache._store.directory import Directory
from jaxcache._store.eviction import StoredFile

FORMAT_VERSION = 1
_MANIFEST = "jaxcache-bundle.json"
_MAX_MANIFEST_SIZE = 2**28
_BAD_ENTRY = (entry.DamagedEntry, entry.UntrustedEntry)
_BAD_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


class BundleError(Exception):
    """The file as a whole is not a bundle that this release can read."""


@dataclasses.dataclass
class Transfer:
    entries: int = 0
    programs: int = 0
    """Among the entries."""
    bytes: int = 0
    left_out: int = 0
    """For lack of room, or because the cache had them."""
    already_here: int = 0
    """Among those left out: notes, of which the cache keeps its own."""
    refused: dict[str, str] = dataclasses.field(default_factory=dict)

    def count(self, name: str, size: int) -> None:
        self.entries += 1
        self.programs += name.endswith(".program")
        self.bytes += size


def pack(directory: Directory, files: Iterable[StoredFile], path: Path, secret: str) -> Transfer:
    done, last_uses = Transfer(), {}
    with replacing(path) as output, zipfile.ZipFile(output, "w") as bundle:
        for file in sorted(files):
            try:
                if (data := directory.read(file.name)) is None:  # Evicted just now.
                    continue
                entry.decode(file.name, data, secret)
            except _BAD_ENTRY as problem:
                done.refused[file.name] = str(problem)
                continue
            bundle.writestr(f"entries/{file.name}", data)
            last_uses[file.name] = file.last_use_ns
            done.count(file.name, len(data))
        bundle.writestr(_MANIFEST, json.dumps({"format": FORMAT_VERSION, "entries": last_uses}))
    return done


def unpack(directory: Directory, path: Path, secret: str) -> Transfer:
    try:
        bundle = zipfile.ZipFile(path)
    except (*_BAD_ZIP, ValueError):
        raise BundleError(f"{path} is not a jaxcache bundle, or is cut short.") from None
    done, written = Transfer(), {}
    with bundle:
        last_uses = _manifest(bundle, path)
        # The oldest first, so that the newest are what stays if not all fit.
        for name in sorted(last_uses, key=last_uses.__getitem__):
            try:
                data = _member(bundle, name, directory.max_size)
                entry.decode(name, data, secret)
                if name.endswith(entry.NOTES) and name in directory:
                    done.already_here += 1
                    continue
                was_here = name in directory
                directory.write(name, [data])
                written[name] = (len(data), was_here)
            except OverflowError:
                continue
            except (*_BAD_ENTRY, *_BAD_ZIP) as problem:
                done.refused[name] = str(problem)
    for name, (size, was_here) in written.items():
        if name in directory:
            done.count(name, size)
            if not was_here:  # Unpacking is no use, or `prune --unused-since` would keep it all.
                directory.touch(name, min(max(1, last_uses[name]), time.time_ns()))
    done.left_out = len(last_uses) - done.entries - len(done.refused)
    return done


def _manifest(bundle: zipfile.ZipFile, path: Path) -> dict[str, int]:
    try:
        with bundle.open(_MANIFEST) as file:
            manifest = json.loads(file.read(_MAX_MANIFEST_SIZE))
        if (version := manifest["format"]) > FORMAT_VERSION:
            raise BundleError(f"{path} has bundle format {version}. Upgrade jaxcache to read it.")
        return {name: int(last_use) for name, last_use in manifest["entries"].items()}
    except (*_BAD_ZIP, KeyError, ValueError, TypeError, AttributeError, OverflowError):
        raise BundleError(f"{path} is not a jaxcache bundle, or its manifest is damaged.") from None


def _member(bundle: zipfile.ZipFile, name: str, max_size: float) -> bytes:
    if not entry.NAME.fullmatch(name):
        raise entry.DamagedEntry("that is not the name of an entry")
    try:
        member = bundle.getinfo(f"entries/{name}")
    except KeyError:
        raise entry.DamagedEntry("it is missing") from None
    if member.file_size > max_size:
        raise OverflowError
    with bundle.open(member) as file:
        entry.check_prefix(file.read(entry.PREFIX_SIZE), member.file_size)
    return bundle.read(member)
