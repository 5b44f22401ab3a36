"""Times the traces that JAX does not: those of a `scan`, `while_loop` or `cond` outside any jit."""

import functools
import threading
import time
from typing import Any

from jax._src.interpreters import partial_eval


class _Local(threading.local):
    is_tracing = False
    seconds = 0.0


_local = _Local()


def take_seconds() -> float:
    """Spent on such traces since the last call."""
    seconds, _local.seconds = _local.seconds, 0.0
    return seconds


def install() -> None:
    original = partial_eval.trace_to_jaxpr

    @functools.wraps(original, updated=())
    def trace_to_jaxpr(*args: Any, **kwargs: Any) -> Any:
        if _local.is_tracing:
            return original(*args, **kwargs)
        start, _local.is_tracing = time.perf_counter(), True
        try:
            return original(*args, **kwargs)
        finally:
            _local.is_tracing = False
            if getattr(args[2] if len(args) > 2 else None, "traced_for", "jit") != "jit":
                _local.seconds += time.perf_counter() - start

    methods = (name for name in dir(original) if name.startswith(("cache_", "evict_")))
    vars(trace_to_jaxpr).update({name: getattr(original, name) for name in methods})
    partial_eval.trace_to_jaxpr = trace_to_jaxpr
