"""Files that one thread of one process holds: locks, temporary files and the ledger.

The operating system drops a lock when its owner dies, so "nobody holds it" means "left behind",
with no clock involved. That is only certain on the owner's own node.
"""

import errno
import functools
import hashlib
import os
import platform
import stat
import time
from collections.abc import Iterator

from jaxcache._base.signals import suppress, unless_signalled

SAFE_OPEN = sum(getattr(os, flag, 0) for flag in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
"""Follow no link, and do not hang on a pipe that someone put in a file's place."""

IS_WINDOWS = os.name == "nt"

# Keeps threads apart even where the file system has no locks.
_held: dict[str, "HeldFile"] = {}


class HeldFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.fd = -1
        self.is_locked = False
        """False where the file system has no locks: other processes may then hold it too."""

    @classmethod
    def try_hold(cls, path: str, mode: int) -> "HeldFile | None":
        """Create or open the file and lock it, or return None if another holds it."""
        file = cls(path)
        is_ours = False
        try:
            is_ours = _held.setdefault(path, file) is file and file._open_and_lock(mode)
        finally:
            if not is_ours:
                file.release()
        return file if is_ours else None

    def _open_and_lock(self, mode: int) -> bool:
        import filelock  # Hits take no lock, and so need not pay for this import.

        try:
            self.fd = os.open(self.path, os.O_RDWR | os.O_CREAT | SAFE_OPEN, mode)
        except unless_signalled(OSError) as error:
            if error.errno != errno.ELOOP:
                raise
            os.unlink(self.path)
            return False
        # File systems without locks answer with all kinds of errors: Cray's DVS with errno 524.
        with suppress(OSError):
            if not filelock.lock_descriptor(self.fd, blocking=False):
                return False
            self.is_locked = True
        status = os.fstat(self.fd)
        try:
            # The last owner unlinks before it unlocks; a lock on that dead file excludes nobody.
            if not os.path.samestat(status, os.lstat(self.path)):
                return False
        except FileNotFoundError:
            return False
        if status.st_nlink > 1 or not stat.S_ISREG(status.st_mode):
            os.unlink(self.path)  # Writing through a hard link would change a file elsewhere.
            return False
        if stat.S_IMODE(status.st_mode) != mode and hasattr(os, "fchmod"):
            with suppress(OSError):  # Not ours, or a file system without modes.
                os.fchmod(self.fd, mode)
        return True

    def write(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            view = view[os.write(self.fd, view) :]

    def rename(self, destination: str) -> bool:
        """False if the old file stays: Windows replaces none that another process is reading."""
        self._close_on_windows()
        for _ in attempts(0.5, longest_pause=0.05):
            try:
                os.replace(self.path, destination)
                return True
            except PermissionError:
                if not (IS_WINDOWS and os.path.isfile(destination)):
                    raise
        return False

    def remove(self) -> None:
        try:
            with suppress(OSError):
                # After an `rm -r` of the cache, the path may be another owner's new lock.
                if self.fd < 0 or os.path.samestat(os.fstat(self.fd), os.lstat(self.path)):
                    self._close_on_windows()
                    os.unlink(self.path)
        finally:
            self.release()

    def release(self) -> None:
        self._close()
        if _held.get(self.path) is self:
            del _held[self.path]

    def _close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            with suppress(OSError):  # A late write error; the checksum will tell.
                os.close(fd)

    def _close_on_windows(self) -> None:
        if IS_WINDOWS:  # It neither renames nor deletes an open file.
            self._close()


def new_name() -> str:
    """32 hex digits for a file that this process will lock. They begin with the kernel's."""
    return _kernel() + os.urandom(10).hex()


def is_from_here(name: str) -> bool:
    """Whether its owner's lock would show here. On Lustre and NFS, locks may be local to a node."""
    return name.startswith(_kernel())


@functools.cache
def _kernel() -> str:
    """Containers on one node have different host names, and the same locks."""
    name = platform.node()
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        name = file.read()
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:12]


def attempts(timeout: float, longest_pause: float) -> Iterator[float]:
    """Yield the time waited so far, pausing in between. Polling keeps Ctrl-C working."""
    start, pause = time.monotonic(), longest_pause / 50
    yield 0.0
    while time.monotonic() - start < timeout:
        time.sleep(pause)
        pause = min(pause * 1.5, longest_pause)
        yield time.monotonic() - start


def forget_after_fork() -> None:
    # A child that kept the descriptors would keep the locks alive after their owner's death.
    for file in list(_held.values()):
        file.release()
        file.path = ""  # If the child unwinds the parent's frames, it must not delete the file.
