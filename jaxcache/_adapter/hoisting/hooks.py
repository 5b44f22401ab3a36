"""Stands in front of the step in which JAX lays out a program's arguments and has it lowered."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax._src import dtypes
from jax._src.interpreters import mlir, partial_eval, pxla

from jaxcache._adapter import authors, backends, by_name, origin
from jaxcache._adapter.hoisting import packs, rewrite
from jaxcache._adapter.hoisting.survey import Constant
from jaxcache._base.errors import Declined


@dataclasses.dataclass(frozen=True)
class Program:
    lower_sharding_computation: Callable[..., Any]
    arguments: dict[str, Any]

    @property
    def function(self) -> str:
        return self.arguments["fun_name"]

    @functools.cached_property
    def jaxpr(self) -> Any:
        """Without dead code, as when a run with hoisting off notes its constants."""
        closed = self.arguments["closed_jaxpr"]
        if self.arguments.get("keep_unused", True):  # From jax 0.12.2, the caller removes it.
            return closed
        used = [True] * len(closed.jaxpr.outvars)
        live, _, _ = partial_eval.dce_jaxpr_consts(closed.jaxpr, used, instantiate=True)
        return closed.replace(jaxpr=live, consts=closed.consts)

    @property
    def is_jaxs_own(self) -> bool:
        return not authors.of_jaxpr(self.arguments["closed_jaxpr"]).source

    def lower(self) -> Any:
        return self.lower_sharding_computation(**self.arguments)

    def lower_with_hidden(self, constants: Sequence[Constant]) -> Any:
        jaxpr, values = rewrite.hoisted(self.jaxpr, constants)
        parameters = mlir.LoweringParameters(hoist_constants_as_args=True)
        changes = {"closed_jaxpr": jaxpr, "lowering_parameters": parameters}
        lowered = self.lower_sharding_computation(**self.arguments | changes)
        if backends.is_compile_only(lowered.compile_args["backend"]):
            raise Declined("it is compiled for hardware that is not here")
        # Their dtypes are fixed now, since a compiled program may be called where x64 is off.
        lowered.const_args = [
            dtypes.canonicalize_value(values[each]) if type(each) is packs.Pack else each
            for each in lowered.const_args
        ]
        return lowered


def origin_of(lowered: Any) -> origin.Origin | None:
    return origin.of(lowered._hlo)


def install(lower: Callable[[Program], Any]) -> None:
    """`lower` returns what one of `Program`'s two methods does."""
    packs.install()
    original = pxla.lower_sharding_computation

    @functools.wraps(original)
    def lower_sharding_computation(*args: Any, **kwargs: Any) -> Any:
        given = by_name.received(original, args, kwargs)
        is_usual = given["lowering_parameters"] == mlir.LoweringParameters()  # Not so for export.
        program = Program(original, given)
        return lower(program) if is_usual and not given["lowering_platforms"] else program.lower()

    place = pxla.MeshExecutable.shard_const_args

    @functools.wraps(place)
    def shard_const_args(*args: Any) -> Any:
        with jax.transfer_guard("allow"):  # The program itself asked for no transfer.
            return place(*args)

    pxla.lower_sharding_computation = lower_sharding_computation
    pxla.MeshExecutable.shard_const_args = shard_const_args
