"""What ties the processes of one run together: two variables that its children inherit."""

import json
import os
import time
from collections.abc import Iterator

from jaxcache._base.events import Event, Stats, add_up, counts_of
from jaxcache._base.signals import suppress

_STARTED, _TALLIES = "_JAXCACHE_RUN_STARTED", "_JAXCACHE_RUN_TALLIES"
_IMPORTED_NS = time.time_ns()


def started_ns() -> int:
    """When this run began, which also serves as its name. No entry was used before that."""
    inherited = os.environ.get(_STARTED, "")
    return int(inherited) if inherited.isdecimal() else _IMPORTED_NS


def variables(tally: str | None = None) -> dict[str, str]:
    """The environment that starts a run, or goes on with the one that this process is in."""
    found = {_STARTED: str(started_ns())}
    if tally:
        found[_TALLIES] = os.pathsep.join([*_tallies(), tally])
    return found


def _tallies() -> Iterator[str]:
    return filter(None, os.environ.get(_TALLIES, "").split(os.pathsep))


def add_to_tallies(event: Event) -> None:
    """At once, and apart from the cache: the process may be killed, and the cache read-only."""
    for path in _tallies():
        with suppress(OSError):
            fd = os.open(path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(fd, f"{json.dumps(counts_of(vars(event)))}\n".encode())
            finally:
                os.close(fd)


def read_tally(path: str) -> Stats:
    stats = Stats()
    with open(path) as lines:
        for line in lines:
            with suppress(ValueError):  # A line cut short by a full disk.
                add_up(stats, json.loads(line))
    return stats
