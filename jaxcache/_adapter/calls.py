"""The arguments of one call, as `jax.jit` sees them."""

import contextlib
import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax._src import core, dispatch, pjit, tree_util

from jaxcache._adapter import hosts
from jaxcache._adapter.jitted import Jit
from jaxcache._base.signals import unless_signalled

_LEAVES = {"ndarray", "int", "float", "bool", "ArrayImpl", "PRNGKeyArray", "ShapeDtypeStruct"}


@dataclasses.dataclass
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    leaves: list[Any]
    avals: tuple[Any, ...]
    placements: tuple[Any, ...]
    """For each leaf, None if JAX may put it anywhere, else its sharding and layout."""
    signature: Any
    mesh: Any

    @property
    def trace_key(self) -> Hashable:
        """Equal for two calls for which JAX traces once, under the same context managers."""
        return self.signature, self.avals

    @property
    def is_runnable(self) -> bool:
        try:
            for leaf in self.leaves:
                dispatch.check_arg(leaf)
        except TypeError:
            return False
        return not any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in self.leaves)


def parse(jit: Jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call | None:
    """None unless all are plain arrays. JAX then handles them, or says what is wrong."""
    info = jit.info
    try:
        signature, avals, leaves = _parse(jit, args, kwargs)
        if any(type(aval) is not core.ShapedArray for aval in avals) or any(
            isinstance(leaf, core.Tracer) for leaf in leaves
        ):
            return None
        placements = tuple(map(_placement, leaves))
        mesh = pjit.get_ctx_mesh(use_resource_env=info.use_resource_env)
        call = Call(args, kwargs, leaves, avals, placements, signature, mesh)
        hash((call.trace_key, placements))
    except unless_signalled(Exception):
        return None
    return call


def _parse(jit: Jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, list[Any]]:
    signature, leaves = pjit.jax_jit.parse_arguments(
        args,
        tuple(kwargs.values()),
        tuple(kwargs),
        jit.info.static_argnums,
        jit.info.static_argnames,
        tree_util.tracing_registry,
    )
    return signature, tuple(map(core.shaped_abstractify, leaves)), leaves


def trace_key(jit: Jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable | None:
    """As `Call.trace_key`, also for tracers."""
    try:
        return _parse(jit, args, kwargs)[:2]
    except unless_signalled(Exception):
        return None


def is_leaf(value: object) -> bool:
    cls = type(value)
    return cls.__name__ in _LEAVES or issubclass(cls, (core.Tracer, np.generic))


def static_arguments(jit: Jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    numbers, names = jit.info.static_argnums, jit.info.static_argnames
    if not (numbers or names):
        return ()
    by_position = (args[index] for index in numbers if -len(args) <= index < len(args))
    return *by_position, *(kwargs[name] for name in names if name in kwargs)


def _placement(leaf: Any) -> tuple[Any, Any] | None:
    sharding = getattr(leaf, "sharding", None)
    if sharding is None or (not getattr(leaf, "_committed", True) and sharding.num_devices == 1):
        return None
    layout = getattr(getattr(leaf, "format", None), "layout", None)
    if layout is not None and pjit.pxla.is_default_layout(layout, sharding, jax.typeof(leaf)):
        layout = None
    return sharding, layout


def hosts_of(jit: Jit, call: Call) -> frozenset[int]:
    """The processes that the call is seen to span before it is traced. Empty for just one."""
    if not hosts.is_one_of_several():
        return frozenset()
    shardings = {place[0] for place in call.placements if place}
    shardings |= {*jit.info.in_shardings_leaves, *jit.info.out_shardings_leaves}
    devices = set() if call.mesh.empty else set(call.mesh.devices.flat)
    for sharding in shardings:
        with contextlib.suppress(AttributeError, ValueError):  # Unspecified, or abstract.
            devices |= getattr(sharding, "sharding", sharding).device_set
    found = frozenset(device.process_index for device in devices)
    return found if len(found) > 1 else frozenset()


def named_arguments(jit: Jit, call: Call) -> list[tuple[str, bool, Any]]:
    """For each argument: its name, whether it is static, and its value."""
    info = jit.info
    parameters = info.fun_signature.parameters.values() if info.fun_signature else ()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    static = {
        index % max(1, len(call.args)) for index in info.static_argnums if index < len(call.args)
    }
    arguments = [
        (names[index] if index < len(names) else f"args[{index}]", index in static, value)
        for index, value in enumerate(call.args)
    ]
    arguments += [(name, name in info.static_argnames, call.kwargs[name]) for name in call.kwargs]
    return arguments


def treedef(value: object) -> object:
    return tree_util.tracing_registry.flatten(value)[1]


def distinct_placements(call: Call) -> tuple[Any, ...]:
    """The placements in short: each distinct one, and for each leaf which of them it has."""
    numbers: dict[Any, int] = {}
    indices = tuple(numbers.setdefault(place, len(numbers)) for place in call.placements)
    return tuple(place and (place[0], repr(place[1])) for place in numbers), indices
