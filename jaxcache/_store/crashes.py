"""Finds the entries that kill the process that loads them.

    crashes/<random>.loading     what a process is loading now: lines of an entry's name and a count
    crashes/<name>.<count>       how far that entry has got on the way below

A process locks its list, so one that nobody holds is a dead process's. Another node's lock may not
show here, so its list must also be older than any load. One death may be an ordinary kill. After a
second in a row, the entry is replaced. If the new one kills too, it is not loaded for a month. Any
load that ends clears the count. Nothing here warns or raises.
"""

import contextlib
import functools
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from typing import BinaryIO

from jaxcache._base.signals import suppress
from jaxcache._store.entry import NAME
from jaxcache._store.layout import Layout
from jaxcache._store.locks import SAFE_OPEN, is_from_here, new_name

SUSPECT, CONDEMNED, REPLACED, BANNED = 1, 2, 3, 4
_MARK = re.compile(rf"({NAME.pattern})\.([1-4])")
_FORGOTTEN_AFTER, _IDLE_AFTER, _LONGEST_LOAD = 30 * 86400, 3600, 600


class Crashes:
    def __init__(self, layout: Layout, is_writable: bool) -> None:
        self._layout = layout
        self._is_writable = is_writable
        self._lock = threading.Lock()
        self._loading: list[str] = []
        self._list: tuple[BinaryIO, str] | None = None

    def count(self, name: str) -> int:
        """A suspect is looked up again: another process may have replaced it by now."""
        with self._lock:
            if name not in self._suspects:
                return 0
        marked = (n for n in range(1, BANNED + 1) if os.path.lexists(self._path(f"{name}.{n}")))
        return max(marked, default=0)

    @contextlib.contextmanager
    def loading(self, name: str) -> Iterator[None]:
        count = self.count(name)
        self._loading.append(line := f"{name}.{count + 1}\n")
        self._write_list()
        try:
            yield
        finally:
            self._loading.remove(line)
            self._write_list()
            for each in range(1, count + 1) if self._is_writable else ():
                with suppress(OSError):
                    os.unlink(self._path(f"{name}.{each}"))

    def note_replacement(self, name: str) -> None:
        if self.count(name) == CONDEMNED:
            with suppress(OSError):
                self._layout.mark(self._path(f"{name}.{REPLACED}"))

    def close(self, is_owner: bool = True) -> None:
        """A forked child is not the owner, and only lets go of the lock."""
        with self._lock if is_owner else contextlib.nullcontext(), suppress(OSError):
            held, self._list = self._list, None
            if held:
                held[0].close()
            if held and is_owner:
                os.unlink(held[1])

    def _path(self, name: str) -> str:
        return os.path.join(self._layout.crashes, name)

    def _write_list(self) -> None:
        with self._lock, suppress(OSError):
            if self._is_writable and self._loading and not self._list:
                self._list = self._new_list()
            if self._list:
                self._list[0].seek(0)
                self._list[0].write("".join(self._loading).encode())
                self._list[0].truncate()

    def _new_list(self) -> tuple[BinaryIO, str]:
        self._layout.mark(path := self._path(f"{new_name()}.loading"))
        file = _open(path)
        with suppress(OSError):  # Without locks, no one will take it for dead.
            _lock(file)
        return file, path

    @functools.cached_property
    def _suspects(self) -> set[str]:
        marks: list[str] = []
        with suppress(OSError):
            self._layout.inspect()
            for name in () if os.path.islink(self._layout.crashes) else os.listdir(self._path("")):
                with suppress(OSError):
                    marks += self._marks_in(name)
        return {mark[1] for mark in map(_MARK.fullmatch, marks) if mark}

    def _marks_in(self, name: str) -> list[str]:
        status = os.lstat(path := self._path(name))
        age = time.time() - status.st_mtime
        if not self._is_writable or (_MARK.fullmatch(name) and age < _FORGOTTEN_AFTER):
            return [name]
        if not status.st_size and age < _IDLE_AFTER:
            return []
        if not is_from_here(name) and age < _LONGEST_LOAD:
            return []
        with _open(path) as file:
            _lock(file)
            marks = list(filter(_MARK.fullmatch, file.read(2**16).decode("latin-1").split()))
        os.unlink(path)
        for mark in marks:
            self._layout.mark(self._path(mark))
        return marks


def _open(path: str) -> BinaryIO:
    return open(os.open(path, os.O_RDWR | SAFE_OPEN), "r+b", buffering=0)


def _lock(file: BinaryIO) -> None:
    """Without `filelock`, whose import would slow each warm start. Windows deletes no open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
