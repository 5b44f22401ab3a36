"""What counts in a file or a folder. A missing one is a fact like any other."""

import hashlib
import os
import stat
from collections.abc import Callable

from blake3 import blake3

from jaxcache._base.errors import Declined
from jaxcache._base.objections import Cause
from jaxcache._base.signals import unless_signalled

MAX_FILE_BYTES = 2**32
MAX_FOLDER_FILES = 100_000


def or_error(read: Callable[[str], object], path: str) -> object:
    try:
        return read(path)
    except unless_signalled(OSError, ValueError) as error:
        return (None, type(error).__name__)


def content(path: str) -> object:
    found = os.stat(path)
    if stat.S_ISDIR(found.st_mode):
        return "a folder"
    if not stat.S_ISREG(found.st_mode):
        raise Declined(f"it reads {path}, which is not a regular file", Cause.IMPURE)
    if found.st_size > MAX_FILE_BYTES:
        raise Declined(f"it reads {path}, which is past the limit of 4 GiB", Cause.LIMIT)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, blake3).digest()  # type: ignore[type-var]


def tree(path: str) -> object:
    if not os.path.isdir(path):
        return content(path)
    files: list[object] = []
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
        files.append(os.path.relpath(folder, path))
        files += [(name, or_error(content, os.path.join(folder, name))) for name in sorted(names)]
        if len(files) > MAX_FOLDER_FILES:
            raise Declined(f"{path} is past the limit of {MAX_FOLDER_FILES:,} files", Cause.LIMIT)
    return tuple(files)


def kind(path: str) -> object:
    return os.path.islink(path), os.path.exists(path) and stat.S_IFMT(os.stat(path).st_mode)


def status(path: str) -> object:
    found = os.stat(path)
    return found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def listing(path: str) -> object:
    with os.scandir(path) as items:  # In the order that a trace sees.
        return tuple(
            (item.name, item.is_dir(), item.is_file(), item.is_symlink()) for item in items
        )
