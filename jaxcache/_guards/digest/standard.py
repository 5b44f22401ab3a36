"""What counts in the objects of the standard library and NumPy whose attributes would mislead."""

import collections.abc
import contextlib
import contextvars
import copyreg
import functools
import gc
import logging
import os
import pathlib
import threading
import typing
import warnings
import weakref
from types import (
    BuiltinFunctionType,
    CellType,
    ClassMethodDescriptorType,
    CodeType,
    GenericAlias,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from jaxcache._base.errors import Unguardable
from jaxcache._base.objections import Cause
from jaxcache._base.signals import unless_signalled
from jaxcache._guards import objects
from jaxcache._guards.digest import arrays, code, definitions, tokens
from jaxcache._guards.objects import Absent
from jaxcache._guards.policy import natives, tiers

DESCRIPTORS = (
    *(GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType),
    *(WrapperDescriptorType, ClassMethodDescriptorType),
)
_REENTRANT_LOCK = type(threading.RLock())
_LOGGER_ATTRIBUTES = {*vars(logging.Logger("")), "manager"}


def contents(value: Any) -> tuple[Any, ...] | None:
    """None if it is not such an object."""
    cls = type(value)
    module, name = objects.class_name(cls)
    is_lock = cls is natives.LOCK or cls is _REENTRANT_LOCK
    if is_lock or cls is os._Environ or natives.is_global_generator(value):
        return ()  # They are watched as they are used.
    if cls is MethodType:
        return value.__func__, value.__self__
    if cls is BuiltinFunctionType or cls is MethodWrapperType:
        if value.__name__ == "__contains__" and type(value.__self__) is frozenset:
            return tuple(sorted(value.__self__, key=tokens.sort_key))
        return () if natives.name_of(value) else (value.__name__, value.__self__)
    if type(cls) is type and cls in DESCRIPTORS:
        owner = value.__objclass__
        is_impure = objects.is_native(owner) and natives.objection(owner) is not None
        return value.__name__, objects.class_name(owner), is_impure and owner
    if cls is staticmethod or cls is classmethod or name == "instancemethod":
        return (value.__func__,)
    if cls is CodeType:
        return (code.digest(value),)
    if cls is CellType:
        return (objects.cell_content(value),)
    if cls is functools._lru_cache_wrapper:
        return () if tokens.published_name(value) else definitions.attributes(value)
    if cls is contextlib._GeneratorContextManager and "func" in vars(value):
        return value.func, value.args, value.kwds  # Its generator has not started.
    if cls is contextvars.ContextVar:
        try:
            return value.name, value.get()
        except LookupError:
            return value.name, Absent
    if issubclass(cls, weakref.ref):
        return (value(),)
    if cls is weakref.WeakSet:
        return tuple(sorted(value, key=tokens.sort_key))
    if cls is weakref.WeakKeyDictionary or cls is weakref.WeakValueDictionary:
        return tuple(value.items())
    if issubclass(cls, pathlib.PurePath) or (module, name) == ("decimal", "Decimal"):
        return (str(value),)
    if is_hint(cls):
        return hint(value)
    if cls is memoryview:
        return value.format, value.shape, value.tobytes()
    if (module, name) == ("itertools", "count"):
        return *gc.get_referents(value), repr(value)  # Only its text shows a count that is small.
    return () if value is NotImplemented else _of_numpy(value, cls)


def _of_numpy(value: Any, cls: type) -> tuple[Any, ...] | None:
    if issubclass(cls, np.dtype):
        tables = (tuple((table or {}).items()) for table in (value.fields, value.metadata))
        of_strings = (getattr(value, word, Absent) for word in ("na_object", "coerce"))
        facts = value.str, value.name, value.type, value.subdtype, value.isalignedstruct
        return *facts, *tables, *(of_strings if value.kind == "T" else ())
    if issubclass(cls, np.generic) and not issubclass(cls, np.object_):
        return value.dtype, value.tobytes()
    if cls is np.ufunc and not natives.name_of(value):  # From `frompyfunc`.
        held = (each for each in gc.get_referents(value) if type(each) is not dict)
        return value.nin, value.nout, *held
    return None


def logger(value: logging.Logger) -> tuple[Any, ...]:
    """Its name, and the methods that a test may have replaced on it."""
    own = objects.own_dict(value)
    return own.get("name"), tuple(item for item in own.items() if item[0] not in _LOGGER_ATTRIBUTES)


@objects.cached_by_address
def is_hint(cls: type) -> bool:
    is_alias = objects.class_name(cls)[0] == "typing" and not issubclass(cls, type)
    return is_alias or cls is GenericAlias or cls is UnionType


def hint(value: Any) -> tuple[Any, ...]:
    kind = objects.class_name(type(value))[1]
    if parts := getattr(value, "__args__", ()) if kind != "_SpecialGenericAlias" else ():
        return typing.get_origin(value), parts, getattr(value, "__metadata__", ())
    names = (getattr(value, word, None) for word in ("__module__", "__name__", "__forward_arg__"))
    # The bounds of `def f[T: int]` are computed on demand, by the user's code.
    has_bounds = kind in ("NewType", "TypeVar") and not getattr(value, "__infer_variance__", False)
    words = ("__supertype__", "__bound__", "__constraints__") * has_bounds
    return *names, typing.get_origin(value), *(getattr(value, word, None) for word in words)


def exception(error: BaseException) -> tuple[Any, ...]:
    """With fields such as `errno` and `filename`, which need not be among its `args`."""
    classes = filter(objects.is_native, objects.mro(type(error)))
    members = (member for cls in classes for member in objects.members(cls).values())
    fields = (each.__get__(error) for each in members if type(each) is MemberDescriptorType)
    return error.args, error.__cause__, *fields


def reduced(value: object, base: type) -> tuple[Any, ...]:
    """The parts from which a native object of a pure class says that it can be made again."""
    cls, quiet = type(value), warnings.catch_warnings(action="ignore")
    try:
        with quiet if base.__module__ == "itertools" else contextlib.nullcontext():
            if reducer := copyreg.dispatch_table.get(cls):
                parts: Any = reducer(value)
            elif tiers.is_watched_class(cls):
                parts = base.__reduce__(value)  # type: ignore[call-arg]
            else:
                parts = cls.__reduce_ex__(value, 4)  # type: ignore[call-arg, arg-type]
    except unless_signalled(Exception):
        text = f"is a {cls.__name__}, whose state cannot be read"
        raise Unguardable(text, Cause.NATIVE_STATE) from None
    if isinstance(parts, str):
        return (parts,)
    bound = (parts[0].args, parts[0].keywords) if type(parts[0]) is functools.partial else ()
    state = (*bound, *parts[1:3], *(tuple(items or ()) for items in parts[3:5]))
    holds_old_objects = issubclass(cls, collections.abc.Iterator | collections.deque)
    return state if holds_old_objects else _by_value(state)


def _by_value(state: Any) -> Any:
    """The containers and arrays in such a state are made for it, and so have no identity."""
    if type(state) is np.ndarray and not state.dtype.hasobject:
        return state.dtype, arrays.content_digest(state)
    if type(state) in (tuple, list, dict):
        return tuple(map(_by_value, state.items() if type(state) is dict else state))
    return state
