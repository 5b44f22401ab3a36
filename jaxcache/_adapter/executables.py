"""Turning executables into bytes and back.

Serializing an executable that was itself loaded gives, on CPU, bytes that load and then fail to
run. So a loaded executable remembers its bytes, and JAX's two ways to serialize return those.
"""

import copy
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.lib import xla_client


@dataclasses.dataclass
class Provenance:
    key: str
    stored_bytes: Callable[[], bytes] | None = None


# Executables take neither attributes nor weak references. Each keeps its provenance alive instead.
_provenances: weakref.WeakValueDictionary[int, Provenance] = weakref.WeakValueDictionary()


def set_provenance(executable: Any, provenance: Provenance) -> None:
    executable.keep_alive(provenance)
    _provenances[id(executable)] = provenance


def key_of(executable: Any) -> str | None:
    provenance = _provenances.get(id(executable))
    return provenance.key if provenance else None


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


def devices(platform: str, ids: Sequence[int]) -> tuple[Any, ...]:
    by_id = {device.id: device for device in jax.devices(platform)}
    return tuple(by_id[each] for each in ids)


def options_for(serialized: bytes, device_ids: Iterable[int] | None) -> Any:
    """These compile options, for other devices if given. Loading takes the devices from them."""
    options = xla_client.CompileOptions.ParseFromString(serialized)
    if device_ids is not None and (old := options.device_assignment):
        ids = np.fromiter(device_ids, int).reshape(old.replica_count(), old.computation_count())
        options.device_assignment = xla_client.DeviceAssignment.create(ids)
    return options


def copy_options(options: Any) -> Any:
    return copy.deepcopy(options)


def install() -> None:
    _prefer_stored_bytes(xla_client.Client, "serialize_executable")
    if hasattr(xla_client.LoadedExecutable, "serialize"):  # From jax 0.8.2.
        _prefer_stored_bytes(xla_client.LoadedExecutable, "serialize")


def _prefer_stored_bytes(owner: type, name: str) -> None:
    original = getattr(owner, name)

    def method(*args: Any) -> bytes:
        provenance = _provenances.get(id(args[-1]))
        return (
            provenance.stored_bytes() if provenance and provenance.stored_bytes else original(*args)
        )

    setattr(owner, name, method)
