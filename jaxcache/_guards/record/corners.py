"""Rule 3: the impure corners of NumPy and the standard library."""

from types import BuiltinFunctionType, CodeType, MethodType
from typing import Any, NamedTuple

from jaxcache._base.objections import Objection
from jaxcache._guards import objects, patches
from jaxcache._guards.objects import Absent
from jaxcache._guards.observe import bytecode
from jaxcache._guards.observe.bytecode import Origin, Use, Value
from jaxcache._guards.policy import natives, trusted_python


class Corners(NamedTuple):
    objection: Objection | None
    observed: list[tuple[Any, str]]
    """The places from which it loads a native function that we must see the arguments of."""
    shared: list[tuple[str, str]]
    """The modules and names of state that it reads, and that programs do change."""
    draws: bool
    """Whether it can get at a global random generator."""


_known: dict[int, tuple[CodeType, Corners | None]] = {}


def of(code: CodeType, namespace: dict[str, Any]) -> Corners | None:
    """None if it has none."""
    if id(code) not in _known:
        _known[id(code)] = (code, _find(code, namespace))
    return _known[id(code)][1]


def _find(code: CodeType, namespace: dict[str, Any]) -> Corners | None:
    module = str(namespace.get("__name__"))
    if objection := trusted_python.objection(module, code.co_qualname):
        return Corners(objection, [], [], False)
    observed: list[tuple[Any, str]] = []
    shared, draws, builtins = [], False, objects.loaded("builtins") or {}
    pending: list[Any] = [
        (namespace if value.name in namespace else builtins, value.name, value)
        for values in bytecode.analyse(code).roots.values()
        for value in values
        if value.origin is Origin.GLOBAL
    ]
    for owner, name, value in pending:
        found = patches.plain(owner.get(name, Absent))
        if objects.is_module(found):
            draws |= name == "random" and len(_attributes(value)) < len(value.uses)
            pending += [(objects.own_dict(found), *use[1:]) for use in _attributes(value)]
        elif natives.is_observed(found):
            observed.append((owner, name))
        elif (place := (str(owner.get("__name__")), name)) in trusted_python.SHARED_STATE:
            shared.append(place)
        elif natives.is_global_generator(
            getattr(found, "__self__", found) if _is_method(found) else found
        ):
            draws = True
        elif natives.name_of(found) and _is_called(value) and not objection:
            objection = natives.objection(found, in_trusted_hands=True)
    if module == "glob":  # It keeps them on a class.
        classes = [cls for cls in list(namespace.values()) if type(cls) is type]
        members = ((cls, *item) for cls in classes for item in objects.members(cls).items())
        observed += [
            (c, n) for c, n, m in members if natives.is_observed(getattr(m, "__func__", m))
        ]
    is_plain = not (objection or observed or shared or draws)
    return None if is_plain else Corners(objection, observed, shared, draws)


def _attributes(value: Value) -> list[tuple[Any, ...]]:
    return [use for use in value.uses if use[0] is Use.ATTRIBUTE]


def _is_method(value: object) -> bool:
    return type(value) in (MethodType, BuiltinFunctionType)


def _is_called(value: Value) -> bool:
    return any(use[0] in (Use.CALL, Use.ESCAPE) for use in value.uses)
