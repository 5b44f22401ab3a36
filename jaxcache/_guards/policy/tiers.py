"""Rule 1: whose code it is. Trusted code counts by its files; all other code is watched."""

import enum
import os
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, TypeVar

from jaxcache._guards import objects
from jaxcache._guards.policy import libraries

T = TypeVar("T")


class Tier(enum.Enum):
    WATCHED = enum.auto()
    CORE = enum.auto()
    """JAX and jaxcache. What they read is the ambient state, which the adapter lists."""
    SUPPORT = enum.auto()
    """NumPy and its like, and the standard library: pure, but for corners that we look for."""
    VOUCHED = enum.auto()
    """The packages that the user has named as pure."""


_WATCHED = Tier.WATCHED  # A member of an enum is slow to look up on Python 3.11.
_CORE = ("jax", "jaxlib", "jaxcache", "jax_plugins")
_SUPPORT = ("numpy", "scipy", "ml_dtypes", "opt_einsum", *libraries.TRUSTED)
# Trusted classes whose instances are bags of the user's attributes.
_HOOKABLE = (("argparse", "Namespace"), ("dataclasses", "Field"))
_HOOKABLE_LOGGERS = (("logging", "Logger"), ("logging", "RootLogger"))
_STDLIB_FOLDER = os.path.dirname(os.__file__) + os.sep
OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep

_vouched: list[str] = []
_by_file: dict[str, Tier] = {}
_verdicts: list[dict[Any, Any]] = [_by_file]


def vouch_for(names: tuple[str, ...]) -> None:
    """Set the packages, modules and functions that the user trusts, by their dotted names."""
    if list(names) != _vouched:
        _vouched[:] = names
        for table in _verdicts:
            table.clear()


def cached_until_vouching(compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """As `objects.cached_by_address`, for an answer that depends on what the user trusts."""
    _verdicts.append(table := dict[int, Any]())
    return objects.cached_by_address(compute, table)


def vouched_names() -> tuple[str, ...]:
    return tuple(sorted(_vouched))


def is_vouched(module: object, qualname: str = "") -> bool:
    full_name = f"{module}.{qualname}."
    return any(full_name.startswith(f"{name}.") for name in _vouched)


def _is_in(package: str, path: str) -> bool:
    namespace = objects.loaded(package) or {}
    if "__path__" not in namespace:
        return path == namespace.get("__file__")
    return any(path.startswith(os.path.join(folder, "")) for folder in namespace["__path__"])


def of_file(path: str) -> Tier:
    return _by_file.get(path) or _by_file.setdefault(path, _of_new_file(path))


def _of_new_file(path: str) -> Tier:
    if any(_is_in(package, path) for package in _CORE):
        return Tier.CORE
    top = path.removeprefix(_STDLIB_FOLDER).partition(os.sep)[0]
    is_stdlib = path.startswith(_STDLIB_FOLDER) and (
        top.removesuffix(".py") in sys.stdlib_module_names or top == "lib-dynload"
    )
    if any(_is_in(package, path) for package in _vouched):
        return Tier.VOUCHED
    if is_stdlib or path.startswith("<frozen ") or any(_is_in(p, path) for p in _SUPPORT):
        return Tier.SUPPORT
    return Tier.WATCHED


def of_module(name: object) -> Tier:
    while type(name) is str and name:
        if (namespace := objects.loaded(name)) is not None:
            if type(path := namespace.get("__file__")) is str:
                # Outside Unix, the standard library's extensions lie in a folder of their own.
                is_extension = name in sys.stdlib_module_names and path.endswith((".so", ".pyd"))
                return Tier.SUPPORT if is_extension else of_file(path)
            if name in sys.stdlib_module_names:
                return Tier.SUPPORT
        name = name.rpartition(".")[0]
    return Tier.WATCHED


def of_code(code: CodeType, namespace: dict[str, Any]) -> Tier:
    """Generated code belongs to the module that it was made for. With other globals, to nobody."""
    path = code.co_filename
    if _vouched and is_vouched(namespace.get("__name__"), code.co_qualname):
        return Tier.VOUCHED
    if path[:1] != "<" or path.startswith("<frozen "):
        return _by_file.get(path) or of_file(path)
    if namespace.get("_tuple_new") is tuple.__new__:  # A named tuple's constructor reads nothing.
        return Tier.CORE
    return of_module(objects.module_name_of(namespace))


def is_watched_function(function: FunctionType) -> bool:
    if not _vouched and (path := function.__code__.co_filename)[:1] != "<":
        return (_by_file.get(path) or of_file(path)) is _WATCHED
    return of_code(function.__code__, objects.globals_of(function)) is Tier.WATCHED


@cached_until_vouching
def is_watched_class(cls: type) -> bool:
    """`type`, `namedtuple` and `make_dataclass` can give anyone's class a trusted module's name."""
    if objects.is_native(cls):
        return False
    module, qualname = objects.class_name(cls)
    if of_module(module) is Tier.WATCHED:
        return True
    return objects.find(module, qualname) is not cls and (
        is_standard(module) or any(map(is_watched_class, cls.__bases__))
    )


def is_hookable(cls: type) -> bool:
    """Whether reads from its instances are watched one by one."""
    if is_watched_class(cls):
        return True
    name = objects.class_name(cls)
    is_vouched_python = _vouched and is_vouched(*name) and not objects.is_native(cls)
    return name in _HOOKABLE or name in _HOOKABLE_LOGGERS or bool(is_vouched_python)


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names
