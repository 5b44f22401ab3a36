"""A lowering that is put off, and done only if someone asks for the module."""

import dataclasses
import threading
from typing import Any

import numpy as np
from jax._src.interpreters import mlir

from jaxcache._adapter.lowering import constants
from jaxcache._adapter.lowering.job import Described, Job
from jaxcache._adapter.lowering.tokens import without_repeats
from jaxcache._adapter.origin import Origin, StandInModule


class Deferred:
    """It gives the module that lowering would have given when it was put off."""

    def __init__(self, job: Job, described: Described) -> None:
        # JAX keeps this for as long as the jaxpr lives, so only a copy of that may be in here.
        arguments = job.arguments | {"jaxpr": job.arguments["jaxpr"].replace(jaxpr=None)}
        self._job = dataclasses.replace(job, arguments=arguments)
        self._options = described.options
        self._arrays = [(each, without_repeats(each).tobytes()) for each in described.walk.writable]
        self._lock = threading.RLock()
        self.result: Any = None
        self.seconds = 0.0

    def lower(self) -> Any:
        with self._lock:
            if self.result is None:
                with self._options.restored():
                    self.result, self.seconds = self._with_arrays_as_they_were().lower()
                self._arrays.clear()
        return self.result

    def _with_arrays_as_they_were(self) -> Job:
        job, changed = self._job, {}
        for array, data in self._arrays:
            if (compact := without_repeats(array)).tobytes() != data:
                old = np.frombuffer(data, array.dtype).reshape(compact.shape)
                changed[id(array)] = np.broadcast_to(old, array.shape)
        if not changed:
            return job
        jaxpr = constants.replaced(job.arguments["jaxpr"], changed)
        return dataclasses.replace(job, arguments=job.arguments | {"jaxpr": jaxpr})


def in_place_of_a_lowering(origin: Origin, callbacks: list[Any]) -> Any:
    """What JAX expects of `lower_jaxpr_to_module`."""
    return mlir.LoweringResult(StandInModule(origin), [], callbacks, None)
