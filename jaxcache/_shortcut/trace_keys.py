"""The watched code in the key under which JAX keeps a trace."""

import gc
import weakref
from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from jaxcache._adapter import calls, jaxprs
from jaxcache._adapter import values as jax_values
from jaxcache._guards import objects
from jaxcache._guards.digest import tokens
from jaxcache._guards.memo import variants
from jaxcache._guards.policy import tiers


class Key(NamedTuple):
    function: Any
    statics: tuple[Any, ...] = ()
    trees: tuple[Any, ...] = ()
    """The arguments that are not single arrays."""

    def taken_apart(self) -> tuple[tuple[Any, ...], variants.Variant]:
        static = (*self.statics, *map(calls.treedef, self.trees))
        return (self.function, *static), variants.of(static, jax_values.static_data)


class WatchedParts(NamedTuple):
    definitions: list[Any]
    """The watched functions, and the classes of the watched instances."""
    anchors: tuple[tuple[int, ...], ...]
    """As `KeptTrace.anchors`."""

    @property
    def name(self) -> str:
        first = self.definitions[0]
        return (
            first.__code__.co_qualname if type(first) is FunctionType else tokens.short_name(first)
        )


def watched_parts(values: Iterable[object]) -> WatchedParts | None:
    """It looks inside JAX's wrappers and containers."""
    found, anchors, seen = dict[int, Any](), list[tuple[int, ...]](), set[int]()
    pending: list[tuple[Any, tuple[int, ...]]] = [(value, ()) for value in values]
    compares_code = False
    for value, holders in pending:
        if objects.is_atom(cls := type(value)) or id(value) in seen:
            continue
        if cls is FunctionType and _is_published(value):  # As for each of `jax.numpy`'s calls.
            continue
        seen.add(id(value))
        is_watched = _is_watched(value)
        if is_watched:
            definition = value if cls is FunctionType or issubclass(cls, type) else cls
            found[id(definition)] = definition
            if not issubclass(cls, type) and objects.hashes_by_identity(cls):
                anchors.append((id(value), *holders))
        if inside := _inside(value, is_watched):
            compares_code |= jaxprs.compares_functions_by_code(cls)
            path = (id(value), *holders)
            pending += [(each, path) for each in inside]
    if not found:
        return None
    return WatchedParts(list(found.values()), () if compares_code else tuple(anchors))


@tiers.cached_until_vouching
def _is_published(function: FunctionType) -> bool:
    return not tiers.is_watched_function(function) and bool(tokens.published_name(function))


def _is_watched(value: Any) -> bool:
    if type(value) is FunctionType:
        return tiers.is_watched_function(value)
    return tiers.is_watched_class(value if objects.is_class(value) else type(value))


def _inside(value: Any, is_watched: bool) -> Sequence[Any]:
    cls = type(value)
    if issubclass(cls, tuple):
        return tuple(tuple.__iter__(value))
    if issubclass(cls, weakref.ref):
        return [value()]
    if is_watched or jaxprs.holds_no_keys(value):
        return ()
    if callable(value) and tokens.published_name(value):
        return ()
    if cls is FunctionType:
        return *(value.__closure__ or ()), value.__defaults__
    nodes = jax_values.nodes_of(value)
    return gc.get_referents(value) if nodes is None else nodes
