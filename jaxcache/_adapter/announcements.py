"""The log lines and monitoring events that JAX gives when its own cache hits.

Tests that catch recompiles count these, so they must come however much work a hit has spared.
"""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import jax
from jax._src import compiler, dispatch
from jax._src.interpreters import pxla

_EVENTS = "/jax/compilation_cache"


def hit(function: str, key: str, compile_seconds: float, load_seconds: float) -> None:
    jax.monitoring.record_event(f"{_EVENTS}/compile_requests_use_cache")
    compiler.log_persistent_cache_hit(f"jit_{function}", key)
    jax.monitoring.record_event(f"{_EVENTS}/cache_hits")
    record = jax.monitoring.record_event_duration_secs
    record(f"{_EVENTS}/compile_time_saved_sec", compile_seconds - load_seconds)
    record(f"{_EVENTS}/cache_retrieval_time_sec", load_seconds)


@contextlib.contextmanager
def compiling(function: str, executable: Any) -> Iterator[None]:
    """For a call whose trace was skipped, which JAX's own steps never see."""
    level = logging.WARNING if jax.config.jax_log_compiles else logging.DEBUG  # type: ignore[attr-defined]
    name, types, placements = f"jit({function})", executable.in_avals, executable._in_shardings
    text = "Compiling %s with global shapes and types %s. Argument mapping: %s."
    pxla.logger.log(level, text, name, tuple(types), tuple(placements))
    text = "Finished XLA compilation of {fun_name} in {elapsed_time:.9f} sec"
    with dispatch.log_elapsed_time(text, fun_name=name, event=dispatch.BACKEND_COMPILE_EVENT):
        yield
