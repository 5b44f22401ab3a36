"""The calls of one `cached_jit` function that JAX's C++ dispatcher cannot make alone.

Those are the first call with each signature, calls under a transformation, and every call of a
program with effects.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from jaxcache._adapter import ambient, calls, dispatch, hooks
from jaxcache._adapter.calls import Call
from jaxcache._adapter.dispatch import CallResult
from jaxcache._adapter.programs import Program
from jaxcache._compile import activation, reporting
from jaxcache._compile.compilation import Delegate
from jaxcache._events import Event
from jaxcache._shortcut.attempt import Attempt
from jaxcache._store.store import Store


class Calls:
    def __init__(
        self,
        function: Callable[..., Any],
        jitted: Any,
        skip_tracing: bool,
        depends_on: Sequence[object],
    ) -> None:
        self._function = function
        self._jitted = jitted
        self._skip_tracing = skip_tracing
        self._depends_on = depends_on
        # For a signature that was traced, why. JAX then remembers its program by itself.
        self._programs: dict[Hashable, Program | str] = {}
        self.dispatcher = dispatch.with_slow_path(jitted, self._slow_path)
        dispatch.clear_with_jaxs_caches(self)

    def cache_clear(self) -> None:
        self._programs.clear()
        dispatch.clear(self.dispatcher)

    def _slow_path(self, /, *args: Any, **kwargs: Any) -> CallResult:
        store = activation.current_store()
        if store is None:
            return dispatch.call_as_jax_would(self._jitted, args, kwargs)
        reason, call = self.reason_to_trace(store), None
        if dispatch.is_under_transformation():
            activation.adopt(self._jitted.__name__)
            reason = "it is called under a transformation"
        elif not reason:
            call = calls.parse(self._jitted, args, kwargs)
            reason = "its arguments are not all plain arrays"
        if call is not None and call.is_runnable:
            program = self._programs.get(call.identity)
            if program is None:
                program = self._programs[call.identity] = self._first_call(store, call)
            if isinstance(program, Program):
                return program.run(self._function, call)
            reason = program
        with self.reporting(store, lambda event: setattr(event, "trace_reason", reason)):
            return dispatch.call_as_jax_would(self._jitted, args, kwargs)

    def reason_to_trace(self, store: Store) -> str:
        if not self._skip_tracing:
            return "skip_tracing is False"
        if not store.settings.skip_tracing:
            return "JAXCACHE_SKIP_TRACING is off"
        option = ambient.option_that_needs_a_trace()
        return f"{option} is on" if option else ""

    def attempt(self, store: Store, call: Call) -> Attempt:
        return Attempt(store, self._function, self._jitted, call, self._depends_on)

    def _first_call(self, store: Store, call: Call) -> Program | str:
        attempt = self.attempt(store, call)
        if followed := attempt.follow():
            reporting.publish(store, followed[1])
            return followed[0]
        with self.reporting(store, attempt.annotate):
            attempt.trace(compiles_next=True)
            attempt.compile()
        return attempt.reason

    @contextlib.contextmanager
    def reporting(
        self, store: Store, annotate: Callable[[Event], None], delegate: Delegate | None = None
    ) -> Iterator[list[Event]]:
        """Cache the compiles in the block. Their events wait, since a reason may come after."""
        events: list[Event] = []
        try:
            with activation.covering(events.append, delegate):
                yield events
        finally:
            for event in events:
                if hooks.letters(event.function) == hooks.letters(self._jitted.__name__):
                    annotate(event)
                reporting.publish(store, event)
