"""The jaxpr that reads some of its constants from packs, and the packs' values."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax._src import core

from jaxcache._adapter.hoisting import packs
from jaxcache._adapter.hoisting.packs import Pack
from jaxcache._adapter.hoisting.survey import PASS_ARGUMENTS_ON, RESULTS, Constant
from jaxcache._adapter.lowering.walk import JAXPRS

_MOST_PACKED = 1024  # Bytes. Each argument costs every call some time, so small ones share a pack.


class Hoisted(NamedTuple):
    jaxpr: Any
    values: dict[Pack, np.ndarray[Any, Any]]


def hoisted(closed: Any, constants: Sequence[Constant]) -> Hoisted:
    values, positions = _packed(constants)
    reads: dict[int, dict[Any, Any]] = collections.defaultdict(dict)
    for constant, (pack, start) in zip(constants, positions, strict=True):
        variable = core.Var(constant.aval) if type(constant.slot) is tuple else constant.slot
        params = {"pack": pack, "start": start, "aval": constant.aval}
        equation = core.new_jaxpr_eqn([], [variable], packs.read, params, core.no_effects)
        reads[id(constant.jaxpr)][constant.slot] = equation
    return Hoisted(_Rewriter(reads).param(closed), values)


def _packed(constants: Sequence[Constant]) -> tuple[dict[Pack, Any], list[tuple[Pack, int]]]:
    """Each use of a scalar has a place of its own, since two may be equal only by chance."""
    groups: dict[object, list[np.ndarray[Any, Any]]] = collections.defaultdict(list)
    sizes = collections.Counter[object]()
    placed: dict[object, tuple[object, int]] = {}
    names = [id(c.value) if c.aval.shape else ("use", n) for n, c in enumerate(constants)]
    for name, constant in zip(names, constants, strict=True):
        if name not in placed:
            array = constant.array()
            group = array.dtype.name if array.nbytes <= _MOST_PACKED else name
            placed[name] = group, sizes[group]
            groups[group].append(array.ravel())
            sizes[group] += array.size
    made = {group: Pack(sizes[group], arrays[0].dtype) for group, arrays in groups.items()}
    values = {made[group]: np.concatenate(arrays) for group, arrays in groups.items()}
    return values, [(made[group], start) for group, start in map(placed.__getitem__, names)]


class _Rewriter:
    def __init__(self, reads: dict[int, dict[Any, Any]]) -> None:
        self._reads = reads
        self._done: dict[int, Any] = {}

    def param(self, value: Any) -> Any:
        """The value itself if nothing in it changes."""
        if type(value) in JAXPRS:
            if id(value) not in self._done:
                self._done[id(value)] = self._jaxpr(value)
            return self._done[id(value)]
        if not isinstance(value, tuple):
            return value
        items = [self.param(each) for each in value]
        if _are_same(items, value):
            return value
        return value._make(items) if hasattr(value, "_make") else tuple(items)

    def _equation(self, equation: Any) -> Any:
        if equation.primitive.name not in PASS_ARGUMENTS_ON:
            return equation
        params = {name: self.param(value) for name, value in equation.params.items()}
        is_same = _are_same(params.values(), equation.params.values())
        return equation if is_same else equation.replace(params=params)

    def _jaxpr(self, closed: Any) -> Any:
        body, reads = getattr(closed, "jaxpr", closed), self._reads.get(id(closed), {})
        equations = [self._equation(each) for each in body.eqns]
        if not reads and _are_same(equations, body.eqns):
            return closed
        constvars, results = list(body.constvars), list(body.outvars)
        consts = list(getattr(closed, "consts", ()))
        for slot, read in reads.items():
            if type(slot) is not tuple:  # A filler takes its place, since effects count inputs.
                position = constvars.index(slot)
                consts[position] = np.False_
                constvars[position] = core.Var(core.shaped_abstractify(np.False_))
            elif slot[0] == RESULTS:
                results[slot[1]] = read.outvars[0]
            else:
                operands = list(equations[slot[0]].invars)
                operands[slot[1]] = read.outvars[0]
                equations[slot[0]] = equations[slot[0]].replace(invars=operands)
        body = body.replace(
            constvars=constvars,
            eqns=[*reads.values(), *equations],
            outvars=results,
            debug_info=body.debug_info,
        )
        return closed.replace(jaxpr=body, consts=consts) if hasattr(closed, "consts") else body


def _are_same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
