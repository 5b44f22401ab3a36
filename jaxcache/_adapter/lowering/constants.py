"""A jaxpr with other values for some of its constants."""

from collections.abc import Mapping
from typing import Any

from jax._src import core

from jaxcache._adapter.lowering.walk import JAXPRS


def replaced(jaxpr: Any, by_address: Mapping[int, Any]) -> Any:
    """A jaxpr that is called from several places stays one."""
    done: dict[int, Any] = {}

    def atom(each: Any) -> Any:
        is_replaced = type(each) is core.Literal and id(each.val) in by_address
        return core.Literal(by_address[id(each.val)], each.aval) if is_replaced else each

    def parameter(value: Any) -> Any:
        if isinstance(value, tuple):
            items = list(map(parameter, value))
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        if type(value) not in JAXPRS:
            return by_address.get(id(value), value)
        if id(value) not in done:
            done[id(value)] = rebuilt(value)
        return done[id(value)]

    def rebuilt(closed: Any) -> Any:
        body = getattr(closed, "jaxpr", closed)
        equations = [
            each.replace(
                invars=list(map(atom, each.invars)),
                params={name: parameter(value) for name, value in each.params.items()},
            )
            for each in body.eqns
        ]
        outputs = list(map(atom, body.outvars))
        body = body.replace(eqns=equations, outvars=outputs, debug_info=body.debug_info)
        if not hasattr(closed, "consts"):  # Before jax 0.12, only a ClosedJaxpr has them.
            return body
        return closed.replace(jaxpr=body, consts=list(map(parameter, closed.consts)))

    return rebuilt(jaxpr)
