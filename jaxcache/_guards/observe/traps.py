"""Sees chosen members of native classes being used, whatever name the code has for them."""

import functools
import sys
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.observe import monitor
from jaxcache._guards.observe.events import NativeMemberUsed
from jaxcache._guards.patches import Patches, hidden

_getframe = sys._getframe


def set_trap(applied: Patches, cls: type, name: str) -> None:
    applied.apply(cls, name, functools.partial(_trap_for, cls, name))


def _trap_for(cls: type, name: str, member: Any) -> object:
    is_field = objects.class_member(type(member), "__set__")[0] is not None
    return (_FieldTrap if is_field else _Trap)(cls, name, member)


class _Trap:
    def __init__(self, cls: type, name: str, member: Any) -> None:
        self._cls, self._name, self._member = cls, name, member

    def _report(self, instance: object, is_write: bool) -> None:
        if watch := monitor.watching_at(frame := _getframe(2)):
            watch.emit(NativeMemberUsed(frame, self._cls, self._name, instance, is_write))

    @hidden
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._report(instance, False)
        return self._member.__get__(instance, owner)


class _FieldTrap(_Trap):
    @hidden
    def __set__(self, instance: object, value: object) -> None:
        self._report(instance, True)
        self._member.__set__(instance, value)

    @hidden
    def __delete__(self, instance: object) -> None:
        self._report(instance, True)
        self._member.__delete__(instance)
