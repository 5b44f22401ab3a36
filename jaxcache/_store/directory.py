"""One cache directory, bounded in bytes.

A reader takes no lock: an entry appears by a rename, and is never changed in place. A writer
fills a temporary file, then takes the ledger's lock to make room, count the file and rename it.
Methods raise OSError; what a fault means is for the caller to say.
"""

import contextlib
import errno
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from jaxcache._base.signals import suppress, unless_signalled
from jaxcache._base.spelling import format_size
from jaxcache._store import entry, eviction, ledger
from jaxcache._store.layout import MARKERS, Layout
from jaxcache._store.ledger import Ledger
from jaxcache._store.locks import SAFE_OPEN, HeldFile, attempts, is_from_here, new_name

OVERHEAD = ledger.SIZE + sum(map(len, MARKERS.values()))
"""Bytes in a cache with no entries."""

_TEMPORARY = re.compile(rf"{entry.NAME.pattern}\.lock|[0-9a-f]{{32}}\.part")
_LEDGER_TIMEOUT = 10.0
# Only where its lock does not show does age have to tell a dead writer from a live one.
_ABANDONED_AFTER_NS = 3600 * 10**9
_FEWEST_WRITES_BETWEEN_SCANS = 256


class Directory:
    def __init__(
        self,
        path: Path,
        max_size: float,
        clock_ns: Callable[[], int] = time.time_ns,
        patience: float = _LEDGER_TIMEOUT,
    ) -> None:
        self.path = path
        self.max_size = max_size
        self.layout = Layout(path)
        self.lacks_locks = False
        self._clock_ns = clock_ns
        self._ledger_timeout = self._patience = patience

    def _entry_path(self, name: str) -> str:
        if not entry.NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not the name of an entry")
        return os.path.join(self.layout.entries, name)

    def read(self, name: str, with_payload: bool = True, secret: str = "") -> bytes | None:
        """The entry's bytes, of a believable size but not yet verified."""
        try:
            is_public = self.layout.inspect()
            fd = os.open(self._entry_path(name), os.O_RDONLY | SAFE_OPEN)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except unless_signalled(OSError) as error:
            if error.errno == errno.ELOOP:
                raise entry.DamagedEntry("it is a link") from None
            raise
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise entry.DamagedEntry("it is not a regular file")
            if is_public and not self.layout.is_own(status):
                raise entry.UntrustedEntry("it is another user's, in a world-writable directory")
            with open(fd, "rb", buffering=0, closefd=False) as file:
                header_size, _ = entry.check_prefix(file.read(entry.PREFIX_SIZE), status.st_size)
                if with_payload and status.st_size > entry.LARGE:
                    file.seek(0)
                    entry.decode_header(name, file.read(entry.PREFIX_SIZE + header_size), secret)
                file.seek(0)
                return (
                    file.readall() if with_payload else file.read(entry.PREFIX_SIZE + header_size)
                )
        finally:
            os.close(fd)

    def hold(self, name: str) -> BinaryIO:
        """The open file, which outlasts its eviction."""
        return open(os.open(self._entry_path(name), os.O_RDONLY | SAFE_OPEN), "rb", buffering=0)

    def size_of(self, name: str) -> int:
        return _size_of(self._entry_path(name))

    def __contains__(self, name: str) -> bool:
        return os.path.lexists(self._entry_path(name))

    def touch(self, name: str, when_ns: int | None = None) -> None:
        """Note a use. Failing to, as on a read-only disk, is no fault."""
        path, now = self._entry_path(name), when_ns or self._clock_ns()
        follow = os.utime not in os.supports_follow_symlinks
        with suppress(OSError):
            try:
                os.utime(path, ns=(now, now), follow_symlinks=follow)
            except PermissionError:  # Others in the group may only set it to "now".
                os.utime(path, follow_symlinks=follow)

    def write(self, name: str, pieces: Sequence[bytes]) -> None:
        size = sum(map(len, pieces))
        if OVERHEAD + size > self.max_size:
            raise OverflowError(
                f"an entry of {format_size(size)} is larger than the cache's bound of "
                f"{format_size(self.max_size)}"
            )
        try:
            self._write(name, pieces, size)
        except FileNotFoundError:  # The directory was removed under us. Build it again.
            self._write(name, pieces, size)

    def _write(self, name: str, pieces: Sequence[bytes], size: int) -> None:
        mode = self.layout.prepare()
        path = self._entry_path(name)
        part = None
        while part is None:  # A sweep may take a new file for a dead writer's, before we lock it.
            part = self._try_hold(os.path.join(self.layout.tmp, f"{new_name()}.part"), mode)
        try:
            for piece in pieces:
                part.write(piece)
            now = self._clock_ns()
            with suppress(PermissionError):
                os.utime(part.path, ns=(now, now))
            with self._hold_ledger(mode) as file:
                replaced = _size_of(path)
                total = ledger.load(file.fd)
                if (
                    total is None
                    or total.writes_until_scan <= 0
                    or total.used - replaced + size > self.max_size
                ):
                    total = self._recount(file, self.max_size - size, spared=path)
                    replaced = 0
                    if total.used + size > self.max_size:
                        raise PermissionError(errno.EACCES, "cannot evict", self.layout.entries)
                # Count first: a crash in between then leaves the total too high, never too low.
                total = Ledger(total.used + size, total.writes_until_scan - 1)
                total.save(file)
                if not part.rename(path):
                    part.remove()
                    replaced = size
                if replaced:
                    total._replace(used=total.used - replaced).save(file)
        except BaseException:
            part.remove()
            raise
        part.release()

    def remove(self, name: str) -> None:
        """The ledger is left too high, until the next scan."""
        with suppress(FileNotFoundError):
            self.layout.inspect()
            path = self._entry_path(name)
            (os.rmdir if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    def try_lock(self, name: str) -> HeldFile | None:
        """The right to produce the entry `name`, or None while another has it."""
        mode = self.layout.prepare()
        return self._try_hold(self.lock_path(name), mode)

    def lock_path(self, name: str) -> str:
        return os.path.join(self.layout.tmp, os.path.basename(self._entry_path(name)) + ".lock")

    def tidy(self) -> None:
        """At start: clear what dead processes left, and apply a lowered bound. Creates nothing."""
        try:
            self.layout.inspect()
        except (FileNotFoundError, NotADirectoryError):
            return
        total = ledger.peek(self.layout.ledger)
        if total is None or total.used > self.max_size:
            self.recount()
        else:
            self._sweep()

    def recount(self) -> int:
        """Scan, evict down to the bound, and return the bytes in use."""
        with self._hold_ledger(self.layout.prepare()) as file:
            return self._recount(file, self.max_size).used

    def files(self) -> list[eviction.StoredFile]:
        """Every entry and every file of XLA's."""
        return [*eviction.scan_entries(self.layout), *eviction.scan_xla(self.layout.xla)]

    def _recount(self, file: HeldFile, room: float, spared: str = "") -> Ledger:
        self._sweep()
        files = [stored for stored in self.files() if stored.path != spared]
        used = OVERHEAD + eviction.evict(files, room - OVERHEAD, self._clock_ns())
        total = Ledger(used, max(len(files), _FEWEST_WRITES_BETWEEN_SCANS))
        os.ftruncate(file.fd, ledger.SIZE)
        total._replace(used=used + (_size_of(spared) if spared else 0)).save(file)
        return total

    def _sweep(self) -> None:
        for file in self.litter():
            file.remove()

    def litter(self) -> Iterator[HeldFile]:
        """The locks and partial writes that dead processes left, each held for the caller."""
        mode = self.layout.prepare()
        for name in filter(_TEMPORARY.fullmatch, os.listdir(self.layout.tmp)):
            with suppress(OSError):
                path = os.path.join(self.layout.tmp, name)
                age_ns = abs(self._clock_ns() - os.lstat(path).st_mtime_ns)
                if file := self._try_hold(path, mode):
                    # To remove another node's lock costs a compile at most, but a part is an entry.
                    is_dead = file.is_locked and (is_from_here(name) or name.endswith(".lock"))
                    try:
                        if is_dead or age_ns > _ABANDONED_AFTER_NS:
                            yield file
                    finally:
                        file.release()

    def _try_hold(self, path: str, mode: int) -> HeldFile | None:
        file = HeldFile.try_hold(path, mode)
        if file and not file.is_locked:
            self.lacks_locks = True
        return file

    @contextlib.contextmanager
    def _hold_ledger(self, mode: int) -> Iterator[HeldFile]:
        for _ in attempts(self._ledger_timeout, longest_pause=0.005):
            if file := self._try_hold(self.layout.ledger, mode):
                self._ledger_timeout = self._patience
                try:
                    yield file
                finally:
                    file.release()
                return
        # Its holder is stopped or hung. Do not wait as long again for each later write.
        self._ledger_timeout = 0.02
        raise TimeoutError(errno.ETIMEDOUT, "another process holds the lock", self.layout.ledger)


def _size_of(path: str) -> int:
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0
