"""What counts in a function, a class, a module's globals and an instance's attributes."""

import abc
import collections.abc
import enum
import functools
import itertools
import numbers
import re
import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from jaxcache._base import places
from jaxcache._base.errors import Unguardable
from jaxcache._guards import objects
from jaxcache._guards.digest import code as code_digest
from jaxcache._guards.digest import tokens
from jaxcache._guards.policy import libraries, tiers
from jaxcache._guards.policy.libraries import Kind

# These hold line numbers, repeat other members, appear on first use, or have reads of their own.
CLASS_NOISE = objects.words(
    "_abc_impl __annotate__ __annotate_func__ __annotations__ __annotations_cache__ "
    "__classdictcell__ __dict__ __doc__ __firstlineno__ __module__ __protocol_attrs__ "
    "__slotnames__ __static_attributes__ _value2member_map_ __weakref__ "
)
_MODULE_NOISE = {"__builtins__", "__spec__", "__loader__", "__cached__", "__warningregistry__"}


def without_unread(module: object, owner: str, items: Iterable[Any]) -> list[tuple[Any, Any]]:
    """Without the state that the table of libraries sets aside."""
    prefix = f"{owner}." if owner else ""
    return [
        item
        for item in items
        if not (type(item[0]) is str and item[0] in libraries.LAST_WORDS)
        or libraries.kind(module, prefix + item[0]) is not Kind.UNREAD
    ]


def function(value: FunctionType) -> Any:
    """The code of a watched function is left out, since it counts only if it runs."""
    code = value.__code__
    if tiers.is_watched_function(value):
        body: Any = code_digest.signature(code), doc(value) if is_installed(value) else None
    elif tokens.published_name(value):
        return ()
    else:
        has_no_file = code.co_filename.startswith("<") or not places.is_installed(code.co_filename)
        place = (objects.globals_of(value).get("__name__"), code.co_qualname, code.co_firstlineno)
        body = (place, has_no_file and code_digest.digest(code), closure(value))
    names = (value.__module__, value.__name__, value.__qualname__)
    own = keyword_defaults = None
    if value.__dict__:
        items = without_unread(value.__module__, value.__qualname__, value.__dict__.items())
        own = tuple(item for item in items if item[0] != "_clear_cache")  # singledispatch's cache.
    if given := value.__kwdefaults__:
        keyword_defaults = code_digest.without_addresses(code, tuple(given)), tuple(given.values())
    return names, body, value.__defaults__, keyword_defaults, own or None


def is_installed(definition: Any) -> bool:
    if type(definition) is FunctionType:
        return places.is_installed(objects.globals_of(definition).get("__file__"))
    module = objects.loaded(objects.class_name(definition)[0]) or {}
    return places.is_installed(module.get("__file__"))


def doc(definition: Any) -> object:
    """A dataclass writes its own, with the addresses of its defaults."""
    is_class = type(definition) is not FunctionType and objects.is_class(definition)
    text = objects.members(definition).get("__doc__") if is_class else definition.__doc__
    return re.sub(r" at 0x\w+", "", text) if type(text) is str and " at 0x" in text else text


def cell(owner: FunctionType, name: str) -> Any:
    code = owner.__code__
    value: Any = objects.cell_content((owner.__closure__ or ())[code.co_freevars.index(name)])
    if name == "__classdict__" and code.co_name == "__annotate__":  # It looks up only these.
        words = sorted({*code.co_names, *code.co_freevars})
        return tuple((word, value[word]) for word in words if word in value)
    if type(value) is int and kind_of_cell(owner, name) is Kind.NUMBER:
        return float(value)
    return value


def kind_of_cell(owner: FunctionType, name: str) -> Kind | None:
    module = objects.globals_of(owner).get("__name__")
    return libraries.kind(module, f"{owner.__code__.co_qualname}.{name}")


def closure(owner: FunctionType) -> tuple[Any, ...]:
    code, module = owner.__code__, objects.globals_of(owner).get("__name__")
    cells = ((name, cell(owner, name)) for name in code.co_freevars)
    return tuple(without_unread(module, code.co_qualname, cells))


