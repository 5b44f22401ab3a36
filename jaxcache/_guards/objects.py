"""Reading an object's state without running any of its owner's code."""

import contextlib
import functools
import gc
import os
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any, TypeVar

from jaxcache._base import places
from jaxcache._guards import patches
from jaxcache._guards.patches import HEAP_TYPE, IMMUTABLE_TYPE

T = TypeVar("T")

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
_POINTER = struct.calcsize("P")
_MANAGED_DICT = 1 << 4
_BINDERS = ("pybind11_type", "nb_type", "nb_meta")


class Absent:
    """Stands for a name or key that was looked for and is not there."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def cached_by_address(
    compute: Callable[[Any], T], table: dict[int, tuple[object, T]] | None = None
) -> Callable[[Any], T]:
    """For as long as the argument lives. To hash a class may run code, and code hashes slowly."""
    results = {} if table is None else table

    def look_up(value: Any) -> T:
        if (known := results.get(address := id(value))) is None:
            reference = weakref.ref(value, lambda _: results.pop(address, None))
            known = results[address] = (reference, compute(value))
        return known[1]

    return look_up


mro = type.__dict__["__mro__"].__get__
_class_dict = type.__dict__["__dict__"].__get__
_module_dict = vars(ModuleType)["__dict__"].__get__
_class_module = type.__dict__["__module__"].__get__
own_name = type.__dict__["__name__"].__get__
globals_of = vars(FunctionType)["__globals__"].__get__  # Past the trap that a watch puts there.
_class_qualname = type.__dict__["__qualname__"].__get__


def members(cls: type) -> dict[str, Any]:
    """The class's own, as they are when no watch has changed them."""
    return patches.without_patches(cls, _class_dict(cls))


def class_member(cls: type, name: str) -> tuple[type | None, Any]:
    """The class that has it, and the member."""
    for owner in mro(cls):
        if name in (own := _class_dict(owner)):
            if not patches.are_applied:
                return owner, own[name]
            if (member := patches.original(owner, name, own[name], Absent)) is not Absent:
                return owner, member
    return None, Absent


def class_name(cls: type) -> tuple[str, str]:
    """The module and qualified name, whatever the metaclass would rather say."""
    try:
        module = _class_module(cls)
    except AttributeError:
        module = ""
    return str.__str__(module) if issubclass(type(module), str) else "", _class_qualname(cls)


def class_of(value: object) -> type:
    """Its class, or for a hooked module the class that it had before."""
    cls = type(value)
    return cls.__bases__[0] if "_jaxcache_hooked" in _class_dict(cls) else cls


def is_class(value: object) -> bool:
    # `isinstance` would run a `__class__` property.
    return issubclass(type(value), type)


def is_atom(cls: type) -> bool:
    return type(cls) is type and cls in ATOMS  # To hash another class may run its metaclass's code.


def is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


@cached_by_address
def is_native(cls: type) -> bool:
    if cls.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) != HEAP_TYPE:
        return True
    own = members(cls)
    if _class_qualname(type(cls)).startswith(_BINDERS):
        return type(own.get("__init__")) is not FunctionType and "__firstlineno__" not in own
    # An extension's class can be as mutable as Python's, but its methods give it away.
    new = own.get("__new__")
    return (type(new) is BuiltinFunctionType and new.__self__ is cls) or any(
        type(member) in (MethodDescriptorType, WrapperDescriptorType) and member.__objclass__ is cls
        for member in own.values()
    )


def hashes_by_identity(cls: type) -> bool:
    return class_member(cls, "__hash__")[0] is object


def slots(cls: type) -> list[tuple[str, Any]]:
    """The descriptors that the class's own `__slots__` made, by name."""
    own = _class_dict(cls)
    if "__slots__" not in own:
        return []
    return [
        (name, member)
        for name, member in own.items()
        if type(member) is MemberDescriptorType and member.__objclass__ is cls
    ]


def native_base(cls: type) -> type:
    """The nearest class that keeps state in C, where attributes do not show it; else `object`."""
    return _native_base(cls)()  # type: ignore[return-value]


