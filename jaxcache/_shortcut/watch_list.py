"""Which traces are worth watching though they get no shortcut, as for `eval_shape`.

A later call can only use such a trace if it was watched. Most are never used again, so each program
keeps a note of those that were.
"""

import collections
import hashlib
import os
import sys

from jaxcache._store.store import Store

_MAX_NAMES, _MAX_TRIALS = 1_000, 4


class WatchList:
    def __init__(self, store: Store, topic: str = "watch") -> None:
        program = os.path.basename(sys.argv[0]) if sys.argv else ""
        self._store = store
        self._note = f"{hashlib.sha256(ascii((topic, program)).encode()).hexdigest()}.subject"
        entry = store.get(self._note, remote=False).entry
        self._known: dict[str, bool] = entry.header.get("watch", {}) if entry else {}
        self._written = self._known
        self._learnt: dict[str, bool] = {}
        self._watched = collections.Counter[str]()

    def should_watch(self, name: str, if_new: bool) -> bool:
        is_trial = if_new and name not in self._known and self._watched[name] < _MAX_TRIALS
        if is_watched := is_trial or self._known.get(name, False):
            self._watched[name] += 1
            self.learn(name, self._learnt.get(name, False))  # Unwanted, unless a call uses it.
        return is_watched

    def learn(self, name: str, is_wanted: bool) -> None:
        self._learnt[name] = is_wanted
        if self._written.get(name) != is_wanted:
            self._store.journal.at_next_flush(self._write)

    def _write(self) -> None:
        names = dict(list((self._known | self._learnt).items())[-_MAX_NAMES:])
        if names != self._written:
            self._written = names
            self._store.put(self._note, {"watch": names}, b"", remote=False)
