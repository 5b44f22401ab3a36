"""Rule 1: code that is not watched counts by its files."""

import functools
import importlib
import marshal
import os
import sys
import time

from blake3 import blake3

from jaxcache._base.binaries import sample_file
from jaxcache._base.errors import Declined
from jaxcache._base.signals import suppress
from jaxcache._guards import objects
from jaxcache._guards.policy import tiers


def _process_start_ns() -> int:
    with suppress(OSError, AttributeError), open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
        # Ticks are 10 ms, and no library is imported in the first 20.
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK") - 0.02
        return time.time_ns() - int(age * 1e9)
    return time.time_ns() - time.process_time_ns()  # Elsewhere, the latest it can have been.


_STARTED_NS = _process_start_ns()


@functools.cache
def _file_identity(path: object) -> tuple[int, bytes]:
    if type(path) is not str:
        return 0, b""
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        # Not the status time, which a new hard link changes too.
        if _STARTED_NS < status.st_mtime_ns <= time.time_ns():
            raise Declined(
                f"the library file {path} has changed on disk since this process started"
            )
        content = file.readall() if path.endswith(".py") else sample_file(path, status.st_size)
    return status.st_size, blake3(content).digest(16)


def of_module(module: str) -> object:
    """Its file, and its package's version."""
    namespace = objects.own_dict(importlib.import_module(module))
    while "__file__" not in namespace and "." in module:  # A part of an extension.
        namespace = objects.loaded(module := module.rpartition(".")[0]) or {}
    version = (objects.loaded(module.partition(".")[0]) or {}).get("__version__")
    return _file_identity(namespace.get("__file__")), version if type(version) is str else None


@functools.cache
def core_modules() -> dict[str, None]:
    """Those that `import jax` and `import numpy` load. A module is listed when its import ends."""
    names, found = list(sys.modules), dict[str, None]()
    for package in ("numpy", "jax"):
        earlier = names[: names.index(package) + 1] if package in names else []
        found |= dict.fromkeys(sorted(n for n in earlier if n.partition(".")[0] == package))
    return found


def needs_a_guard(module: str) -> bool:
    """Whether a trusted module is imported only on demand, so that `of_core` leaves it out."""
    is_covered = tiers.is_standard(module) or module.partition(".")[0] in ("jaxcache", "jaxlib")
    return not is_covered and module not in core_modules()


@functools.cache
def of_core() -> str:
    paths = [(objects.loaded(name) or {}).get("__file__") for name in core_modules()]
    for package in ("_adapter", "_guards", "_shortcut"):
        for folder, _, names in sorted(os.walk(tiers.OWN_FOLDER + package)):
            paths += [os.path.join(folder, name) for name in sorted(names) if name.endswith(".py")]
    return blake3(marshal.dumps(list(map(_file_identity, paths)), 2)).hexdigest(16)
