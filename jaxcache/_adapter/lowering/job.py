"""One call of JAX's `lower_jaxpr_to_module`, whose arguments are all that it is told."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from jax._src import core

from jaxcache._adapter import backends
from jaxcache._adapter.lowering import options, rules, walk
from jaxcache._adapter.lowering.options import Options
from jaxcache._adapter.lowering.tokens import digest
from jaxcache._adapter.lowering.walk import Walk
from jaxcache._base.errors import Declined


class Described(NamedTuple):
    digest: bytes
    """Of all that lowering reads, but for what the opaque equations lower to."""
    walk: Walk
    options: Options


@dataclasses.dataclass(frozen=True)
class Job:
    lower_jaxpr_to_module: Callable[..., Any]
    arguments: dict[str, Any]
    timer: Callable[[], contextlib.AbstractContextManager[object]]
    """JAX's own, which logs the lowering and tells its listeners."""

    @property
    def function(self) -> str:
        return self.arguments["module_name"].removeprefix("jit(").removesuffix(")")

    @property
    def jaxpr(self) -> Any:
        return self.arguments["jaxpr"]

    @property
    def backend(self) -> Any:
        return self.arguments["backend"]

    @property
    def platform(self) -> str:
        return self.arguments["platforms"][0]

    @property
    def is_for_running_here(self) -> bool:
        """Not so for `jax.export`, or for a platform or hardware that is elsewhere."""
        parameters, backend = self.arguments["lowering_parameters"], self.backend
        if parameters.for_export or parameters.override_lowering_rules or backend is None:
            return False
        here, is_real = backends.lowering_platform(backend), not backends.is_compile_only(backend)
        return is_real and tuple(self.arguments["platforms"]) == (here,)

    def describe(self) -> Described:
        """Raises Declined if no digest can stand for the module."""
        if option := options.option_that_needs_the_module():
            raise Declined(f"{option} is on")
        jaxpr, in_force = self.jaxpr, Options.now()
        count = self.arguments["num_const_args"]
        hidden = [value for value, _ in core.jaxpr_const_args(jaxpr.jaxpr)] if count else []
        own_rules = rules.for_platform(self.platform)
        found = Walk(own_rules, hidden)
        # The names of the arguments go into source locations alone.
        read = {k: v for k, v in self.arguments.items() if k not in ("backend", "arg_names")}
        facts = own_rules.digest, in_force.digest, walk.program_digest(found, read)
        return Described(digest(facts), found, in_force)

    def lower(self) -> tuple[Any, float]:
        """JAX's result, and the seconds that it took."""
        start = time.perf_counter()
        with self.timer():
            result = self.lower_jaxpr_to_module(**self.arguments)
        return result, time.perf_counter() - start
