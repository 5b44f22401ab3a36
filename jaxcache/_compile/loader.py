"""From an exact key to a running executable."""

import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxcache._adapter import executables
from jaxcache._base import own_work
from jaxcache._base.errors import CacheError, describe_error, logger
from jaxcache._base.signals import unless_signalled
from jaxcache._compile.ahead import Ahead
from jaxcache._compile.key import entry_name
from jaxcache._compile.playlist import Playlist, Track
from jaxcache._compile.stored_program import StoredProgram
from jaxcache._compile.unfit_backends import UnfitBackends
from jaxcache._store import crashes
from jaxcache._store.store import Store

_KILLED = {
    crashes.CONDEMNED: "killed two processes in a row while they loaded it",
    crashes.BANNED: "kills the process that loads it, even when it is compiled anew",
}


class Loaded(NamedTuple):
    key: str
    executable: Any
    compile_seconds: float
    load_seconds: float
    is_borrowed: bool = False
    """Whether it was compiled for other devices of the same kind."""


class Loader:
    def __init__(self, store: Store, may_guess: bool) -> None:
        self.store = store
        self.unfit_backends = UnfitBackends(store)
        self._may_guess = may_guess
        self._first = threading.Lock()
        self._playlist: Playlist | None = None
        self._ahead: Ahead | None = None

    def begin(self) -> None:
        """Load ahead from now on. Call it only when the program is about to start the backend."""
        if not self._first.acquire(blocking=False):
            return
        try:
            with own_work.own_work():
                self.store.resume_uploads()
                self._playlist = playlist = Playlist(self.store)
            if self._may_guess:
                self._ahead = Ahead(self.store, playlist.last, playlist.is_remote)
                self._ahead.start()
        except CacheError:
            raise
        except unless_signalled(Exception) as error:
            logger.debug("Nothing is loaded ahead: %s", describe_error(error))

    def stop_guessing(self) -> None:
        self._may_guess = False
        if self._ahead:
            self._ahead.stop()

    def close(self) -> None:
        self.stop_guessing()
        if self._playlist:
            self._playlist.close()

    def load(
        self,
        key: str,
        backend: Any,
        devices: Sequence[Any],
        options: Any,
        callbacks: Sequence[Any],
        remote: bool = True,
    ) -> Loaded | str:
        """The executable, or what was wrong with its entry ("" if there was none)."""
        self.begin()
        start, store, name = time.perf_counter(), self.store, entry_name(key)
        guess = self._ahead.take(key, devices, callbacks) if self._ahead else None
        if guess and guess.program:
            store.note_use(name)
            program, executable = guess.program, guess.executable
        elif (count := store.crashes.count(name)) in _KILLED:
            return store.drop(name, _KILLED[count])
        else:
            entry, problem = store.get(name, remote=remote)
            if entry is None:
                return problem
            try:
                program = StoredProgram(store, name, entry)
                del entry
                executable = program.load(backend, devices, options, callbacks)
            except unless_signalled(Exception) as error:
                return store.drop(name, f"failed to load ({describe_error(error)})")
        executables.set_provenance(executable, executables.Provenance(key, program.payload))
        self.note_use(key, devices, callbacks, program.size)
        seconds = (program.compile_seconds, time.perf_counter() - start)
        return Loaded(key, executable, *seconds, program.is_borrowed(devices))

    def note_use(
        self, key: str, devices: Sequence[Any], callbacks: Sequence[Any], size: int
    ) -> None:
        """Have the next run load it ahead, unless other hosts have a say in that."""
        is_local = all(each.process_index == each.client.process_index() for each in devices)
        if self._playlist and is_local and all(map(callable, callbacks)):
            ids = tuple(each.id for each in devices)
            platform = next(iter(devices)).client.platform
            self._playlist.add(Track(key, platform, ids, len(callbacks), size))
