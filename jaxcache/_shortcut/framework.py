"""JAX, in the terms that the guards ask for."""

import types
from collections.abc import Callable
from typing import Any

from jaxcache._adapter import ambient, jaxprs
from jaxcache._adapter import values as jax_values
from jaxcache._base.errors import Unguardable
from jaxcache._base.objections import Cause, Objection
from jaxcache._guards import objects
from jaxcache._guards.digest import tokens
from jaxcache._guards.digest.framework import ArrayDigest
from jaxcache._shortcut.traces import Trace, Traces

# These do what their caller asks with the caller's paths and functions. When another part of JAX
# opens a file or reads the clock, it is for a log or a source location.
_AGENTS = ("jax._src.tree", "jax._src.numpy", "jax._src.api", "jax._src.linear_util")
_IMPURE = {
    # Under these a jitted function is called through C++ alone, where no watch sees it.
    **dict.fromkeys(
        ["eval_context", "set_current_trace", "take_current_trace"], "leaves the trace"
    ),
    "live_arrays": "asks how much memory is in use",
}
"""By the names of JAX's functions and classes."""


class Jax:
    value_types: tuple[type, ...] = jax_values.VALUE_TYPES

    def __init__(self, traces: Traces, traces_named: Callable[[str], list[Trace]]) -> None:
        self._traces, self._traces_named = traces, traces_named
        self.tracing_code = jax_values.tracing_code()
        self.impure_members = jax_values.IMPURE_MEMBERS

    def contents(self, value: Any, array_digest: ArrayDigest) -> tuple[Any, ...] | None:
        cls = type(value)
        if objects.own_name(cls) == "PjitFunction":
            return () if tokens.published_name(value) else jax_values.jit_contents(value)
        if jaxprs.is_jaxpr(value):
            if self._traces.holds_code(value):
                raise Unguardable("is a jaxpr with a rule, a callback or a primitive of its own")
            return jaxprs.contents(value)
        if cls is jaxprs.Rule:
            return (type(value.value).__name__, jaxprs.rule_name(value.value))
        if objects.class_name(cls) == ("jaxcache._api.cached_jit", "CachedFunction"):
            own = tuple(item for item in vars(value).items() if "__annotat" not in item[0])
            return value._jitted, value._options["depends_on"], own
        if objects.class_name(cls) == ("jaxcache._export.saved.function", "SavedFunction"):
            return (value._file.checksum,)
        return jax_values.contents(value, array_digest)

    def pytree_rules(self, cls: type) -> tuple[Any, ...]:
        return jax_values.pytree_rules(cls)

    def is_pytree(self, cls: type) -> bool:
        return jax_values.is_node(cls)

    def options(self) -> dict[str, object]:
        return ambient.further_options()

    def numerics(self) -> object:
        return ambient.numerics()

    def is_relevant(self, option: str) -> bool:
        return ambient.is_relevant(option)

    def objection(self, definition: Any) -> Objection | None:
        is_function = type(definition) is types.FunctionType
        name = definition.__name__ if is_function else objects.class_name(definition)[1]
        what = _IMPURE.get(name)
        return Objection(f"it {what} ({name})", Cause.IMPURE) if what else None

    def is_bystander(self, module: str) -> bool:
        return module == "jax._src.monitoring"

    def acts_for_the_caller(self, module: str) -> bool:
        return module.startswith(_AGENTS) and module != "jax._src.api_util"

    def traces_named(self, name: str) -> list[Trace]:
        return self._traces_named(name)

    def parts_of_key(self, value: Any) -> tuple[Any, ...] | None:
        return () if jaxprs.holds_no_keys(value) else jax_values.nodes_of(value)
