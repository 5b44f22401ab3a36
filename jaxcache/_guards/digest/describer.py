"""All that there is to see in one object, as nested tuples of the objects inside it."""

import collections
import functools
import logging
import pathlib
import re
import threading
import typing
import weakref
from collections.abc import Callable
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from jaxcache._base.errors import Unguardable
from jaxcache._base.objections import Cause
from jaxcache._guards import objects, patches
from jaxcache._guards.digest import (
    arrays,
    definitions,
    pandas_objects,
    plum_functions,
    standard,
    tokens,
)
from jaxcache._guards.digest.framework import Framework
from jaxcache._guards.objects import ATOMS
from jaxcache._guards.policy import libraries, natives, tiers

MAX_ARRAY_BYTES = 2**33

_VALUE_TYPES = (
    *(range, slice, pathlib.PurePath, re.Pattern, np.generic, np.dtype, MethodType),
    *(weakref.ref, CodeType, MethodWrapperType, staticmethod, classmethod, property),
    *standard.DESCRIPTORS,
)
_ATOM_IDS = frozenset(map(id, ATOMS))  # To hash a class may run its metaclass's code.
_GAP: list[Any] = []
_STATELESS_BASES = frozenset(map(id, (object, threading.local, SimpleNamespace, typing.Generic)))


