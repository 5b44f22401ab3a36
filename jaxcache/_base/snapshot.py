"""Which of many dicts and functions have changed since a moment. It is asked at each first call."""

import ctypes
import operator
import sys
import sysconfig
import weakref
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, ClassVar

import numpy as np

from jaxcache._base.signals import unless_signalled

_ABSENT = object()
_WORD = ctypes.sizeof(ctypes.c_size_t)
# Until Python 3.14, every write to a dict gives it a new version (PEP 509), which lies after the
# object's header and its length. Later, the dicts themselves are compared: 0.6 ms for all of JAX.
_HAS_VERSIONS = sys.version_info < (3, 14) and not sysconfig.get_config_var("Py_GIL_DISABLED")
_VERSION_AT = object.__basicsize__ // _WORD + 1
_parts_of = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")


class _Words:
    """Machine words inside objects, read in one pass. Through Python it is 20 times as slow."""

    def __init__(self, owners: Sequence[object], offsets: Sequence[int]) -> None:
        self._owners = owners  # So that their memory stays theirs.
        addresses = np.fromiter(map(id, owners), np.intp, len(owners))
        lowest = int(addresses.min()) if owners else id(self)
        self._indices = (((addresses - lowest) // _WORD)[:, None] + offsets).ravel()
        span = ctypes.c_size_t * (int(self._indices.max(initial=0)) + 1)
        self._memory = np.frombuffer(memoryview(span.from_address(lowest)), np.uintp)

    def read(self) -> bytes:
        return self._memory.take(self._indices).tobytes()


def _offsets_of_parts() -> list[int]:
    def sample(first: int = 1, *, second: int = 2) -> None: ...

    words = (ctypes.c_size_t * (FunctionType.__basicsize__ // _WORD)).from_address(id(sample))
    return [list(words).index(id(part)) for part in _parts_of(sample)]


class FunctionSnapshot:
    def __init__(self, functions: list[Any]) -> None:
        self._parts = [*map(_parts_of, functions)]  # So that no new one gets the address of an old.
        self._pointers = _Words(functions, _offsets_of_parts())
        self._before = self._pointers.read()

    def is_current(self) -> bool:
        """Whether each has the code and the defaults that it had."""
        return self._pointers.read() == self._before


class DictSnapshot:
    _all: ClassVar["weakref.WeakSet[DictSnapshot]"] = weakref.WeakSet()

    def __init__(self, dicts: list[dict[Any, Any]]) -> None:
        self._dicts = dicts
        self._live_versions = _Words(dicts * _HAS_VERSIONS, [_VERSION_AT])
        self._versions = self._live_versions.read()
        self._copies = list(map(dict.copy, dicts))
        self._all.add(self)

    @classmethod
    def forget_all(cls) -> None:
        """Let go of the old values. Every key then counts as changed."""
        for each in list(cls._all):
            each._versions, each._copies = b"", [{} for _ in each._dicts]

    def changes(self) -> Iterator[tuple[Any, object, object]]:
        """Each key with its old and new value. Those that the caller goes past are forgotten."""
        versions, old_versions = self._live_versions.read(), self._versions
        if versions and versions == old_versions:
            return
        for index, (live, old) in enumerate(zip(self._dicts, self._copies, strict=True)):
            at = slice(_WORD * index, _WORD * (index + 1))
            if versions[at] == old_versions[at] if versions else _is_same(live, old):
                continue
            new = dict.copy(live)
            for key in new.keys() | old.keys():
                if new.get(key, _ABSENT) is not old.get(key, _ABSENT):
                    yield key, old.get(key), new.get(key)
            self._copies[index] = new
        self._versions = versions


def _is_same(live: dict[Any, Any], old: dict[Any, Any]) -> bool:
    try:
        return operator.eq(live, old)
    except unless_signalled(Exception):  # Something new is an array, say, and does not compare.
        return False
