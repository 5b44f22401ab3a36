"""The objects that a trace starts from."""

import functools
import os
import types
from collections.abc import Sequence
from typing import Any

from jaxcache._adapter import ambient, calls
from jaxcache._adapter import values as jax_values
from jaxcache._adapter.calls import Call
from jaxcache._adapter.jitted import Jit
from jaxcache._guards.digest import bindings
from jaxcache._guards.model.read import Root
from jaxcache._shortcut.trace_keys import Key


def of_call(
    jit: Jit, call: Call, arguments: list[tuple[str, bool, Any]], depends_on: Sequence[object]
) -> list[Root]:
    is_method = type(jit.function) is types.MethodType
    roots = [Root(f"the function {jit.name}", "self" if is_method else jit.name, jit.function)]
    for name, is_static, value in arguments:
        if is_static:
            roots.append(Root(f"static argument {name}", name, value))
        elif not calls.is_leaf(value):
            roots.append(_structure(name, value))
    facts = {
        "the options of jit": jit.options,
        "the way the arguments are passed": (
            len(call.args),
            tuple(call.kwargs),
            tuple(map(calls.is_leaf, (*call.args, *call.kwargs.values()))),
        ),
        "the arguments' placement": calls.distinct_placements(call),
        "the mesh": call.mesh,
    }
    roots += [Root(label, label, value) for label, value in facts.items()]
    for index, value in enumerate(depends_on):
        if not isinstance(value, os.PathLike):
            roots.append(Root(f"depends_on[{index}]", "", value, is_whole=True))
    return roots + _ambient()


def of_key(key: Key) -> list[Root]:
    """For a trace that gets no shortcut of its own."""
    trees = (_structure("an argument", tree) for tree in key.trees)
    return [Root("a function", "", (key.function, key.statics)), *trees, *_ambient()]


def _structure(name: str, tree: object) -> Root:
    again = functools.partial(calls.treedef, tree)
    return Root(f"the structure of {name}", name, again(), again=again)


def _ambient() -> list[Root]:
    patches = bindings.of_core(jax_values.rule_tables).foreign
    return [
        Root("a context manager of JAX's", "context", ambient.contexts(), is_ambient=True),
        *(Root(f"the patch to {name}", name, value, is_ambient=True) for name, value in patches),
    ]
