"""Finding jaxcache's files, and choosing which go first."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from jaxcache._store.entry import NAME, NOTES
from jaxcache._store.layout import Layout

# Hosts that share a disk disagree by seconds. A use further ahead predates a clock jump.
_CLOCK_SKEW_NS = 600 * 10**9
NOTES_SHARE = 0.1


class StoredFile(NamedTuple):
    last_use_ns: int
    """The modification time, which each hit sets. Access times are often switched off."""
    size: int
    path: str

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


def scan_entries(layout: Layout) -> Iterator[StoredFile]:
    return (
        file for item in _items(layout.entries) if NAME.fullmatch(item.name) for file in _stat(item)
    )


def scan_xla(folder: str) -> Iterator[StoredFile]:
    if not os.path.islink(folder):
        for item in _items(folder):
            yield from scan_xla(item.path) if item.is_dir(follow_symlinks=False) else _stat(item)


def _items(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as items:
        yield from items


def _stat(item: os.DirEntry[str]) -> tuple[StoredFile, ...]:
    try:
        status = item.stat(follow_symlinks=False)
    except FileNotFoundError:
        return ()
    if not stat.S_ISREG(status.st_mode):
        return ()
    return (StoredFile(status.st_mtime_ns, status.st_size, item.path),)


def in_eviction_order(files: list[StoredFile], room: float, now_ns: int) -> list[StoredFile]:
    """The least recently used first. But a few notes go last, to say that a program was evicted."""
    horizon = now_ns + _CLOCK_SKEW_NS
    ordered = sorted(files)
    ordered.sort(key=lambda file: file.last_use_ns <= horizon)
    share, spared = room * NOTES_SHARE, set()
    for file in reversed(ordered):
        if file.path.endswith(NOTES) and file.size <= share:
            share -= file.size
            spared.add(file.path)
    return sorted(ordered, key=lambda file: file.path in spared)


def evict(files: list[StoredFile], room: float, now_ns: int) -> int:
    """Delete the least recently used files until the rest fit. Return the bytes left.

    Once it has to delete, it goes on for a tenth of the files or of the room, whichever ends
    first. A scan of n files is so shared by about n / 10 writes, at any n.
    """
    used = sum(file.size for file in files)
    if used <= room:
        return used
    extra = len(files) // 10
    for file in in_eviction_order(files, room, now_ns):
        if used <= room:
            if extra == 0 or used <= 0.9 * room:
                break
            extra -= 1
        try:
            os.unlink(file.path)
        except FileNotFoundError:
            pass
        except PermissionError:  # Open elsewhere on Windows, or another user's. Try the next.
            continue
        used -= file.size
    return used
