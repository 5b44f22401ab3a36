"""The calls whose trace a program needs later anyway, as in `f(x)` and then `grad(f)(x)`.

To skip such a call spares nothing, and its guards take time to check.
"""

import functools
import hashlib
from typing import Any

from jaxcache._adapter import calls
from jaxcache._adapter import values as jax_values
from jaxcache._adapter.calls import Call
from jaxcache._adapter.jitted import Jit
from jaxcache._base.own_work import own_work
from jaxcache._shortcut.watch_list import WatchList
from jaxcache._store.store import Store

DEAR_CHECK_SECONDS = 0.1
"""A quicker check is made whether or not it spares anything."""


class LaterUses:
    def __init__(self) -> None:
        self._list = functools.cache(functools.partial(WatchList, topic="traced later"))
        self._awaited: dict[int, dict[int, tuple[Store, str]]] = {}
        """By the function's address, and the hash of the call. A mix-up only costs time."""

    def is_expected(self, store: Store, jit: Jit, call: Call) -> bool:
        """Whether the last run had one. Unless this run has one too, the next expects none."""
        return store.is_writable and self._list(store).should_watch(_name(jit, call), False)

    def look_out_for(self, store: Store, jit: Jit, call: Call) -> None:
        awaited = self._awaited.setdefault(id(jit.function), {})
        awaited[hash(call.trace_key)] = store, _name(jit, call)

    def note(self, jit: Jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """JAX is asked for this trace."""
        if awaited := self._awaited.get(id(jit.function)):
            with own_work():
                if found := awaited.pop(hash(calls.trace_key(jit, args, kwargs)), None):
                    self._list(found[0]).learn(found[1], is_wanted=True)


def _name(jit: Jit, call: Call) -> str:
    types = " ".join(map(jax_values.aval_text, call.avals))
    return f"{jit.name} {hashlib.sha256(types.encode()).hexdigest()[:16]}"
