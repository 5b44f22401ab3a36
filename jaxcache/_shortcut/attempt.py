"""One first call's dealings with shortcuts: follow one if it holds, else trace and leave one."""

import contextlib
import gc
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxcache._adapter import executables, stablehlo
from jaxcache._adapter import values as jax_values
from jaxcache._adapter.calls import Call
from jaxcache._adapter.programs import Lowered, Program, Surroundings
from jaxcache._compile import head_start
from jaxcache._compile.key import entry_name
from jaxcache._declined import Declined
from jaxcache._events import Event
from jaxcache._faults import CacheError, describe_error
from jaxcache._shortcut import arrays, history, pickling, records
from jaxcache._shortcut.following import Follower, hardware
from jaxcache._shortcut.recorder import Recorder
from jaxcache._shortcut.records import Found, GuardList
from jaxcache._shortcut.subject import Subject
from jaxcache._store.store import Store


class Attempt:
    def __init__(
        self,
        store: Store,
        function: Callable[..., Any],
        jitted: Any,
        call: Call,
        depends_on: Sequence[object],
    ) -> None:
        self._store = store
        self._jitted = jitted
        self._call = call
        self._started, self._start = time.time(), time.perf_counter()
        self.reason = ""
        """Why this call is traced."""
        self.trace_seconds = self.lower_seconds = 0.0
        self.lowered: Lowered | None = None
        self.has_left_shortcut = False
        self._first: tuple[Any, ...] = ()
        self._second: Lowered | None = None
        self._recorder: Any = None
        self._recorded: Any = None
        self._found: Any = None
        self._first_reason = ""
        with _no_garbage_collection():
            self._subject = self._step(lambda: Subject(function, jitted, call, depends_on))

    def _step(self, step: Callable[[], Any]) -> Any:
        """Whatever goes wrong with a shortcut costs a trace, and nothing more."""
        try:
            return step()
        except CacheError:
            raise
        except Declined as reason:
            self.reason = str(reason)
        except Exception as error:
            self.reason = f"the shortcut failed ({describe_error(error)})"
        return None

    def _find(self, on_likely: Callable[[Found], None] | None = None) -> None:
        def find() -> Found:
            found = records.find(self._store, self._subject, on_likely)
            if isinstance(found, str):
                raise Declined(found or history.what_changed(self._store, self._subject))
            return found

        with _no_garbage_collection():
            self._found = self._subject and self._step(find)
        self._first_reason = self.reason

    def stored_key(self) -> str | None:
        """The key of the stored program that a valid shortcut leads to, if there is one."""
        self._find()
        if not self._found or self._store.settings.verify:
            return None
        key = self._found.header["key"]
        if self._store.get(entry_name(key)).entry is None:
            self.reason = "its program was evicted"
            return None
        records.share(self._store, self._subject, self._found.name, key)
        return key

    def follow(self) -> tuple[Program, Event] | None:
        if self._store.settings.verify:
            self._find()
            self.reason = "JAXCACHE_VERIFY is on" if self._found else self.reason
            return None
        follower = Follower(self._store)
        self._find(follower.expect)
        followed = self._found and self._step(lambda: follower.follow(self._found))
        if not followed:
            return None
        (program, compile_seconds), header = followed, self._found.header
        spent = time.perf_counter() - self._start
        return program, Event(
            function=self._subject.name,
            outcome="skipped",
            key=header["key"],
            started=self._started,
            load_seconds=spent,
            seconds_saved=max(0.0, header["trace_seconds"] + compile_seconds - spent),
        )

    def trace(self, compiles_next: bool = False) -> None:
        """Trace and lower. It raises only what tracing raises, or compiling if that comes next."""
        if self._subject and self._store.is_writable:
            self._recorder = self._step(lambda: Recorder(self._subject))
        self.lowered = self._recorder.record(self._lower) if self._recorder else self._lower()
        if not (self._recorder and self.lowered) or (doubt := self._step(self._doubt)) is None:
            return

        def conclude() -> None:
            self._recorded = self._step(lambda: self._conclude(doubt))

        if doubt and compiles_next:
            with head_start.before(conclude):
                self.lowered.compile()
        else:
            conclude()

    def compile(self) -> str | None:
        """Compile what was lowered, through the cache, and leave a shortcut to its key."""
        key = None
        if lowered := self.lowered:
            key = executables.key_of(lowered.compile())
            if self._found and self._store.settings.verify:
                self._verify(lowered, key)
            if key is None and self._recorded and self._second:
                # JAX compiled it before the cache was on, and what has run may not serialize.
                key = executables.key_of(self._second.compile())
            if self._recorded:
                self._step(lambda: self._save(key, lowered.surroundings()))
        return key

    def annotate(self, event: Event) -> None:
        event.started, event.trace_reason = self._started, self.reason
        event.trace_seconds, event.lower_seconds = self.trace_seconds, self.lower_seconds
        if "StableHLO" in event.reason or "constant" in event.reason:
            is_the_cause = self._first_reason.endswith(" changed") or " -> " in self._first_reason
            if is_the_cause and event.outcome == "miss":
                event.reason = f"{self._first_reason}; {event.reason}"

    def _lower(self) -> Lowered | None:
        start = time.perf_counter()
        traced = self._jitted.trace(*self._call.args, **self._call.kwargs)
        middle = time.perf_counter()
        # If lowering fails, the call that follows fails the same way, in JAX's own words.
        lowered = self._step(lambda: Lowered(traced))
        self.trace_seconds += middle - start
        self.lower_seconds += time.perf_counter() - middle
        return lowered

    def _doubt(self) -> str:
        """Why a second trace is needed, if it is."""
        self._recorder.check()
        doubt = self._recorder.reason_to_doubt() or ""
        if doubt:
            self._first = _substance(self.lowered)  # Before the compiler gets the module.
        return doubt

    def _conclude(self, doubt: str) -> GuardList:
        recorder = self._recorder
        if doubt:
            try:
                self._second = recorder.record_again(self._lower)
                recorder.check()
            except Declined as reason:
                raise Declined(f"{doubt}, and {reason}") from None
            if _substance(self._second) != self._first:
                raise Declined(f"{doubt}, and a fresh trace gives another program")
        values = recorder.guards()
        return GuardList(tuple(values), tuple(values.values()), recorder.reader.hints)

    def _save(self, key: str | None, around: Surroundings) -> None:
        if key is None or entry_name(key) not in self._store:
            raise Declined("its program is not stored")
        payload = pickling.dumps(around, self._recorder.fingerprinter)
        header = {
            "key": key,
            "hardware": hardware(around),
            "trace_seconds": (self.trace_seconds + self.lower_seconds) / (2 if self._second else 1),
        }
        history.remember(self._store, self._subject, key)
        records.save(self._store, self._subject, self._recorded, header, payload)
        self.has_left_shortcut = True

    def _verify(self, lowered: Lowered, key: str | None) -> None:
        around = self._step(lambda: pickling.loads(self._found.payload, self._found.fingerprinter))
        if around is None or key is None or hardware(around) != self._found.header["hardware"]:
            return
        has_same_constants = _digests(lowered.constants) == _digests(around.constants)
        if key != self._found.header["key"] or not has_same_constants:
            self._store.remove(self._found.name)
            raise CacheError(
                f"The shortcut for {self._subject.name!r} passed all its guards, but tracing gives "
                "another program. The function reads something that jaxcache cannot see: name it "
                "in depends_on, or pass skip_tracing=False."
            )


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The walk's short-lived tuples would set off a full collection, which outlasts the walk."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _digests(constants: list[Any]) -> list[bytes]:
    return [arrays.content_digest(jax_values.to_host(constant)) for constant in constants]


def _substance(lowered: Lowered | None) -> tuple[Any, ...]:
    if lowered is None:
        return ()
    return stablehlo.canonical_bytes(lowered.module), _digests(lowered.constants), lowered.out_tree
