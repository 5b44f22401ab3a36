"""The little that saved functions need beyond `jax.export`'s public side."""

import contextlib
import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
from jax._src.export import _export
from jax._src.interpreters import batching

from jaxcache._base.own_work import own_work

_restored = weakref.WeakSet[Any]()
"""The `_get_vjp` of each of our programs, by which the rule for `vmap` knows them."""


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

    ours = dataclasses.replace(exported, _get_vjp=follow if exported.has_vjp() else refuse)
    _restored.add(ours._get_vjp)
    batching.fancy_primitive_batchers.setdefault(_export.call_exported_p, _in_a_loop)
    return ours


def _in_a_loop(
    _: Any, arguments: Sequence[Any], axes: Sequence[int | None], *, exported: Any
) -> tuple[Sequence[Any], Sequence[int | None]]:
    """The rule for `vmap`. StableHLO cannot be batched, so it runs once for each row."""
    rows = {i: jax.numpy.moveaxis(arguments[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def call(row: dict[int, Any]) -> Sequence[Any]:
        given = (row.get(position, each) for position, each in enumerate(arguments))
        return _export.call_exported_p.bind(*given, exported=exported)

    if rows and exported._get_vjp not in _restored:  # Another's function fares as it would have.
        raise NotImplementedError("Batching rule for 'call_exported' not implemented")
    results = jax.lax.map(call, rows) if rows else call(rows)
    return results, [0 if rows else None] * len(results)


def key_impl(dtype: Any) -> str:
    """The name by which `jax.random` finds this kind of key again."""
    name = dtype._impl.name
    with contextlib.suppress(ValueError):
        if jax.eval_shape(lambda: jax.random.key(0, impl=name)).dtype == dtype:
            return name
    raise ValueError(
        f"Cannot save a {dtype}, whose implementation JAX does not know by name. Pass and return "
        "its jax.random.key_data instead."
    )
