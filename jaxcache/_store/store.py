"""The store as the cache sees it: every fault becomes a miss and one warning."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxcache._faults import logger, report_fault
from jaxcache._settings import Settings
from jaxcache._store import entry
from jaxcache._store.directory import Directory, UntrustedEntry
from jaxcache._store.entry import DamagedEntry, Entry
from jaxcache._store.locks import HeldFile, attempts

_LONG_WAIT = 5.0


class Lookup(NamedTuple):
    entry: Entry | None
    problem: str = ""
    """What was wrong with the entry, if there was one."""


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.directory = Directory(settings.directory, settings.max_size)
        self.is_writable = not settings.readonly and settings.max_size > 0
        if not (settings.readonly or settings.disable):
            # A directory that we cannot write is only worth a warning once there is a miss.
            with contextlib.suppress(OSError):
                self.directory.tidy()

    def get(self, name: str) -> Lookup:
        try:
            data = self.directory.read(name)
            if data is None:
                return Lookup(None)
            found = entry.decode(name, data)
        except DamagedEntry as damage:
            return Lookup(None, self.drop(name, f"was damaged: {damage}"))
        except UntrustedEntry as reason:
            return Lookup(None, f"the stored entry was not loaded: {reason}")
        except OSError as error:
            self._report(error)
            return Lookup(None, f"the stored entry could not be read: {error.strerror}")
        self.touch(name)
        return Lookup(found)

    def __contains__(self, name: str) -> bool:
        return name in self.directory

    def touch(self, name: str) -> None:
        if self.is_writable:
            self.directory.touch(name)

    def put(self, name: str, header: Mapping[str, Any], payload: bytes) -> bool:
        if not self.is_writable:
            return False
        try:
            self.directory.write(name, entry.encode(name, header, payload))
        except OverflowError as error:
            self.report("too large", f"{error}, so it was not stored.")
            return False
        except OSError as error:
            self._report(error)
            return False
        if self.directory.lacks_locks:
            self.report(
                "no locks",
                f"the file system of {self.directory.path} has no file locks, so processes that "
                "start together may each compile, and may overshoot the size bound for a while.",
            )
        return True

    def remove(self, name: str) -> None:
        if self.is_writable:
            with contextlib.suppress(OSError):
                self.directory.remove(name)

    def drop(self, name: str, problem: str) -> str:
        """Remove an entry that cannot be used, warn, and return the reason for the miss."""
        self.remove(name)
        self.report(
            "bad entry", f"an entry in {self.directory.path} {problem}. It counts as a miss."
        )
        return f"the stored entry {problem}"

    @contextlib.contextmanager
    def producing(self, name: str, what: str) -> Iterator[None]:
        """Wait while another thread or process produces `name`; then keep the others waiting.

        The caller looks the entry up again inside the block.
        """
        lock = None
        try:
            if self.is_writable:
                try:
                    lock = self._wait_for(name, what)
                except OSError as error:
                    self._report(error)
            yield
        finally:
            if lock:
                lock.remove()

    def _wait_for(self, name: str, what: str) -> HeldFile | None:
        timeout = self.settings.lock_timeout
        has_spoken = False
        for waited in attempts(timeout, longest_pause=0.05):
            # Waiters leave without the lock, so that they all load at once.
            if waited and name in self.directory:
                return None
            with contextlib.suppress(FileNotFoundError):  # Removed just now. Next time builds it.
                if lock := self.directory.try_lock(name):
                    return lock
            if waited > _LONG_WAIT and not has_spoken:
                has_spoken = True
                logger.warning(
                    "jaxcache: waiting up to %g s (JAXCACHE_LOCK_TIMEOUT) for another process or "
                    "thread that is compiling %r. It holds %s",
                    timeout,
                    what,
                    self.directory.lock_path(name),
                )
        if timeout:
            self.report(
                "lock timeout",
                f"waited {timeout:g} s (JAXCACHE_LOCK_TIMEOUT) for another process or thread to "
                f"compile {what!r}; compiling it here.",
            )
        return None

    def xla_folder(self) -> str | None:
        """Where XLA may keep its autotuning results, if anywhere."""
        layout = self.directory.layout
        try:
            if not self.is_writable:
                layout.inspect()
                return layout.xla if os.path.isdir(layout.xla) else None
            layout.prepare()
            layout.make_folder(layout.xla)
        except OSError:
            return None
        return layout.xla if os.access(layout.xla, os.W_OK) else None

    def report(self, cause: object, message: str) -> None:
        report_fault((self.directory.path, cause), message, strict=self.settings.strict)

    def _report(self, error: OSError) -> None:
        self.report(
            error.errno,
            f"cannot use the cache directory {self.directory.path} ({error}). "
            "The program goes on, and compiles what it cannot load.",
        )