@cached_by_address
def _native_base(cls: type) -> "weakref.ref[type]":
    while (base := cls.__base__) is not None:
        explained = len(slots(cls))
        explained += cls.__dictoffset__ != base.__dictoffset__ and not cls.__flags__ & _MANAGED_DICT
        explained += cls.__weakrefoffset__ > 0 and not base.__weakrefoffset__
        is_python = cls.__flags__ & (HEAP_TYPE | IMMUTABLE_TYPE) == HEAP_TYPE
        hidden = cls.__basicsize__ - base.__basicsize__ - (explained * _POINTER if is_python else 0)
        if hidden > 0 or cls.__itemsize__ != base.__itemsize__ or (not is_python and slots(base)):
            break
        cls = base
    return weakref.ref(cls)


def own_dict(value: object) -> dict[Any, Any]:
    """The live `__dict__`, or an empty one."""
    cls = type(value)
    if issubclass(cls, ModuleType):
        return _module_dict(value)
    if issubclass(cls, threading.local):
        return threading.local.__getattribute__(value, "__dict__")  # type: ignore[arg-type]
    if not cls.__dictoffset__:
        return {}
    for owner in mro(cls):
        descriptor = _class_dict(owner).get("__dict__")
        if type(descriptor) in (GetSetDescriptorType, MemberDescriptorType):
            try:
                return descriptor.__get__(value)
            except AttributeError:  # Before Python 3.12, mypyc makes it at the first write.
                return {}
    if not is_native(cls):
        raise TypeError("its attributes are hidden")
    return {}


def attributes(value: object) -> dict[Any, Any]:
    """A copy of what is in its `__dict__` and its slots."""
    found = dict.copy(own_dict(value))
    for owner in mro(type(value)):
        for name, member in slots(owner) if "__slots__" in _class_dict(owner) else ():
            with contextlib.suppress(AttributeError):
                found[name] = member.__get__(value)
    return found


def keys_of(table: Any) -> list[Any]:
    """Those of a dict or a set, other than plain values. Empty for anything else."""
    cls = type(table)
    if cls is MappingProxyType:
        table = gc.get_referents(table)[0]
    if cls is weakref.WeakKeyDictionary or cls is weakref.WeakSet:
        return list(table)
    for base in (dict, set, frozenset):
        if issubclass(type(table), base):
            return [key for key in base.__iter__(table) if type(key) not in (str, int)]
    return []


def cell_content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return Absent


def loaded(name: str) -> dict[str, Any] | None:
    """The globals of a module, if it has been imported."""
    module = sys.modules.get(name)
    return _module_dict(module) if issubclass(type(module), ModuleType) else None


def module_name_of(namespace: dict[str, Any]) -> str | None:
    """The name under which another process can find these globals, if there is one."""
    name = namespace.get("__name__")
    return name if type(name) is str and loaded(name) is namespace else None


def find(module: object, qualname: object) -> object:
    """What a module and a qualified name lead to, or None. Runs no descriptor."""
    if type(module) is not str or type(qualname) is not str:
        return None
    first, *rest = qualname.split(".")
    found = (loaded(module) or {}).get(first)
    for name in rest:
        if not is_class(found):
            return None
        found = patches.original(found, name, _class_dict(found).get(name), None)
    return found


def short_name(namespace: dict[str, Any]) -> str:
    """A module as its author knows it: `train.py` rather than `__main__`."""
    path, name = namespace.get("__file__"), str(namespace.get("__name__"))
    is_installed = type(path) is not str or places.is_installed(path) or "." in name
    return name if is_installed else os.path.basename(str(path))


def functions_in(member: Any) -> Iterator[FunctionType]:
    """Those that a class's member, or another wrapper, stands for."""
    cls = type(member)
    if cls is FunctionType:
        yield member
    elif cls in (staticmethod, classmethod, MethodType):
        yield from functions_in(member.__func__)
    elif cls is property:
        yield from (f for f in (member.fget, member.fset) if type(f) is FunctionType)
    elif cls is functools.partial:
        yield from functions_in(member.func)
    elif issubclass(cls, functools.cached_property):
        yield from functions_in(own_dict(member).get("func"))
