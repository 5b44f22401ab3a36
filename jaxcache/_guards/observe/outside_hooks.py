"""Sees the arguments of the calls that read files, variables, modules and the levels of loggers."""

import builtins
import importlib
import io
import logging
import os
import pickle
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from jaxcache._guards import patches
from jaxcache._guards.model import outside_reads as outside
from jaxcache._guards.model.read import Read
from jaxcache._guards.observe import events, monitor
from jaxcache._guards.patches import hidden
from jaxcache._guards.policy import natives, tiers

_getframe = sys._getframe
_WRITING = set("wax+")
# These functions of the standard library call `stat`, but show no size or time.
_ASKS_FOR_KIND = {
    *("exists", "lexists", "isfile", "isdir", "islink", "is_file", "is_dir", "is_symlink"),
    *("realpath", "_joinrealpath", "resolve", "select_exists", "_lexists", "_isdir", "_stat"),
}


def install(applied: patches.Patches) -> None:
    for module in (builtins, io):  # Native code opens its files through `io`.
        intercept(applied, vars(module), "open")
    applied.apply(vars(importlib._bootstrap), "_find_and_load", _importing)  # type: ignore[attr-defined]
    applied.apply(os._Environ, "__getitem__", _variable)
    for name in ("__iter__", "__len__", "__repr__"):
        applied.apply(os._Environ, name, _whole_environment)
    for name in ("isEnabledFor", "getEffectiveLevel"):
        applied.apply(logging.Logger, name, _level)


def intercept(applied: patches.Patches, namespace: Any, name: str) -> None:
    """Put an observer in the place from which code is about to load one of `natives.OBSERVED`."""

    def make(found: Any) -> object:
        native = patches.plain(getattr(found, "__func__", found))
        if not natives.is_observed(native):  # A mock, which is watched as it runs.
            return found
        return patches.Intercepted(native, _OBSERVERS[native.__name__])

    applied.apply(namespace, name, make)


def _report_path(frame: FrameType, kind: type[Read], path: Any) -> None:
    if watch := monitor.watching_at(frame):
        if isinstance(path, int):
            watch.emit(events.FileOpened(frame, path))
        elif (name := watch.aside(os.fsdecode, path)) is not None:
            watch.emit(events.OutsideRead(frame, kind, name))


@hidden
def _open(native: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if _WRITING.isdisjoint(str(mode)):
        _report_path(_getframe(2), outside.FileContent, file)
    elif watch := monitor.watching_at(frame := _getframe(2)):
        watch.emit(events.FileOpened(frame, file))
    return native(file, mode, *args, **kwargs)


@hidden
def _stat(native: Any, path: Any, **options: Any) -> Any:
    frame = asker = _getframe(2)
    while asker.f_code.co_name in ("stat", "lstat") and asker.f_back:
        asker = asker.f_back
    is_standard = tiers.is_standard(str(asker.f_globals.get("__name__")))
    is_kind = is_standard and asker.f_code.co_name in _ASKS_FOR_KIND
    folder = options.get("dir_fd")
    kind = outside.FileKind if is_kind else outside.FileStatus
    _report_path(frame, kind, path if folder is None else folder)
    # NumPy has its own reference to `open`, but calls `stat` first. So guard the content here.
    if asker.f_back and "_datasource" in str(asker.f_back.f_globals.get("__name__")):
        _report_path(frame, outside.FileContent, path)
    return native(path, **options)


def _of_path(kind: type[Read]) -> Callable[..., Any]:
    @hidden
    def observe(native: Any, *args: Any, **kwargs: Any) -> Any:
        _report_path(_getframe(2), kind, (args[0] if args else kwargs.get("path")) or ".")
        return native(*args, **kwargs)

    return observe


class _Unpickler(pickle.Unpickler):
    @hidden
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if watch := monitor.watching_at(frame := _getframe(1)):
            watch.emit(events.Unpickled(frame, module, name))
        return found


@hidden
def _unpickle(native: Any, data: Any, **options: Any) -> Any:
    if not monitor.current():
        return native(data, **options)
    return _Unpickler(io.BytesIO(data) if native.__name__ == "loads" else data, **options).load()


def _importing(original: Any) -> Any:
    """What an import does is not watched: it runs again before a shortcut is believed."""

    @hidden
    def find_and_load(name: str, *arguments: Any) -> Any:
        if not (watch := monitor.watching_at(frame := _getframe(1))):
            return original(name, *arguments)
        watch.emit(events.ImportStarted(frame, name))
        try:
            with watch.paused():
                module = original(name, *arguments)
        except BaseException as error:
            watch.emit(events.ImportEnded(frame, name, error))
            raise
        watch.emit(events.ImportEnded(frame, name, None))
        return module

    return find_and_load


def _variable(original: Any) -> Any:
    @hidden
    def __getitem__(self: Any, key: Any) -> Any:
        if isinstance(key, str | bytes):
            _report_path(_getframe(1), outside.Variable, key)
        return original(self, key)

    return __getitem__


def _whole_environment(original: Any) -> Any:
    @hidden
    def method(self: Any) -> Any:
        if watch := monitor.watching_at(frame := _getframe(1)):
            watch.emit(events.OutsideRead(frame, outside.Environment, ""))
        return original(self)

    return method


def _level(original: Any) -> Any:
    @hidden
    def method(self: logging.Logger, *args: Any, **kwargs: Any) -> Any:
        if not (watch := monitor.watching_at(frame := _getframe(1))):
            return original(self, *args, **kwargs)
        with watch.paused():
            if self.name.partition(".")[0] not in ("jax", "jaxcache"):
                level = next((int(each) for each in (*args, *kwargs.values())), None)
                watch.emit(events.LevelAsked(frame, self.name, level))
            return original(self, *args, **kwargs)

    return method


_OBSERVERS: dict[str, Callable[..., Any]] = {
    "open": _open,
    "stat": _stat,
    "lstat": _stat,
    "listdir": _of_path(outside.Listing),
    "scandir": _of_path(outside.Listing),
    "readlink": _of_path(outside.Link),
    "getcwd": _of_path(outside.WorkingDirectory),
    "getcwdb": _of_path(outside.WorkingDirectory),
    "load": _unpickle,
    "loads": _unpickle,
}
