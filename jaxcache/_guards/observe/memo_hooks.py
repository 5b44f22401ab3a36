"""Sees the calls of `functools.cache` and `lru_cache`, and the filling of a `cached_property`."""

import functools
import sys
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.objects import Absent
from jaxcache._guards.observe import monitor
from jaxcache._guards.observe.events import MemoEntered, MemoLeft
from jaxcache._guards.patches import Patches, hidden

_getframe = sys._getframe
cache_info = vars(functools._lru_cache_wrapper)["cache_info"]  # Past the trap that a watch sets.


def hook_functions(applied: Patches) -> None:
    """This slows JAX's own caches too, so it waits until the call gets hold of a memo."""
    applied.apply(functools._lru_cache_wrapper, "__call__", _calling)


def hook_properties(applied: Patches) -> None:
    applied.apply(functools.cached_property, "__get__", _filling)


def _calling(original: Any) -> Any:
    @hidden
    def __call__(memo: Any, /, *args: Any, **kwargs: Any) -> Any:
        watch = monitor.current()
        if not watch or id(memo) in watch.dull_memos or not watch.applies(frame := _getframe(1)):
            return original(memo, *args, **kwargs)
        if not watch.emit(MemoEntered(frame, memo, None, _key(memo, args, kwargs))):
            watch.dull_memos[id(memo)] = memo
            return original(memo, *args, **kwargs)
        misses, result = cache_info(memo).misses, Absent
        try:
            result = original(memo, *args, **kwargs)
            return result
        finally:
            watch.emit(MemoLeft(frame, result, cache_info(memo).misses > misses))

    return __call__


def _key(memo: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """As the cache lays it out. An `object` marks where the keywords begin."""
    named = (object(), *(part for item in kwargs.items() for part in item)) if kwargs else ()
    parameters = objects.own_dict(memo).get("cache_parameters")
    is_typed = parameters is not None and parameters()["typed"]
    return *args, *named, *(map(type, (*args, *kwargs.values())) if is_typed else ())


def _filling(original: Any) -> Any:
    @hidden
    def __get__(member: Any, instance: object, owner: type | None = None) -> Any:
        watch = monitor.watching_at(frame := _getframe(1)) if instance is not None else None
        name = objects.own_dict(member).get("attrname")
        if not watch or not watch.emit(MemoEntered(frame, instance, name, ())):
            return original(member, instance, owner)
        is_new, result = name not in objects.own_dict(instance), Absent
        try:
            result = original(member, instance, owner)
            return result
        finally:
            watch.emit(MemoLeft(frame, result, is_new))

    return __get__
