"""Rule 9: changes that last for the length of a watch, and then leave things as they were found.

Watches in several threads share a patch, and the last one to end takes it off. So a patch must look
up its thread's watch, and do nothing but pass the call on if there is none.
"""

import contextlib
import ctypes
import dataclasses
import functools
import gc
import os
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

HEAP_TYPE, IMMUTABLE_TYPE, _STATIC_BUILTIN = 1 << 9, 1 << 8, 1 << 1
_FLAGS_OFFSET = 21 * ctypes.sizeof(ctypes.c_void_p)  # Of `tp_flags` in a `PyTypeObject`.
_HOOK_FILE = os.path.join(os.path.dirname(__file__), "<hook, hidden as importlib._bootstrap is>")


def hidden(hook: F) -> F:
    """Keep a hook out of the `stacklevel` of warnings and log records.

    Both pass over the frames whose file name has "importlib" and "_bootstrap" in it.
    """
    hook.__code__ = hook.__code__.replace(co_filename=_HOOK_FILE)
    return hook


class _Missing:
    pass


@dataclasses.dataclass
class _Patch:
    owner: Any
    original: Any
    replacement: Any
    users: "set[Patches]"


_lock = threading.RLock()
_patches: dict[int, dict[str, _Patch]] = {}
are_applied = _patches.keys()
"""True while there are any. A check of guards has none to look past."""


class Intercepted:
    """A native function behind our own. It compares equal, as `os.supports_fd` needs."""

    def __init__(self, native: Callable[..., Any], observe: Callable[..., Any]) -> None:
        functools.update_wrapper(self, native)
        self.native, self._observe = native, observe

    @hidden
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._observe(self.native, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return self.native is plain(other)

    def __hash__(self) -> int:
        return hash(self.native)

    def __reduce__(self) -> str:
        return self.native.__name__


def plain(value: Any) -> Any:
    return value.native if type(value) is Intercepted else value


class Patches:
    """Those that one watch uses."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()

    def apply(self, owner: Any, name: str, make: Callable[[Any], Any]) -> None:
        """`owner` is a dict, a class, or a module for its `__class__`.

        `make` gets what the owner itself has under the name, or None.
        """
        with _lock:
            patch = _patches.get(id(owner), {}).get(name)
            if patch is None:
                found = _get(owner, name)
                patch = _Patch(owner, found, make(None if found is _Missing else found), {self})
                _patches.setdefault(id(owner), {})[name] = patch  # First, for other threads' sake.
                _put(owner, name, patch.replacement)
            patch.users.add(self)

    def undo(self, owner: object = None) -> None:
        """All, or those of one owner."""
        _undo(lambda user: user is not self, owner)


def _undo(keep: Callable[[Patches], bool], owner: object = None) -> None:
    with _lock:
        for address, by_name in list(_patches.items()):
            if owner is not None and address != id(owner):
                continue
            for name, patch in list(by_name.items()):
                patch.users = set(filter(keep, patch.users))
                if not patch.users:
                    if _get(patch.owner, name) is patch.replacement:  # Else someone else's stays.
                        _put(patch.owner, name, patch.original)
                    del by_name[name]
            if not by_name:
                del _patches[address]


def after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _undo(lambda user: user.thread == threading.get_ident())


def original(owner: object, name: str, current: Any, absent: Any) -> Any:
    patch = _patches.get(id(owner), {}).get(name)
    if patch is None or current is not patch.replacement:
        return current
    return absent if patch.original is _Missing else patch.original


def without_patches(owner: object, namespace: Any) -> dict[str, Any]:
    with _lock:
        found = namespace.copy()
        for name, patch in _patches.get(id(owner), {}).items():
            if found.get(name) is patch.replacement:
                found[name] = patch.original
                if patch.original is _Missing:
                    del found[name]
    return found


def _get(owner: Any, name: str) -> Any:
    if issubclass(type(owner), ModuleType):
        return type(owner)
    namespace = owner if type(owner) is dict else type.__dict__["__dict__"].__get__(owner)
    return namespace.get(name, _Missing)


def _put(owner: Any, name: str, value: Any) -> None:
    """Past whatever the owner's class or metaclass would do."""
    if issubclass(type(owner), ModuleType):
        object.__dict__["__class__"].__set__(owner, value)
    elif type(owner) is dict:
        owner.pop(name) if value is _Missing else owner.update({name: value})
    elif owner.__flags__ & _STATIC_BUILTIN or name[:2] != "__" or _is_field(_get(owner, name)):
        # `setattr` cannot reach a built-in type's dict, and pybind11's would call a setter.
        _put(gc.get_referents(type.__dict__["__dict__"].__get__(owner))[0], name, value)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
    else:
        native: Any = next(each for each in type(owner).__mro__ if _has_native_setattr(each))
        with _made_mutable(owner):
            if value is _Missing:
                native.__delattr__(owner, name)
            else:
                native.__setattr__(owner, name, value)


def _is_field(member: object) -> bool:
    return hasattr(type(member), "__set__")


def _has_native_setattr(metaclass: type) -> bool:
    return type(vars(metaclass).get("__setattr__")) is type(type.__setattr__)


@contextlib.contextmanager
def _made_mutable(cls: type) -> Iterator[None]:
    """A native class refuses assignments only because of one flag."""
    if not cls.__flags__ & IMMUTABLE_TYPE:
        yield
        return
    flags = ctypes.c_ulong.from_address(id(cls) + _FLAGS_OFFSET)
    if flags.value != cls.__flags__:
        raise TypeError("this Python lays its classes out in an unknown way")
    flags.value &= ~IMMUTABLE_TYPE
    try:
        yield
    finally:
        flags.value |= IMMUTABLE_TYPE
