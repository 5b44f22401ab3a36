"""What `jax.jit` made a function of."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from jaxcache._adapter import authors


class Jit(NamedTuple):
    function: Callable[..., Any]
    info: Any
    """JAX's record of the options."""

    @classmethod
    def of(cls, value: Any) -> "Jit | None":
        # By type: a wrapper such as `jax.grad` copies the attributes of what it wraps.
        is_jitted = type(value).__name__ == "PjitFunction"
        return cls(value._fun, value._jit_info) if is_jitted else None

    @property
    def name(self) -> str:
        function = self.function
        while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
            function = function.func
        return str(getattr(function, "__name__", "<unnamed function>"))

    @property
    def author(self) -> authors.Author:
        return authors.of_function(self.info.fun_sourceinfo)

    @property
    def hashable_options(self) -> Hashable:
        return self.info._replace(
            fun_signature=None, compiler_options_kvs=repr(self.info.compiler_options_kvs)
        )[:]

    @property
    def places_something(self) -> bool:
        shardings = (*self.info.in_shardings_leaves, *self.info.out_shardings_leaves)
        return any(type(sharding).__name__ != "UnspecifiedValue" for sharding in shardings)

    @property
    def options(self) -> tuple[tuple[str, Any], ...]:
        items = zip(self.info._fields, self.info, strict=True)
        return tuple(item for item in items if item[0] not in ("fun_sourceinfo", "fun_signature"))


def copied_static_names(wrapper: Any) -> tuple[str, ...]:
    """Those of the jitted function that a plain function wraps, if it took on its attributes."""
    info = getattr(wrapper, "_jit_info", None)
    return info.static_argnames if info else ()
