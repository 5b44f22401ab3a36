"""Looks into a jaxpr that JAX has memoized."""

import inspect
import re
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import core

from jaxcache._adapter.values import VALUE_TYPES, aval_text

_TYPE_NAMES = ("Jaxpr", "ClosedJaxpr")
_HOLD_NO_KEYS = (
    type(jax.tree_util.default_registry),
    *(type, types.ModuleType, types.CodeType, inspect.Signature, jax.Array, core.AbstractValue),
    *(core.Trace, core.Tracer, core.DebugInfo, core.Primitive, core.Jaxpr),
    *(cls for cls in VALUE_TYPES if cls is not jax.tree_util.PyTreeDef),
)


def holds_no_keys(value: object) -> bool:
    """Whether a search for the user's functions in what JAX has wrapped need not enter it."""
    return issubclass(type(value), _HOLD_NO_KEYS) or is_jaxpr(value)


def compares_functions_by_code(cls: type) -> bool:
    return cls.__name__ in ("HashableFunction", "HashablePartial")


def is_jaxpr(value: object) -> bool:
    return type(value).__name__ in _TYPE_NAMES


def signature(jaxpr: Any) -> str:
    return " ".join(map(aval_text, (variable.aval for variable in _open(jaxpr).invars)))


def _open(jaxpr: Any) -> Any:
    """Before jax 0.12, a jaxpr with its constants was of another class."""
    return jaxpr.jaxpr if type(jaxpr).__name__ == "ClosedJaxpr" else jaxpr


def contents(jaxpr: Any) -> tuple[Any, ...]:
    """All that it computes, as nested tuples of numbers, primitives, parameters and constants."""
    numbers: dict[Any, int] = {}

    def atoms(variables: Any) -> tuple[Any, ...]:
        return tuple(
            (_plain(each.val), each.aval)
            if type(each) is core.Literal
            else numbers[each]
            if each in numbers
            else (numbers.setdefault(each, len(numbers)), aval_text(each.aval))
            for each in variables
        )

    body = _open(jaxpr)
    head = atoms((*body.constvars, *body.invars)), tuple(getattr(jaxpr, "consts", ()))
    equations = tuple(
        (
            each.primitive,
            atoms(each.invars),
            atoms(each.outvars),
            tuple(map(_parameter, each.params.items())),
            repr(each.ctx),
        )
        for each in body.eqns
    )
    return head, equations, atoms(body.outvars)


def _plain(value: Any) -> Any:
    return value if getattr(value, "ndim", 0) else (type(value), np.asarray(value).tobytes())


def _parameter(item: tuple[str, Any]) -> tuple[str, Any]:
    name, value = item
    return name, Rule(value) if _is_rule(value) else value


class Rule:
    """A parameter that holds Python code, such as a derivative rule or a callback."""

    def __init__(self, value: object) -> None:
        self.value = value


def _is_rule(value: object) -> bool:
    is_wrapped = type(value).__name__ == "WrappedFun" or hasattr(value, "vjp_fwd")
    return is_wrapped or (callable(value) and not isinstance(value, type))


def rule_name(rule: Any) -> str:
    """Of one that is JAX's own."""
    info = getattr(rule, "debug_info", None)
    return info.func_name if info else re.sub(r" at 0x\w+", "", repr(rule))


def code_in(jaxpr: Any) -> Iterator[Any]:
    """The primitives and rules of its equations, and the jaxprs directly inside it."""
    for equation in _open(jaxpr).eqns:
        yield equation.primitive
        for value in equation.params.values():
            for each in value if type(value) is tuple else (value,):
                if is_jaxpr(each) or _is_rule(each):
                    yield each
