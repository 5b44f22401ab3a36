"""Where jaxcache's files go inside the user's directory, and who may read and write them.

    jaxcache-v1/
        CACHEDIR.TAG, .gitignore    keep it out of backups and commits
        ledger                      the bytes in use
        entries/<digest>.<kind>
        tmp/                        locks and writes in flight
        xla/<jaxlib>/               XLA's own autotuning files
        crashes/, unsent/           empty files that mark entries

All is in one subfolder, so a cache pointed at a home directory tags and deletes nothing there.
"""

import errno
import os
import stat
from pathlib import Path

from jaxcache._base.signals import suppress
from jaxcache._store.entry import FORMAT_VERSION
from jaxcache._store.locks import SAFE_OPEN

MARKERS = {
    "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n",
    ".gitignore": b"*\n",
}


class Layout:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._uid = os.geteuid() if hasattr(os, "geteuid") else None
        self._place(f"jaxcache-v{FORMAT_VERSION}")

    def _place(self, folder: str) -> None:
        self.root = os.path.join(self.directory, folder)
        self.entries, self.tmp, self.xla, self.ledger, self.crashes, self.unsent = (
            os.path.join(self.root, name)
            for name in ("entries", "tmp", "xla", "ledger", "crashes", "unsent")
        )

    def inspect(self) -> bool:
        """Check the way to the entries, and say whether strangers can write along it.

        Raises FileNotFoundError if there is no cache yet.
        """
        is_public = self._is_public(os.stat(self.directory))
        root = os.lstat(self.root)
        if is_public and root.st_uid != self._uid:
            # Another user came first, in /tmp or the like. Each then has a folder of their own.
            self._place(f"jaxcache-v{FORMAT_VERSION}-user{self._uid}")
            root = os.lstat(self.root)
            if root.st_uid != self._uid:
                raise PermissionError(errno.EACCES, "it belongs to another user", self.root)
        _require_folder(root, self.root)
        entries = _require_folder(os.lstat(self.entries), self.entries)
        return is_public or self._is_public(root) or self._is_public(entries)

    def is_own(self, status: os.stat_result) -> bool:
        return status.st_uid == self._uid

    def _is_public(self, status: os.stat_result) -> bool:
        return self._uid is not None and bool(status.st_mode & stat.S_IWOTH)

    def prepare(self) -> int:
        """Make whatever folders are missing, and return the mode for new files."""
        try:
            self.inspect()
            tmp = _require_folder(os.lstat(self.tmp), self.tmp)
        except FileNotFoundError:
            self._create()
            self.inspect()
            tmp = _require_folder(os.lstat(self.tmp), self.tmp)
        return self._folder_mode(tmp) & 0o666

    def _create(self) -> None:
        os.makedirs(self.directory, mode=0o700, exist_ok=True)
        self.make_folder(self.root)
        mode = self._folder_mode(_require_folder(os.lstat(self.root), self.root)) & 0o666
        for name, content in MARKERS.items():
            path = os.path.join(self.root, name)
            with suppress(FileExistsError):
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | SAFE_OPEN
                with open(os.open(path, flags, mode), "wb") as marker:
                    marker.write(content)
                with suppress(OSError):
                    os.chmod(path, mode)
        self.make_folder(self.entries)
        self.make_folder(self.tmp)

    def mark(self, path: str) -> None:
        """Make an empty file, and its folder."""
        mode = self.prepare()
        self.make_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | SAFE_OPEN, mode))
            os.chmod(path, mode)

    def make_folder(self, path: str) -> None:
        """A folder as open as its parent, whatever the umask, so that a group can share it."""
        parent = os.stat(os.path.dirname(path))
        mode = self._folder_mode(parent)
        try:
            os.mkdir(path, mode)
        except FileExistsError:
            _require_folder(os.lstat(path), path)
            return
        with suppress(OSError):  # Some file systems have no owners or modes.
            if mode & stat.S_IWGRP and hasattr(os, "chown"):
                os.chown(path, -1, parent.st_gid)
                mode |= stat.S_ISGID
            os.chmod(path, mode)

    def _folder_mode(self, parent: os.stat_result) -> int:
        return 0o700 if self._is_public(parent) else 0o700 | parent.st_mode & 0o075


def _require_folder(status: os.stat_result, path: str) -> os.stat_result:
    if not stat.S_ISDIR(status.st_mode):
        raise NotADirectoryError(errno.ENOTDIR, "it is a link or a file, not a folder", path)
    return status
