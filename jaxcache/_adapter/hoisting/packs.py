"""A pack is one hidden argument. It holds many small constants of one dtype, or a large one.

JAX passes hidden arguments down to every function, loop and `shard_map` that uses them. It asks
two functions which those are, and we add the packs to their answers.
"""

import functools
import math
import operator
import weakref
from collections.abc import Iterable
from typing import Any

import jax
from jax._src import core
from jax._src.interpreters import mlir
from jax._src.lib.mlir.dialects import hlo

from jaxcache._adapter.lowering import rules

HiddenArguments = list[tuple[Any, Any]]


class Pack:
    """It holds no values. So none can get into a module, a key or one of JAX's caches."""

    def __init__(self, size: int, dtype: Any) -> None:
        self.shape, self.dtype, self.ndim = (size,), dtype, 1
        self.aval = core.shaped_abstractify(jax.ShapeDtypeStruct(self.shape, dtype))


read = core.Primitive("hoisted_constant")
read.def_abstract_eval(lambda *, pack, start, aval: aval)


def _lower_read(context: Any, *, pack: Pack, start: int, aval: Any) -> list[Any]:
    whole = mlir.ir_constant(pack, const_lowering=context.const_lowering, aval=pack.aval)
    stop = start + math.prod(core.physical_aval(aval).shape)
    piece = hlo.slice(whole, *(mlir.dense_int_array([each]) for each in (start, stop, 1)))
    return [hlo.reshape(mlir.aval_to_ir_type(context.module_context, aval), piece)]


_packs_by_jaxpr: "weakref.WeakKeyDictionary[Any, HiddenArguments]" = weakref.WeakKeyDictionary()


def _packs_in_jaxpr(jaxpr: Any) -> HiddenArguments:
    if (found := _packs_by_jaxpr.get(jaxpr)) is None:
        each_use = (pack for each in jaxpr.eqns for pack in _packs_in_params(each.params))
        found = _packs_by_jaxpr[jaxpr] = _each_once(each_use)
    return found


def _packs_in_params(params: dict[str, Any]) -> HiddenArguments:
    if type(pack := params.get("pack")) is Pack:
        return [(pack, pack.aval)]
    return [pack for jaxpr in core.jaxprs_in_params(params) for pack in _packs_in_jaxpr(jaxpr)]


def _each_once(arguments: Iterable[tuple[Any, Any]]) -> HiddenArguments:
    return list({id(value): (value, aval) for value, aval in arguments}.values())


def install() -> None:
    core.pytype_aval_mappings[Pack] = operator.attrgetter("aval")
    mlir.register_lowering(read, _lower_read)
    rules.count_as_own(read, version=1)
    in_jaxpr, in_params = core.jaxpr_const_args, core.eqn_params_const_args

    @functools.wraps(in_jaxpr)
    def jaxpr_const_args(jaxpr: Any) -> HiddenArguments:
        return _each_once([*_packs_in_jaxpr(jaxpr), *in_jaxpr(jaxpr)])

    @functools.wraps(in_params)
    def eqn_params_const_args(params: dict[str, Any]) -> HiddenArguments:
        return _each_once([*_packs_in_params(params), *in_params(params)])

    core.jaxpr_const_args, core.eqn_params_const_args = jaxpr_const_args, eqn_params_const_args
