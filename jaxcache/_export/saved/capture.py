"""Takes the arguments and results of a function apart, into arrays and an outline of the rest."""

import collections
import pickle
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from jaxcache._base.signals import suppress
from jaxcache._export.saved import raw_keys, statics
from jaxcache._export.saved.nodes import Node, node_of
from jaxcache._export.saved.outline import Key, Part

Rebuild = Callable[[list[Any]], Any]
"""Puts the tree together again around other arrays."""

SCALARS = (bool, int, float, complex)
ARRAYS = (jax.Array, np.ndarray, np.generic)


def is_equinox_module(value: object) -> bool:
    """In these, Python scalars are settings, as they are to `equinox.filter_jit`."""
    bases = type(value).__mro__
    return any(b.__name__ == "Module" and b.__module__.startswith("equinox") for b in bases)


class Capture:
    def __init__(self, inputs: "Capture | None" = None) -> None:
        """`inputs` is given when capturing outputs, which often repeat the inputs' nodes."""
        self.arrays: list[Any] = []
        self._inputs = inputs
        self._count = 0
        self._seen: dict[str, list[tuple[int, Any]]] = collections.defaultdict(list)

    def arguments(
        self, call: Node, static: Collection[Key], traces_scalars: bool
    ) -> tuple[Part, Callable[[list[Any]], dict[Key, Any]]]:
        captured = {
            key: self._static(value) if key in static else self.tree(value, traces_scalars)
            for key, value in call.children.items()
        }
        part = _node_part(call, [child for child, _ in captured.values()])
        return part, lambda arrays: {key: build(arrays) for key, (_, build) in captured.items()}

    def tree(self, value: Any, traces_scalars: bool = True) -> tuple[Part, Rebuild]:
        if node := node_of(value):
            return self._node(node, traces_scalars and not is_equinox_module(value))
        is_array = isinstance(value, (*ARRAYS, jax.ShapeDtypeStruct))
        if is_array or (traces_scalars and isinstance(value, SCALARS)):
            return self._array(value)
        return self._static(value)

    def _array(self, value: Any) -> tuple[Part, Rebuild]:
        aval, index = jax.typeof(value), len(self.arrays)
        self.arrays.append(value)
        part = {
            "kind": "array",
            "index": index,
            "dtype": str(aval.dtype),
            "shape": [size if isinstance(size, int) else str(size) for size in aval.shape],
            "is_weak": bool(aval.weak_type),
        }
        if impl := raw_keys.impl_of(aval.dtype):
            part["impl"] = impl
        return part, lambda arrays: arrays[index]

    def _static(self, value: Any) -> tuple[Part, Rebuild]:
        text = statics.describe(value)
        part = {"kind": "static", "text": text, "is_plain": statics.is_plain(value)}
        return part | self._links(text, value, value), lambda arrays: value

    def _node(self, node: Node, traces_scalars: bool) -> tuple[Part, Rebuild]:
        captured = [self.tree(child, traces_scalars) for child in node.children.values()]
        part = _node_part(node, [child for child, _ in captured])
        likeness = repr((part["class"], part["keys"], part["fields"]))
        part |= self._links(likeness, node.treedef, node.treedef.node_data())
        return part, lambda arrays: node.treedef.unflatten([build(arrays) for _, build in captured])

    def _links(self, likeness: str, identity: Any, content: Any) -> Part:
        if self._inputs is None:
            self._count += 1
            self._seen[likeness].append((self._count, identity))
            return {"id": self._count}
        links: Part = {}
        for number, other in self._inputs._seen.get(likeness, ()):
            with suppress(Exception):  # Users' `__eq__` and `__reduce__` may raise.
                if other is identity or other == identity:
                    links["like"] = number
                    break
        with suppress(Exception):
            links["pickle"] = pickle.dumps(content, protocol=5)
        return links


def _node_part(node: Node, children: list[Part]) -> Part:
    return {
        "kind": "node",
        "class": node.class_name,
        "keys": list(node.children),
        "children": children,
        "fields": node.fields,
    }
