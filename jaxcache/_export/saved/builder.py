"""Puts a loaded function's results into their pytree, with the best class at hand for each node."""

import io
import pickle
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxcache._base.signals import suppress, unless_signalled
from jaxcache._export.saved import statics
from jaxcache._export.saved.nodes import node_of
from jaxcache._export.saved.outline import Part
from jaxcache._export.saved.stand_in import StandIn

_LIBRARIES = ("collections", "equinox", "flax", "jax", "numpy", "optax")
# A pickle inside a pickle would import whatever it likes.
_IMPORTERS = ("_pickle", "cloudpickle", "importlib", "pickle")


class _Unpickler(pickle.Unpickler):
    """Imports none of the author's modules."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package in _IMPORTERS or not (module in sys.modules or package in _LIBRARIES):
            raise pickle.UnpicklingError(f"{module} is not loaded")
        return super().find_class(module, name)


class Builder:
    def __init__(self, outputs: Part, originals: dict[int, Any]) -> None:
        self._outputs = outputs
        self._originals = originals
        self._chosen: dict[int, Any] = {}

    def build(self, arrays: Sequence[Any]) -> Any:
        return self._build(self._outputs, arrays)

    def _build(self, part: Part, arrays: Sequence[Any]) -> Any:
        if part["kind"] == "array":
            return arrays[part["index"]]
        if part["kind"] == "static":
            if id(part) not in self._chosen:
                self._chosen[id(part)] = self._static(part)
            return self._chosen[id(part)]
        children = [self._build(child, arrays) for child in part["children"]]
        if id(part) not in self._chosen:
            self._chosen[id(part)] = self._treedef(part, children)
        return self._chosen[id(part)].unflatten(children)

    def _static(self, part: Part) -> Any:
        if part.get("like") in self._originals:
            return self._originals[part["like"]]
        for value in _unpickled(part):
            if statics.describe(value) == part["text"]:
                return value
        return StandIn(part["text"], {}, {})

    def _treedef(self, part: Part, children: list[Any]) -> Any:
        keys, original = self._originals.get(part.get("like", -1), (None, None))
        if keys == part["keys"]:
            return original
        for node_data in _unpickled(part):
            # The class may have been edited since, so it must prove to hold the same fields.
            with suppress(Exception):
                treedef = jax.tree_util.PyTreeDef.from_node_data_and_children(
                    jax.tree_util.default_registry,
                    node_data,
                    [jax.tree.structure(0)] * len(children),
                )
                node = node_of(treedef.unflatten(children))
                if node and list(node.children) == part["keys"] and node.fields == part["fields"]:
                    return treedef
        placeholders = dict.fromkeys(part["keys"], 0)
        return jax.tree.structure(StandIn(part["class"], placeholders, part["fields"]))


def _unpickled(part: Part) -> Iterator[Any]:
    try:
        value = _Unpickler(io.BytesIO(part["pickle"])).load()
    except unless_signalled(Exception):
        return
    yield value
