"""Sees which attributes are read from, or written to, chosen instances and modules.

For the length of a watch their classes have a `__getattribute__` of ours. It sees a read by any
means, `getattr` and native code included, except for a direct call of `object.__getattribute__`.
The module `types` is often among them, so the guards import its names rather than pay for the hook.
"""

import functools
import importlib
import operator
import sys
import threading
from collections.abc import Callable
from types import FunctionType, WrapperDescriptorType
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.observe import monitor
from jaxcache._guards.observe.events import AttributeUsed
from jaxcache._guards.patches import Patches, hidden

_METHODS = ("__getattribute__", "__setattr__", "__delattr__")
_getframe = sys._getframe  # The hook may be on `sys` itself.


class _Local(threading.local):
    def __init__(self) -> None:
        self.settled: dict[int, set[str]] = {}
        """For each chosen object, the names that need not be reported again."""


_local = _Local()


def hook(value: object, applied: Patches) -> set[str]:
    """Report to this thread's watch from now on, all but the names put in the returned set."""
    if objects.is_module(value):
        applied.apply(value, "__class__", _hooked_subclass)
    else:
        for name in _METHODS:
            applied.apply(type(value), name, functools.partial(_Hook, type(value), name))
    return _local.settled.setdefault(id(value), set())


def forget_chosen() -> None:
    _local.settled.clear()


class _Hook(property):
    """Another thread may pickle the class meanwhile, and must get the method that we replaced.

    So it cannot be a plain function. As a property, it is still bound without running Python.
    """

    def __init__(self, cls: type, method: str, own: Any) -> None:
        self._replaced = objects.class_member(cls, method)[1]
        self._function = _reporting(cls, method, self._replaced, own is not None)
        super().__init__(self._function.__get__)

    @hidden
    def __call__(self, /, *arguments: Any) -> Any:
        return self._function(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self._replaced,), 0)


def _reporting(cls: type, method: str, replaced: Any, is_own: bool) -> Callable[..., Any]:
    if type(replaced) not in (FunctionType, WrapperDescriptorType):
        replaced = functools.partial(_call_as_python_would, replaced)

    @hidden
    def hook(self: Any, name: str, /, *value: Any) -> Any:
        settled = _local.settled.get(id(self))
        is_news = settled is not None and name not in settled
        if is_news and (watch := monitor.watching_at(frame := _getframe(1))):
            watch.emit(AttributeUsed(frame, self, name))
        if is_own or type(self) is cls or not issubclass(type(self), cls):
            return replaced(self, name, *value)
        # A subclass may put other classes between this one and its bases.
        return getattr(super(cls, self), method)(name, *value)  # type: ignore[arg-type]

    return hook


@hidden
def _call_as_python_would(member: Any, instance: object, /, *arguments: Any) -> Any:
    bind = objects.class_member(type(member), "__get__")[1]
    bound = member if bind is objects.Absent else bind(member, instance, type(instance))
    return bound(*arguments)


@functools.cache
def _hooked_subclass(base: type) -> type:
    members = {"__slots__": (), "_jaxcache_hooked": True, "__module__": base.__module__}
    cls = type(base.__name__, (base,), members | {"__reduce_ex__": _by_import})
    for name in _METHODS:
        setattr(cls, name, _reporting(cls, name, objects.class_member(base, name)[1], True))
    return cls


def _by_import(module: Any, _: int) -> tuple[Any, ...]:
    """cloudpickle knows a module by its exact class."""
    return importlib.import_module, (objects.own_dict(module)["__name__"],)