class Describer:
    """It remembers the digests of arrays, so it serves one moment."""

    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.array_digests: dict[int, tuple[Any, bytes]] = {}
        self.named_in_hints: set[int] = set()
        self._array_bytes = 0
        self._has_identity: dict[int, type] = {}
        self._counts_by_value: dict[int, type] = {}
        """These two hold the classes met so far, by address."""
        self._hints: dict[int, tuple[object, Any, list[Any]]] = {}
        """A library's annotations use the same few by the thousand."""

    def inline(self, value: Any, children: list[Any]) -> Any:
        """Data for marshal. Each object with an identity goes to `children`, and leaves a gap."""
        if type(value) is not tuple:
            return self.inline((value,), children)[0]
        data, has_identity = [], self._has_identity
        for item in value:  # Most of a check is spent here, so the usual cases make no call.
            if (address := id(cls := type(item))) in _ATOM_IDS:
                data.append(item)
            elif cls is tuple:
                data.append(self.inline(item, children) if item else item)
            elif address in has_identity:
                children.append(item)
                data.append(_GAP)
            else:
                data.append(self._inline_unusual(item, cls, children))
        return tuple(data)

    def _inline_unusual(self, value: Any, cls: type, children: list[Any]) -> Any:
        if cls is patches.Intercepted:
            children.append(value.native)
            return _GAP
        if id(cls) not in self._counts_by_value:
            if not self._is_value_type(cls):
                self._has_identity[id(cls)] = cls
                children.append(value)
                return _GAP
            self._counts_by_value[id(cls)] = cls
        if not standard.is_hint(cls):
            return [cls.__name__, self.inline(self.contents(value), children)]
        if (hint := self._hints.get(id(value))) is None:
            inside: list[Any] = []
            data = [cls.__name__, self.inline(standard.hint(value), inside)]
            hint = self._hints[id(value)] = (value, data, inside)
            self.named_in_hints.update(map(id, inside))
        children += hint[2]
        return hint[1]

    def _is_value_type(self, cls: type) -> bool:
        is_value = issubclass(cls, _VALUE_TYPES + self.framework.value_types)
        return (is_value or standard.is_hint(cls)) and not tiers.is_watched_class(cls)

    def contents(self, value: Any) -> Any:
        """Of an instance of a watched class, this leaves out the attributes. They go one by one."""
        cls = type(value)
        if cls is FunctionType:
            return definitions.function(value)
        if cls is list:
            return tuple(value)
        if cls is dict or cls is MappingProxyType:
            return definitions.mapping(value)
        if cls is set or cls is frozenset:
            return tuple(sorted(value, key=tokens.sort_key))
        if issubclass(cls, type):
            if not tiers.is_watched_class(value):
                return ()
            is_settled = libraries.kind_of_class(value) is libraries.Kind.REGISTERS_ITSELF
            rules = () if is_settled else self.framework.pytree_rules(value)
            return definitions.watched_class(value), rules
        if issubclass(cls, ModuleType):
            return ()
        if issubclass(cls, logging.Logger):
            return cls, standard.logger(value)
        if tiers.is_hookable(cls):
            return cls, self._native_state(value)
        if (found := self.framework.contents(value, self.array_digest)) is not None:
            return found
        if (found := standard.contents(value)) is not None:
            return found
        if pandas_objects.is_pandas_class(cls):
            return pandas_objects.contents(value)
        if plum_functions.is_plum_function(cls):
            return plum_functions.contents(value)
        if natives.name_of(value) or tokens.published_name(value):
            return ()
        if is_opaque(cls):
            return objects.class_name(cls), definitions.attributes(value)
        return cls, self._native_state(value), definitions.attributes(value)

    def _native_state(self, value: Any) -> object:
        """Read through the base class, past anything that a subclass overrides."""
        base: Any = objects.native_base(type(value))
        if id(base) in _STATELESS_BASES:
            return ()
        if base is dict or base is collections.OrderedDict:
            return tuple(base.items(value))
        if base is collections.defaultdict:
            return value.default_factory, tuple(dict.items(value))
        if issubclass(base, tuple) or base is list:
            return tuple((list if base is list else tuple).__iter__(value))  # type: ignore[arg-type]
        if base is set or base is frozenset:
            return tuple(sorted(base.__iter__(value), key=tokens.sort_key))
        if objects.is_atom(base):
            return base.__getnewargs__(value)
        if base is property:
            return value.fget, value.fset, value.fdel
        if base is functools.partial:
            return value.func, value.args, tuple(value.keywords.items())
        if base is np.ndarray:
            return self._array(np.ndarray.view(value, np.ndarray), value)
        if issubclass(base, BaseException):
            return standard.exception(value)
        if is_opaque(type(value)):
            return ()
        if natives.objection(_first_native(type(value)), in_trusted_hands=True):
            text = f"is a {type(value).__name__}, whose state is in native code"
            raise Unguardable(text, Cause.NATIVE_STATE)
        return standard.reduced(value, base)

    def _array(self, array: np.ndarray[Any, Any], owner: object) -> object:
        layout = (
            array.shape,
            array.dtype,
            array.flags.c_contiguous,
            array.flags.f_contiguous,
            array.flags.writeable,
            () if array.flags.forc else array.strides,  # They order `ravel("K")`, and sums.
        )
        if array.dtype.hasobject:
            return layout, tuple(array.ravel().tolist())
        return layout, self.array_digest(owner, array.nbytes, lambda: array)

    def array_digest(self, owner: object, size: int, content: Callable[[], Any]) -> bytes:
        if id(owner) not in self.array_digests:
            self._array_bytes += size
            if self._array_bytes > MAX_ARRAY_BYTES:
                raise Unguardable("is past the limit of 8 GiB of arrays", Cause.LIMIT)
            self.array_digests[id(owner)] = (owner, arrays.content_digest(content()))
        return self.array_digests[id(owner)][1]


def _first_native(cls: type) -> type:
    return next(filter(objects.is_native, objects.mro(cls)))


@tiers.cached_until_vouching
def is_opaque(cls: type) -> bool:
    """Whether a package's native code holds the state of its instances.

    Such an instance counts by its class alone, so a recording must see to each use of it.
    """
    native = _first_native(cls)
    module = objects.class_name(native)[0]
    if tiers.is_standard(module) and module != "builtins":
        return False
    return tiers.is_vouched(module) or natives.objection(native, in_trusted_hands=True) is not None
