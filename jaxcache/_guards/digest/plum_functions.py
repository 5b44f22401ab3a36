"""What counts in a function of plum's, which chooses a method in native code."""

import typing
from types import FunctionType
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.digest import definitions
from jaxcache._guards.policy import libraries, tiers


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
    wrapped = function._f, function.__wrapped__
    return type(function), wrapped, names, owner, registrations, own, _doubtful_choices(function)


def _doubtful_choices(function: Any) -> tuple[Any, ...]:
    """Those that it has kept, if a class may have answered `isinstance` in its own way."""
    signatures = [each.signature for each in function._resolver.methods] if function._cache else []
    hints = [hint for each in signatures for hint in (*each.types, each.varargs)]
    for hint in hints:
        hints += typing.get_args(hint)
    return tuple(function._cache.items()) if any(map(_has_own_test, hints)) else ()


def _has_own_test(hint: Any) -> bool:
    if not (objects.is_class(hint) and tiers.is_watched_class(hint)):
        return False
    tests = (
        (hint, "__subclasshook__"),
        (type(hint), "__instancecheck__"),
        (type(hint), "__subclasscheck__"),
    )
    owners = filter(None, (objects.class_member(*test)[0] for test in tests))
    return any(map(tiers.is_watched_class, owners)) or bool(definitions.registered_below(hint))


def annotated(function: Any) -> list[Any]:
    """What it takes signatures from: each method's wrappers that are functions, and its core."""
    found = []
    for method, *_ in (*function._resolved, *function._pending):
        chain = [method]
        while (inner := objects.own_dict(chain[-1]).get("__wrapped__")) is not None:
            if any(inner is each for each in chain):
                break
            chain.append(inner)
        found += [*(each for each in chain[:-1] if type(each) is FunctionType), chain[-1]]
    return found
