"""What all processes did with a directory: totals, the latest misses and the latest runs.

It is one entry, which each process brings up to date a few seconds after a first call, and at exit.
Losing some of it costs statistics only, so nothing here warns, raises or waits for long.
"""

import dataclasses
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from jaxcache._base import runs
from jaxcache._base.events import Event, explanation
from jaxcache._base.settings import Settings
from jaxcache._base.signals import suppress, unless_signalled
from jaxcache._store import entry
from jaxcache._store.directory import Directory
from jaxcache._store.eviction import NOTES_SHARE
from jaxcache._store.locks import attempts

NAME = f"{'0' * 64}.journal"
_DELAY, _PATIENCE = 10.0, 1.0
_MISSES_KEPT, _RUNS_KEPT, _EVENTS_PER_RUN = 500, 3, 5000


@dataclasses.dataclass
class Run:
    """One process, or all those under one `jaxcache run` or `pytest --jaxcache`."""

    started_ns: int
    command: str
    batches: list[bytes] = dataclasses.field(default_factory=list)
    """Events stay packed, since a writer only appends to them."""
    count: int = 0

    def events(self) -> list[dict[str, Any]]:
        return [event for batch in self.batches for event in entry.unpack(batch)]


@dataclasses.dataclass
class Pages:
    totals: dict[str, float] = dataclasses.field(default_factory=dict)
    bound: float | None = None
    """The last writer's size bound, which a program may have set in its code."""
    misses: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    runs: list[Run] = dataclasses.field(default_factory=list)


def read(directory: Directory, secret: str) -> Pages:
    try:
        found = entry.decode(NAME, directory.read(NAME) or b"", secret)
        misses, runs = entry.unpack(found.payload())
        return Pages(found.header["totals"], found.header["bound"], misses, [Run(*r) for r in runs])
    except unless_signalled(
        OSError, entry.DamagedEntry, entry.UntrustedEntry, KeyError, TypeError, ValueError
    ):
        return Pages()


class Journal:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._directory = Directory(settings.directory, settings.max_size, patience=_PATIENCE)
        self._lock = threading.Lock()
        self._pending: list[Event] = []
        self._other_notes: dict[Callable[[], None], None] = {}
        self._timer: threading.Timer | None = None
        self._has_begun = False

    def add(self, event: Event) -> None:
        self._pending.append(event)
        self._flush_soon()

    def at_next_flush(self, write_note: Callable[[], None]) -> None:
        """For another note that is too often changed to be written each time."""
        self._other_notes[write_note] = None
        self._flush_soon()

    def _flush_soon(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            with suppress(OSError):
                self._directory.layout.prepare()
        if self._timer is None:
            self._timer = timer = threading.Timer(_DELAY, self.flush)
            timer.daemon, timer.name = True, "jaxcache-journal"
            with suppress(RuntimeError):  # No new threads at shutdown.
                timer.start()

    def flush(self) -> None:
        if not self._has_begun:
            return
        with self._lock:
            timer, self._timer = self._timer, None
            if timer:
                timer.cancel()
            events = [self._pending.pop(0) for _ in range(len(self._pending))]
            with suppress(OSError, OverflowError):
                # Raises if the cache was removed, as a temporary one is. It must stay gone.
                self._directory.layout.inspect()
                while self._other_notes:
                    self._other_notes.popitem()[0]()
                for _ in attempts(_PATIENCE, longest_pause=0.01) if events else ():
                    if lock := self._directory.try_lock(NAME):
                        try:
                            return self._append(events)
                        finally:
                            lock.remove()

    def _append(self, events: list[Event]) -> None:
        pages = read(self._directory, self._settings.secret)
        totals = pages.totals
        for event in events:
            totals[event.outcome] = totals.get(event.outcome, 0) + 1
            totals["seconds_saved"] = totals.get("seconds_saved", 0) + event.seconds_saved
        started_ns = runs.started_ns()
        rows = [vars(event) | {"process": os.getpid(), "run": started_ns} for event in events]
        misses = [*pages.misses, *itertools.compress(rows, map(explanation, events))]
        # Eager operations come by the hundred, and must not push the user's functions out.
        small = [row for row in misses if row.get("is_jaxs_own")][-_MISSES_KEPT // 2 :]
        others = [row for row in misses if not row.get("is_jaxs_own")][len(small) - _MISSES_KEPT :]
        pages.misses = sorted(small + others, key=lambda row: row["started"])
        run = next((run for run in pages.runs if run.started_ns == started_ns), None)
        run = run or Run(started_ns, os.path.basename((sys.argv or [""])[0]))
        if run.count < _EVENTS_PER_RUN:
            run.batches.append(entry.pack(rows[: _EVENTS_PER_RUN - run.count]))
        run.count += len(rows)
        pages.runs = [*(other for other in pages.runs if other is not run), run][-_RUNS_KEPT:]
        self._write(pages)

    def _write(self, pages: Pages) -> None:
        bound = self._settings.max_size
        header = {"totals": pages.totals, "bound": bound, "updated": time.time()}
        while True:
            payload = entry.pack([pages.misses, [list(vars(run).values()) for run in pages.runs]])
            pieces = entry.encode(NAME, header, payload, self._settings.secret)
            if sum(map(len, pieces)) <= bound * NOTES_SHARE / 2:
                return self._directory.write(NAME, pieces)
            if len(pages.runs) > 1:
                del pages.runs[0]
            elif pages.runs[0].batches:
                pages.runs[0].batches.clear()
            elif pages.misses:
                del pages.misses[: len(pages.misses) // 2 + 1]
            else:
                return None
