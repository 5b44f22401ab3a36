"""A short text for the kind of an object. For trusted code that has a name, it says all."""

import enum
import marshal
import pathlib
import sys
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from jaxcache._guards import objects
from jaxcache._guards.policy import natives, tiers
from jaxcache._guards.policy.tiers import Tier


def token(value: Any) -> str:
    cls = type(value)
    if cls is FunctionType:
        return "function" if tiers.is_watched_function(value) else published_name(value) or "inner"
    if cls is dict or cls is list:
        return cls.__name__
    if issubclass(cls, type):
        return f"class {_full_name(value)}"
    if issubclass(cls, ModuleType):
        kind = objects.own_name(objects.class_of(value))
        return f"{kind} {objects.own_dict(value).get('__name__')}"
    if natives.is_standard_stream(value):
        return "stdout" if value is sys.stdout else "stderr"
    if tiers.is_watched_class(cls):
        return f"a {_full_name(cls)}"
    name = natives.name_of(value)
    return ".".join(name) if name else published_name(value) or f"a {_full_name(cls)}"


def _full_name(cls: type) -> str:
    (module, qualname), name = objects.class_name(cls), objects.own_name(cls)
    return f"{module}.{qualname}" + f" as {name}" * (name != qualname.rpartition(".")[2])


def published_name(value: Any) -> str:
    """The name of a function or other callable in a trusted module, if it has one."""
    cls = type(value)
    if cls is FunctionType:
        places = [(value.__module__, value.__qualname__), (value.__module__, value.__name__)]
        places.append((objects.globals_of(value).get("__name__"), value.__code__.co_qualname))
    elif (
        callable(value)
        and tiers.of_module(module := objects.class_name(cls)[0]) is not Tier.WATCHED
    ):
        own = objects.own_dict(value)
        places = [(own.get("__module__", module), own.get(word)) for word in ("__name__", "name")]
    else:
        return ""
    for module, name in places:
        if objects.find(module, name) is value and tiers.of_module(module) is not Tier.WATCHED:
            return f"{module}.{name}"
    return ""


def sort_key(item: Any) -> bytes:
    """An order for a set's items that does not depend on the hash seed or on addresses."""
    cls = type(item)
    if objects.is_atom(cls):
        return marshal.dumps(item, 2)
    if cls is tuple:
        return b"(" + b"".join(map(sort_key, item))
    if issubclass(cls, np.dtype | pathlib.PurePath):
        return str(item).encode()
    name = objects.own_dict(item).get("_name_", "") if issubclass(cls, enum.Enum) else ""
    return f"{token(item)} {item.__qualname__ if cls is FunctionType else name}".encode()


def short_name(definition: Any) -> str:
    is_class = objects.is_class(definition)
    return objects.class_name(definition)[1] if is_class else definition.__qualname__
