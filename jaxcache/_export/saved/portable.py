"""From a trace to portable StableHLO, with its weights apart."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.extend.core
import numpy as np

from jaxcache._base.errors import describe_error
from jaxcache._base.signals import unless_signalled
from jaxcache._export.saved import raw_keys
from jaxcache._export.saved.flat_trace import Traced

# Smaller constants stay in the program, where the compiler can fold them.
_MIN_WEIGHT_SIZE = 256


class Refused(ValueError):
    def __init__(self, what: str) -> None:
        super().__init__(f"Cannot save {what}")
        self.what = what


def export(name: str, traced: Traced, **options: Any) -> tuple[jax.export.Exported, list[Any]]:
    """Weights become arguments, or the program, its gradient and its executable each hold them."""
    jaxpr, constants = traced.jaxpr.jaxpr, traced.jaxpr.consts
    if any(isinstance(constant, jax.core.Tracer) for constant in constants):
        raise Refused(f"{name!r}, which closes over a tracer. Do it outside of jit, grad and vmap.")
    if any(isinstance(constant, jax.Ref) for constant in constants):
        raise Refused(f"{name!r}, which closes over a jax.Ref. Pass its value in, and return it.")
    places = [index for index, constant in enumerate(constants) if _is_weight(constant)]
    weights = [np.asarray(constants[i], jax.typeof(constants[i]).dtype) for i in places]

    def flat(*arrays: Any) -> list[Any]:
        given = dict(zip(places, jax.lax.stop_gradient(arrays[: len(places)]), strict=True))
        values = [given.get(index, constant) for index, constant in enumerate(constants)]
        inputs = raw_keys.from_data(traced.inputs, arrays[len(places) :])
        return raw_keys.to_data(traced.outputs, jax.core.eval_jaxpr(jaxpr, values, *inputs))

    flat.__name__ = flat.__qualname__ = name
    specs = [jax.ShapeDtypeStruct(weight.shape, weight.dtype) for weight in weights]
    specs += raw_keys.to_data(traced.inputs, traced.specs)
    try:
        return jax.export.export(jax.jit(flat), **options)(*specs), weights
    except (ValueError, NotImplementedError) as error:
        raise _refusal(name, jaxpr, error) from error


def serialize(exported: jax.export.Exported, vjp_order: int) -> tuple[bytes, int, str]:
    """The bytes, how many gradients they hold, and why not more."""
    problem = ""
    for order in range(vjp_order, 0, -1):
        try:
            return bytes(exported.serialize(order)), order, problem
        except unless_signalled(
            Exception
        ) as error:  # As with a while loop. The function itself is still of use.
            problem = f"That failed when it was saved: {describe_error(error)}"
    return bytes(exported.serialize()), 0, problem


def _is_weight(constant: Any) -> bool:
    aval = jax.typeof(constant)
    is_ordinary = isinstance(aval.dtype, np.dtype) and not aval.weak_type
    return is_ordinary and aval.size >= _MIN_WEIGHT_SIZE and aval.sharding.mesh.empty


def _refusal(name: str, jaxpr: Any, error: Exception) -> Refused:
    for primitive in _primitives(jaxpr):
        if "callback" in primitive or primitive == "debug_print":
            return Refused(
                f"{name!r}, which calls back into Python ({primitive}). Return the values and "
                "handle them outside the function. For the runtime errors of Equinox and Diffrax, "
                "start Python with EQX_ON_ERROR=nan."
            )
    return Refused(
        f"{name!r}, which jax.export refuses. Write that part with other operations, or cache "
        f"the function with cached_jit instead. JAX says: {error}"
    )


def _primitives(jaxpr: Any) -> Iterator[str]:
    pending, seen = [jaxpr], set()
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield from (equation.primitive.name for equation in current.eqns)
            pending += jax.extend.core.subjaxprs(current)
