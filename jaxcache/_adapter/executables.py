"""Turning executables into bytes and back.

Serializing an executable that was itself loaded gives, on CPU, bytes that load and then fail to
run. So a loaded executable remembers its bytes, and JAX's two ways to serialize return those.
"""

import copy
import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from jax._src.lib import xla_client


@dataclasses.dataclass
class Origin:
    key: str
    stored_bytes: Callable[[], bytes] | None = None


# Executables take neither attributes nor weak references. Each keeps its own origin alive instead.
_origins: weakref.WeakValueDictionary[int, Origin] = weakref.WeakValueDictionary()


def set_origin(executable: Any, origin: Origin) -> None:
    executable.keep_alive(origin)
    _origins[id(executable)] = origin


def key_of(executable: Any) -> str | None:
    origin = _origins.get(id(executable))
    return origin.key if origin else None


def serialize(executable: Any) -> bytes:
    """Only valid before the first run: a sort that has run no longer serializes."""
    return executable.client.serialize_executable(executable)


def load(
    backend: Any, data: bytes, devices: Sequence[Any], options: Any, host_callbacks: Sequence[Any]
) -> Any:
    if not isinstance(devices, xla_client.DeviceList):
        devices = xla_client.DeviceList(tuple(devices))
    if host_callbacks:
        return backend.deserialize_executable(data, devices, options, list(host_callbacks))
    return backend.deserialize_executable(data, devices, options)


def copy_options(options: Any) -> Any:
    return copy.deepcopy(options)


def install() -> None:
    _prefer_stored_bytes(xla_client.Client, "serialize_executable")
    _prefer_stored_bytes(xla_client.LoadedExecutable, "serialize")


def _prefer_stored_bytes(owner: type, name: str) -> None:
    original = getattr(owner, name)

    def method(*args: Any) -> bytes:
        origin = _origins.get(id(args[-1]))
        return origin.stored_bytes() if origin and origin.stored_bytes else original(*args)

    setattr(owner, name, method)
