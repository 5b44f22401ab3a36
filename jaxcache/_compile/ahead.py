"""Loads the programs of a playlist in threads, while Python is busy. Loading releases the GIL.

A program that is loaded ahead and never called gives no warning, and does not count as used.
"""

import collections
import dataclasses
import functools
import threading
from collections.abc import Sequence
from typing import Any

from jaxcache._adapter import executables
from jaxcache._base.signals import suppress
from jaxcache._compile.key import entry_name
from jaxcache._compile.playlist import Track
from jaxcache._compile.stored_program import StoredProgram
from jaxcache._store.store import Store

# The most that waits to be taken, and for how long.
MOST_BYTES, MOST_PROGRAMS, _PATIENCE = 2**27, 256, 60.0
# While XLA parses a program, it is in memory this many times over. Measured on CPU.
_COPIES_WHILE_LOADING = 4
_PASSED_OVER = 64
"""A track that the program has gone past by so many will not be asked for."""
_LARGE = 2**18
_XLA_STACK = 2**23


@dataclasses.dataclass(eq=False)
class Guess:
    track: Track
    position: int
    devices: tuple[Any, ...] = ()
    callbacks: Sequence[Any] = ()
    """Each is pointed at the program's own when the guess is taken."""
    program: StoredProgram | None = None
    executable: Any = None
    is_done: bool = False

    @property
    def bytes_taken(self) -> int:
        """On the host and the devices: the entry, the program, and its constants on each device."""
        copies = 2 + len(self.track.device_ids) + _COPIES_WHILE_LOADING * (not self.is_done)
        return self.track.size * copies


class Ahead:
    def __init__(self, store: Store, tracks: list[Track], is_remote: bool) -> None:
        self._store = store
        self._is_remote = is_remote
        self._changed = threading.Condition()
        guesses = (Guess(track, position) for position, track in enumerate(tracks))
        self._waiting = {each.track.key: each for each in guesses if each.bytes_taken <= MOST_BYTES}
        self._begun: dict[str, Guess] = {}
        self._bytes = self._position = self._in_xla = 0
        self._is_stopped = False

    def start(self) -> None:
        """A large program has threads of its own, so that it need not wait for its turn."""
        threading.stack_size(stack := threading.stack_size())  # To ask is to reset it.
        if 0 < stack < _XLA_STACK or not threading.main_thread().is_alive():
            return
        for is_large, threads in ((True, 8 if self._is_remote else 1), (False, 2)):
            guesses = (g for g in self._waiting.values() if (g.track.size > _LARGE) == is_large)
            queue = collections.deque(guesses)
            for _ in range(min(threads, len(queue))):
                thread = threading.Thread(None, self._work, "jaxcache-ahead", [queue], daemon=True)
                with suppress(RuntimeError):  # No more threads.
                    thread.start()

    def take(self, key: str, devices: Sequence[Any], callbacks: Sequence[Any]) -> Guess | None:
        """It waits only for a load of this very program."""
        with self._changed:
            if not (guess := self._waiting.pop(key, None) or self._begun.get(key)):
                return None
            self._position = guess.position
            self._changed.wait_for(lambda: guess.is_done or key not in self._begun)
            is_ours = self._drop(guess)
            for old in [each for each in self._begun.values() if self._is_passed(each)]:
                self._drop(old)
            self._changed.notify_all()
        fits = guess.devices == tuple(devices) and len(guess.callbacks) == len(callbacks)
        if not (is_ours and fits and guess.executable and all(map(callable, callbacks))):
            return None
        for stand_in, callback in zip(guess.callbacks, callbacks, strict=True):
            stand_in.__setstate__((callback, (), None, None))
        return guess

    def stop(self) -> None:
        """A thread that is inside XLA when the interpreter ends would abort the process."""
        with self._changed:
            self._is_stopped = True
            self._waiting.clear()
            self._begun.clear()
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._in_xla)

    def _is_passed(self, guess: Guess) -> bool:
        return guess.position < self._position - _PASSED_OVER

    def _hold(self, guess: Guess) -> None:
        self._begun[guess.track.key] = guess
        self._bytes += guess.bytes_taken

    def _drop(self, guess: Guess) -> bool:
        is_held = self._begun.pop(guess.track.key, None) is not None
        self._bytes -= guess.bytes_taken * is_held
        return is_held

    def _work(self, queue: "collections.deque[Guess]") -> None:
        while guess := self._next(queue):
            with suppress(Exception):  # If it is needed, it will fail again, aloud.
                self._load(guess)
            with self._changed:
                is_held = self._drop(guess)
                guess.is_done = True
                if is_held:
                    self._hold(guess)
                self._changed.notify_all()
            del guess

    def _next(self, queue: "collections.deque[Guess]") -> Guess | None:
        with self._changed:
            while not self._is_stopped and (queue or self._begun):
                guess = queue[0] if queue else None
                if guess and (guess.track.key not in self._waiting or self._is_passed(guess)):
                    queue.popleft()
                elif guess and self._has_room_for(guess):
                    self._hold(self._waiting.pop(guess.track.key))
                    return queue.popleft()
                elif not self._changed.wait(_PATIENCE):
                    self.stop()
        return None

    def _has_room_for(self, guess: Guess) -> bool:
        return self._bytes + guess.bytes_taken <= MOST_BYTES and len(self._begun) < MOST_PROGRAMS

    def _load(self, guess: Guess) -> None:
        track, name, store = guess.track, entry_name(guess.track.key), self._store
        if store.crashes.count(name) or not (entry := store.peek(name, remote=self._is_remote)):
            return
        program = StoredProgram(store, name, entry)
        del entry
        guess.callbacks = [functools.partial(_unbound) for _ in range(track.callbacks)]
        with self._changed:
            if track.key not in self._begun:
                return
            self._in_xla += 1
        try:
            guess.program, guess.devices = program, executables.devices(*track[1:3])
            guess.executable = program.load(
                guess.devices[0].client, guess.devices, None, guess.callbacks
            )
        finally:
            with self._changed:
                if self._is_stopped:
                    guess.executable, guess.devices = None, ()
                self._in_xla -= 1
                self._changed.notify_all()


def _unbound(*_: object) -> None:
    raise RuntimeError("A program that was loaded ahead ran before it was taken.")
