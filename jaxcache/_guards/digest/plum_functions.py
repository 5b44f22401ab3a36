"""What counts in a function of plum's, which chooses a method in native code."""

from types import FunctionType
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.policy import libraries


def is_plum_function(cls: type) -> bool:
    is_listed = libraries.kind_of_class(cls) is libraries.Kind.DISPATCHER
    return is_listed and objects.is_native(cls)


def contents(function: Any) -> tuple[Any, ...]:
    """Its registrations. It sorts them in, and keeps its choices, only when it is called."""
    registrations = tuple(
        (method, signature and (signature.types, signature.varargs, signature.precedence), rank)
        for method, signature, rank in (*function._resolved, *function._pending)
    )
    owner = function._owner_name  # If no method fits, it asks this class's bases.
    if owner is not None:
        owner = objects.globals_of(function._f).get(owner.rpartition(".")[2])
    names = function.__name__, function.__qualname__, function._warn_redefinition
    own = tuple(objects.own_dict(function).items())
    return type(function), function._f, function.__wrapped__, names, owner, registrations, own


def annotated(function: Any) -> list[FunctionType]:
    """The functions from whose annotations it takes its signatures."""
    found = {}
    for method, *_ in (*function._resolved, *function._pending):
        while method is not None and id(method) not in found:
            found[id(method)] = method
            method = objects.own_dict(method).get("__wrapped__")
    return [each for each in found.values() if type(each) is FunctionType]
