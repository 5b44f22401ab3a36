"""Traces a function for one signature, into a jaxpr over flat arrays."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core

from jaxcache._adapter import exports
from jaxcache._saved.capturing import Capture, is_equinox_module
from jaxcache._saved.nodes import by_parameter
from jaxcache._saved.outline import Key, Part


@dataclasses.dataclass
class Traced:
    inputs: Part
    outputs: Part
    examples: list[Any]
    specs: list[jax.ShapeDtypeStruct]
    """The input arrays, placed as the examples were."""
    jaxpr: jax.extend.core.ClosedJaxpr


def name_of(f: Any) -> str:
    while isinstance(f, functools.partial):
        f = f.func
    return str(getattr(f, "__name__", type(f).__name__))


def positional_parameters(f: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def trace(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Traced:
    call = by_parameter(positional_parameters(f), args, kwargs)
    positional: list[Key] = list(call.children)[: len(args)]
    body, static_numbers, static_names = exports.without_jit(f)
    static = {positional[n] for n in static_numbers if -len(args) <= n < len(args)}
    is_filtered = is_equinox_module(f) and "Jit" in type(f).__name__
    inputs, results = Capture(), []
    input_part, rebuild = inputs.arguments(call, {*static, *static_names}, not is_filtered)

    def flat(*arrays: Any) -> list[Any]:
        values = rebuild(list(arrays))
        result = body(*(values[key] for key in positional), **{key: values[key] for key in kwargs})
        outputs = Capture(inputs)
        results.append(outputs.tree(result, not is_filtered)[0])
        return outputs.arrays

    flat.__name__ = flat.__qualname__ = name_of(f)
    specs = list(map(_spec, inputs.arrays))
    jaxpr = jax.make_jaxpr(flat)(*specs)
    return Traced(input_part, results[0], inputs.arrays, specs, jaxpr)


def _spec(example: Any) -> jax.ShapeDtypeStruct:
    aval = jax.typeof(example)
    is_placed = isinstance(example, jax.ShapeDtypeStruct) or (
        not isinstance(example, jax.core.Tracer) and getattr(example, "committed", False)
    )
    sharding = example.sharding if is_placed else None
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)
