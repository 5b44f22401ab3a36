"""The little that saved functions need beyond `jax.export`'s public side."""

import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax

from jaxcache._own_work import own_work


def without_jit(f: Any) -> tuple[Callable[..., Any], Sequence[int], Sequence[str]]:
    """The function to trace, and the positions and names of its static arguments.

    Arrays that a jitted function closes over stay hidden inside it, so its `jit` is taken off,
    unless that says where to place something.
    """
    if isinstance(f, types.MethodType):
        f = functools.partial(f.__func__, f.__self__)
    if type(f) is functools.partial:
        inner, numbers, names = without_jit(f.func)
        shifted = [n - len(f.args) if n >= 0 else n for n in numbers if not 0 <= n < len(f.args)]
        return functools.partial(inner, *f.args, **f.keywords), shifted, names
    # By type: a wrapper such as `jax.grad` copies the attributes of what it wraps.
    jitted = f._jitted if type(f).__name__ == "CachedFunction" else f
    if type(jitted).__name__ != "PjitFunction":
        info = getattr(f, "_jit_info", None) if inspect.isfunction(f) else None
        return f, (), info.static_argnames if info else ()
    info = jitted._jit_info
    shardings = (*info.in_shardings_leaves, *info.out_shardings_leaves)
    is_placed = any(type(sharding).__name__ != "UnspecifiedValue" for sharding in shardings)
    return jitted if is_placed else jitted._fun, info.static_argnums, info.static_argnames


def restored(
    exported: jax.export.Exported, weak_outputs: Sequence[bool], no_gradient: str
) -> jax.export.Exported:
    """With what serialization loses: weak types, and the reason for a missing gradient."""
    avals = zip(exported.out_avals, weak_outputs, strict=True)
    out_avals = tuple(aval.update(weak_type=is_weak) for aval, is_weak in avals)
    return _explaining(dataclasses.replace(exported, out_avals=out_avals), no_gradient)


def _explaining(exported: jax.export.Exported, no_gradient: str) -> jax.export.Exported:
    def refuse(_: object) -> NoReturn:
        raise NotImplementedError(no_gradient)

    def follow(_: object) -> jax.export.Exported:
        with own_work():
            return _explaining(exported.vjp(), no_gradient)

    return dataclasses.replace(exported, _get_vjp=follow if exported.has_vjp() else refuse)
