"""Names a program for the user's function in it, where JAX names it for one of its own."""

import inspect
import os
import sys
from typing import Any, NamedTuple

import jax
from jax._src import core

_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_PMAP_FILE = os.path.join(_JAX_FOLDER, "_src", "pmap.py")
_CHECKIFY_FILE = os.path.join(_JAX_FOLDER, "_src", "checkify.py")

CONTROL_FLOW = ("scan", "while", "cond")
PMAP = "_fun"
WRAPPERS = (*CONTROL_FLOW, PMAP, "shard_map", "checkpoint", "closed_call")
"""The names that JAX gives a program which it has made around a function of the user's."""


class Author(NamedTuple):
    function: str
    source: str
    """Its file and line, or "?". Empty if the program is all JAX's own."""


def of_function(described: str) -> Author:
    """From JAX's words for a function, such as "f at main.py:3"."""
    function, _, place = described.partition(" at ")
    if place.startswith(_PMAP_FILE):
        return _of_running_pmap() or Author(function, "?")
    if place.startswith(_CHECKIFY_FILE):  # It inlines the user's function, under its own name.
        return Author(function, "?")
    return Author(function, "" if place.startswith(_JAX_FOLDER) else place or "?")


def of_jaxpr(closed: Any) -> Author:
    """The outermost function in it that is not JAX's own, such as the body of a bare `scan`."""
    waiting = [getattr(closed, "jaxpr", closed)]
    seen: set[Any] = set()
    for jaxpr in waiting:
        author = of_function(jaxpr.debug_info.func_src_info)
        if author.source and (author.source != "?" or not seen):
            return author
        for equation in jaxpr.eqns:
            inner = [each for each in core.jaxprs_in_params(equation.params) if each not in seen]
            seen.update(inner)
            waiting += inner[:: 1 if equation.primitive.name != "while" else -1]  # Body first.
    return Author("", "")


def _of_running_pmap() -> Author | None:
    """No jaxpr names the function that was mapped, but pmap's wrapper holds it."""
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_filename == _PMAP_FILE and "infer_params" in frame.f_code.co_freevars:
            held = inspect.getclosurevars(frame.f_locals["infer_params"]).nonlocals
            function: Any = held.get("fun") or getattr(held.get("wrapped_fun"), "f", None)
            while hasattr(function, "func") and not hasattr(function, "__name__"):
                function = function.func
            code = getattr(function, "__code__", None)
            source = f"{code.co_filename}:{code.co_firstlineno}" if code else "?"
            return Author(str(getattr(function, "__name__", "pmap")), source)
    return None
