"""The constants that JAX bakes into a program, and its outline: a digest of all but their values.

The outline only decides which constants to hoist. Any choice gives a right program, which then
has its own jaxpr key and exact key.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import core, source_info_util

from jaxcache._adapter.lowering import walk
from jaxcache._adapter.lowering.tokens import ATOMS, Tokens, Unhandled, digest
from jaxcache._base import places

# A constant in the jaxpr of any other primitive, such as a kernel or a reduction, has to stay.
PASS_ARGUMENTS_ON = (walk.KEEP_THE_CONTEXT - {"reduce"}) | {"shard_map"}
RESULTS = -1
"""In place of an equation's number, for a constant that a jaxpr returns."""


class Constant(NamedTuple):
    value: Any
    aval: Any
    jaxpr: Any
    slot: Any
    """Its variable, or for a literal the numbers of its equation and of the operand."""
    equations: tuple[Any, ...]
    """The first that uses it, then those around that one."""
    needed_by: str
    """The operation in which it has to stay, if any."""

    def array(self) -> np.ndarray[Any, Any]:
        """As the device holds it: a PRNG key gives its raw bits."""
        dtype = core.physical_aval(self.aval).dtype
        with jax.transfer_guard("allow"), np.errstate(all="ignore"):
            value = np.asarray(getattr(self.value, "_base_array", self.value))
            return value.astype(dtype, copy=False)

    def lines(self) -> Iterator[tuple[str, int]]:
        """The stack of its first use, innermost first, without JAX's own frames."""
        for equation in self.equations:
            for frame in source_info_util.user_frames(equation.source_info.traceback):
                yield frame.file_name, frame.start_line

    def place(self) -> str:
        innermost = (f"{path}:{number}" for path, number in self.lines())
        return places.nearest_users_line(self.lines()) or next(innermost, "")


class Survey:
    def __init__(self, closed: Any) -> None:
        self.constants: list[Constant] = []
        self._of = Tokens().of
        self._numbers: dict[tuple[int, str], int] = {}
        self._rows: list[Any] = []
        self._hidden = {id(value) for value, _ in core.jaxpr_const_args(closed.jaxpr)}
        self._jaxpr(closed, (), "")

    @functools.cached_property
    def outline(self) -> bytes:
        return digest(self._rows)

    def _jaxpr(self, closed: Any, around: tuple[Any, ...], needed_by: str) -> int:
        """A jaxpr that is called from several places is surveyed once, and has one number."""
        if (key := (id(closed), needed_by)) in self._numbers:
            return self._numbers[key]
        self._numbers[key] = len(self._numbers)
        jaxpr, of, count = getattr(closed, "jaxpr", closed), self._of, itertools.count()
        consts = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False))
        numbers: dict[Any, int] = {}

        def operand(atom: Any, slot: tuple[int, int], equations: tuple[Any, ...]) -> object:
            if type(atom) is core.Literal:
                self._add(Constant(atom.val, atom.aval, closed, slot, equations, needed_by))
                return of(atom.aval)
            if atom in numbers:
                return numbers[atom]
            numbers[atom] = next(count)  # At its first use: JAX may or may not drop unused inputs.
            if atom in consts:
                self._add(Constant(consts[atom], atom.aval, closed, atom, equations, needed_by))
            return of(atom.aval)

        for index, equation in enumerate(jaxpr.eqns):
            name, stack = equation.primitive.name, (equation, *around)
            operands = [operand(each, (index, n), stack) for n, each in enumerate(equation.invars)]
            keeper = needed_by or ("" if name in PASS_ARGUMENTS_ON else name)
            params = walk.read_by_lowering(name, equation.params).values()
            self._rows.append((name, operands, [self._param(p, stack, keeper) for p in params]))
            numbers.update(zip(equation.outvars, count, strict=False))
        results = [operand(each, (RESULTS, n), around) for n, each in enumerate(jaxpr.outvars)]
        self._rows.append(results)
        return self._numbers[key]

    def _param(self, value: Any, around: tuple[Any, ...], needed_by: str) -> object:
        if type(value) in ATOMS:
            return value
        if type(value) in walk.JAXPRS:
            return [self._jaxpr(value, around, needed_by)]
        if isinstance(value, tuple):
            return tuple(self._param(each, around, needed_by) for each in value)
        try:
            return self._of(value)
        except Unhandled:
            return None

    def _add(self, constant: Constant) -> None:
        # A library's parameter may hold a jaxpr that is never lowered, with a tracer left in it.
        is_value = not isinstance(constant.value, core.Tracer)
        if is_value and id(constant.value) not in self._hidden and _can_be_passed(constant.aval):
            self.constants.append(constant)


def _can_be_passed(aval: Any) -> bool:
    if type(aval) is not core.ShapedArray or not aval.size or aval.dtype == jax.dtypes.float0:
        return False
    dtype = core.physical_aval(aval).dtype
    return jax.dtypes.canonicalize_dtype(dtype) == dtype  # Not float64, where that is off.