def watched_class(cls: type) -> tuple[Any, ...]:
    members = _without_unread_attributes(cls, objects.members(cls), CLASS_NOISE)
    tables = virtual_relatives(cls), protocol_names(cls), _enum_values(cls)
    # Nobody edits an installed docstring, so it counts, read or not, with no guard of its own.
    return type(cls), cls.__bases__, _flat(members), tables, doc(cls) if is_installed(cls) else None


def _without_unread_attributes(
    cls: type, found: dict[Any, Any], others: Iterable[str]
) -> dict[Any, Any]:
    """It changes `found`."""
    for name in others:
        found.pop(name, None)
    for name in found.keys() & libraries.LAST_WORDS:
        if libraries.kind_of_attribute(cls, name) is Kind.UNREAD:
            del found[name]
    return found


def _flat(table: Any) -> tuple[Any, ...]:
    return tuple(itertools.chain.from_iterable(table.items()))


def protocol_names(cls: type) -> tuple[str, ...]:
    """The attributes that `isinstance` looks for, if the class is a protocol."""
    if objects.class_member(cls, "_is_runtime_protocol")[1] is not True:
        return ()
    own = objects.members(cls)
    names = own.get("__protocol_attrs__") or own.get("__annotations__", ())  # Before Python 3.12.
    return tuple(sorted(names)) if own.get("_is_protocol") else ()


def _enum_values(cls: type) -> tuple[Any, ...]:
    """An enum finds a member by its value without reading from the member."""
    members = objects.members(cls).get("_member_map_", {}) if issubclass(cls, enum.Enum) else {}
    return tuple(objects.own_dict(member).get("_value_") for member in members.values())


def virtual_relatives(cls: type) -> tuple[Any, ...]:
    """The classes registered with it or with a subclass, and its standard virtual bases."""
    registrations = _registrations(abc.get_cache_token())
    return *sorted(registrations.below(cls)), *registrations.standard_bases.get(id(cls), ())


def registered_below(cls: type) -> frozenset[tuple[str, str]]:
    return _registrations(abc.get_cache_token()).below(cls)


class _Registrations:
    def __init__(self) -> None:
        self.below: Callable[[type], frozenset[tuple[str, str]]]
        self.below = objects.cached_by_address(self._below)
        self.standard_bases: dict[int, list[str]] = {}
        for base in [*vars(collections.abc).values(), *vars(numbers).values()]:
            if isinstance(base, abc.ABCMeta):
                for each in _registered_with(base):
                    self.standard_bases.setdefault(id(each), []).append(base.__name__)

    def _below(self, cls: type) -> frozenset[tuple[str, str]]:
        if not isinstance(cls, abc.ABCMeta):
            return frozenset()
        own = frozenset(map(objects.class_name, _registered_with(cls)))
        return own.union(*map(self.below, _subclasses(cls)))


_subclasses: Callable[[type], list[type]] = type.__subclasses__


def _registered_with(cls: type) -> list[type]:
    references = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
    return [found for reference in references if (found := reference()) is not None]


@functools.lru_cache(maxsize=1)
def _registrations(_: object) -> _Registrations:
    return _Registrations()


def mapping(value: Any) -> Any:
    if value is sys.modules:
        raise Unguardable("is sys.modules, with a key that is not known")
    if type(value) is dict and (module := objects.module_name_of(value)):
        items = (item for item in list(value.items()) if item[0] not in _MODULE_NOISE)
        value = dict(without_unread(module, "", items))
    return _flat(value)


@objects.cached_by_address
def cached_properties(cls: type) -> tuple[str, ...]:
    """The attributes of its instances that are memos."""
    members = (item for owner in objects.mro(cls) for item in objects.members(owner).items())
    names = (name for name, each in members if issubclass(type(each), functools.cached_property))
    return tuple(
        name
        for name in dict.fromkeys(names)
        if objects.class_member(type(objects.class_member(cls, name)[1]), "__get__")[0]
        is functools.cached_property
    )


def attributes(value: object) -> tuple[tuple[Any, Any], ...]:
    """Those that are state: neither memos nor set aside."""
    cls = type(value)
    found = _without_unread_attributes(cls, objects.attributes(value), cached_properties(cls))
    return tuple(found.items())
