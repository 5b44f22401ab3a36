"""Sends an object whose identity matters, such as a primitive, as the name of a module's global."""

import importlib
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any

Place = tuple[str, str]
_MAX_PLACES = 4
_known: dict[int, list[Place]] = {}


def places_of(value: object) -> list[Place]:
    """Where another process may find it, the likeliest first."""
    known = _known.get(id(value))
    if known and all(getattr(sys.modules.get(m), name, None) is value for m, name in known):
        return known
    places = []
    for module_name, module in sys.modules.copy().items():
        if not issubclass(type(module), types.ModuleType):
            continue
        members = object.__getattribute__(module, "__dict__")  # `vars` would wake a lazy module.
        if id(value) in map(id, list(members.values())):
            places += [
                (module_name, name) for name, item in members.copy().items() if item is value
            ]
    # A module is listed once its import is done, so the one that defines a name comes first.
    places.sort(key=lambda place: place[0] in ("__main__", "__mp_main__"))
    _known[id(value)] = places[:_MAX_PLACES]
    return _known[id(value)]


def find(places: Sequence[Place], what: str, name: str | None = None) -> Any:
    """The object at the first of the places that has one, with this `name` if one is given."""
    problems = []
    for module, attribute in places:
        try:
            value = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError) as error:
            problems.append(str(error))
            continue
        if name is None or getattr(value, "name", None) == name:
            return value
        problems.append(f"{module}.{attribute} is something else")
    raise pickle.UnpicklingError(
        f"This jaxpr uses the {what}, which cannot be found here: {'; '.join(problems)}. "
        "Define it at the top level of a module that every process can import."
    )
