"""Stands in front of JAX's lowering, behind its caches in memory.

All else is left to JAX, which so works out shardings, layouts and the arguments to keep from this
trace, and logs "Compiling" as ever.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

from jax._src import compiler, dispatch
from jax._src.interpreters import mlir, pxla

from jaxcache._adapter import backends, bare_traces, by_name, origin
from jaxcache._adapter.lowering import rules, trial
from jaxcache._adapter.lowering.job import Job
from jaxcache._adapter.lowering.options import Options
from jaxcache._base.signals import suppress


class _Local(threading.local):
    timer: Callable[[], Any] | None = None
    """The one that JAX has just asked for, around the lowering of a jitted function."""


_local = _Local()


def install(lower: Callable[[Job], Any]) -> None:
    """`lower` returns what `Job.lower` does, or something in its place."""
    trial.install()
    bare_traces.install()
    backends.when_cleared(Options.forget)
    with suppress(Exception):  # It would fail again for each program, with a reason.
        rules.take_stock()
        Options.now()
    timer, original = dispatch.log_elapsed_time, mlir.lower_jaxpr_to_module
    is_large = compiler.use_detailed_logging

    @functools.wraps(timer, updated=())
    def log_elapsed_time(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("event") != dispatch.JAXPR_TO_MLIR_MODULE_EVENT:
            return timer(*args, **kwargs)
        _local.timer = functools.partial(timer, *args, **kwargs)  # Run only if we do lower.
        return contextlib.nullcontext()

    @functools.wraps(original)
    def lower_jaxpr_to_module(*args: Any, **kwargs: Any) -> Any:
        jaxs_timer, _local.timer = _local.timer, None
        if jaxs_timer is None:
            return original(*args, **kwargs)
        return lower(Job(original, by_name.received(original, args, kwargs), jaxs_timer))

    @functools.wraps(is_large)
    def use_detailed_logging(module: Any) -> bool:
        return type(module) is origin.StandInModule or is_large(module)

    @functools.wraps(pxla.MeshComputation.stablehlo)
    def stablehlo(computation: Any) -> Any:
        return origin.real(computation._hlo)

    dispatch.log_elapsed_time, mlir.lower_jaxpr_to_module = log_elapsed_time, lower_jaxpr_to_module
    compiler.use_detailed_logging, pxla.MeshComputation.stablehlo = use_detailed_logging, stablehlo
