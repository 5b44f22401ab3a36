"""Turns what lowering reads into data for `marshal`: by type and bytes, never by a `repr`.

Two values have equal tokens only if lowering cannot tell them apart. A type with no handler raises
`Unhandled`. JAX's own value classes count by all their fields, so a field that a new JAX adds
counts without a change here.
"""

import dataclasses
import enum
import functools
import hashlib
import marshal
import threading
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src import core, effects
from jax._src.lib import xla_client

from jaxcache._adapter.lowering import own_code
from jaxcache._base.errors import Declined

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_PACKAGES = ("jax", "jaxlib", "numpy", "ml_dtypes", "builtins", "_operator", "math")
_SLOTTED = {
    *("ShapedArray", "ManualAxisType", "JaxprEqnContext", "PartitionSpec", "P", "AbstractRef"),
    *("AbstractToken", "AbstractFuture", "AxisEnv"),
}
_PLAIN = {"Layout", "Format", "KeyTy", "UnspecifiedValue", "AutoLayoutSingleton", "FrozenDict"}
_PLAIN |= {"UnconstrainedSingleton", "Tolerance", "HashableArray", "SingleDeviceSharding"}
DERIVED = {"__weakref__", "__dict__", "_stripped_weak_type", "_hash"}
"""Fields that only repeat the others."""
_IMMUTABLE = {"ShapedArray", "JaxprEqnContext", "UnspecifiedValue", "AbstractMesh", "type"}
_MOST_LASTING = 20_000
_lasting: dict[int, tuple[Any, object]] = {}
"""The tokens of those, for all programs. Each is kept with its value, whose address is the key."""


class Unhandled(Declined):
    def __init__(self, value: object) -> None:
        super().__init__(f"it holds a {type(value).__qualname__}, which has no digest")


def digest(data: Any) -> bytes:
    # Later versions of marshal write an object in another way if it has several references.
    return hashlib.sha256(marshal.dumps(data, 2)).digest()[:20]


class _Open(threading.local):
    def __init__(self) -> None:
        self.addresses: list[int] = []


class Tokens:
    """Remembers each object's token by address, so it must not outlive a change to any of them."""

    def __init__(self) -> None:
        self.known: dict[int, Any] = {}
        self._kept: list[object] = []
        self._open = _Open()

    def of(self, value: Any) -> Any:
        cls = type(value)
        if cls in ATOMS:
            return value
        if cls is tuple:
            return value if ATOMS.issuperset(map(type, value)) else tuple(map(self.of, value))
        if (token := self.known.get(address := id(value))) is not None:
            return token
        if lasting := _lasting.get(address):
            self.known[address] = token = lasting[0]
            self._kept.append(value)
            return token
        if address in (under_way := self._open.addresses):  # A function that refers to itself.
            return ["again", under_way[::-1].index(address)]
        under_way.append(address)
        try:
            # A list, which no atom or tuple can be mistaken for.
            token = self.known[address] = [digest((_name(cls), self._contents(value, cls)))]
        finally:
            under_way.pop()
        self._kept.append(value)
        if cls.__name__ in _IMMUTABLE or isinstance(value, np.dtype | enum.Enum):
            if len(_lasting) >= _MOST_LASTING:
                _lasting.clear()
            _lasting[address] = token, value
        return token

    def _contents(self, value: Any, cls: Any) -> object:
        if issubclass(cls, np.ndarray | jax.Array):
            return self._array(value)
        if issubclass(cls, set | frozenset):
            return sorted(digest(self.of(each)) for each in value)
        if (parts := _handler(cls)) is None:
            raise Unhandled(value)
        return self.of(parts(value))

    def _array(self, value: Any) -> object:
        kind = self.of((value.dtype, value.shape, getattr(value, "weak_type", False)))
        if isinstance(value, jax.Array):
            if isinstance(value, core.Tracer):
                raise Unhandled(value)
            with jax.transfer_guard("allow"):
                value = np.asarray(getattr(value, "_base_array", value))
        elif _package(type(value)) != "jax" and type(value) is not np.ndarray:
            raise Unhandled(value)
        if value.nbytes <= 16 and not value.ndim:
            return kind, value.tobytes()
        repeats = [not stride for stride in value.strides]  # JAX writes these as a broadcast.
        data = np.ascontiguousarray(without_repeats(value)).reshape(-1)
        return kind, repeats, hashlib.sha256(data.view(np.uint8) if data.itemsize else b"").digest()


def without_repeats(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The smaller array from which NumPy has broadcast this one."""
    if 0 not in array.strides:
        return array
    return np.asarray(array)[tuple(slice(None if stride else 1) for stride in array.strides)]


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _package(definition: Any) -> str:
    return str(definition.__module__).partition(".")[0]


def _function(function: Any) -> tuple[Any, ...]:
    """JAX's files vouch for its code, so what is left is what it was made with."""
    if not own_code.is_own(function):
        raise Unhandled(function)
    code, cells = function.__code__, function.__closure__ or ()
    place = function.__globals__["__name__"], code.co_qualname, code.co_firstlineno
    try:
        closure = tuple(cell.cell_contents for cell in cells)
    except ValueError:
        raise Unhandled(function) from None
    return *place, closure, function.__defaults__, function.__kwdefaults__


def _named(value: Any) -> tuple[Any, ...]:
    """A class, a module or a native function of JAX, NumPy or Python itself."""
    is_module = isinstance(value, types.ModuleType)
    module = value.__name__ if is_module else getattr(value, "__module__", None)
    owner = getattr(value, "__self__", None) if type(value) is types.BuiltinFunctionType else None
    is_bound = owner is not None and not isinstance(owner, types.ModuleType)
    if str(module).partition(".")[0] not in _PACKAGES or is_bound:
        raise Unhandled(value)
    return module, getattr(value, "__qualname__", value.__name__)


def _dtype(dtype: np.dtype[Any]) -> tuple[Any, ...]:
    if dtype.hasobject or (dtype.names and dtype != jax.dtypes.float0):
        raise Unhandled(dtype)
    return dtype.name, dtype.str


def _effect(effect: Any) -> tuple[Any, ...]:
    """Those without fields are singletons."""
    return tuple(getattr(effect, "__dict__", {}).items())


def fields_of(value: object) -> tuple[Any, ...]:
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    names = (*slots, *getattr(value, "__dict__", ()))
    return tuple((name, getattr(value, name, ...)) for name in names if name not in DERIVED)


def _dataclass(value: Any) -> tuple[Any, ...]:
    return tuple(getattr(value, field.name) for field in dataclasses.fields(value))


Handler = Callable[[Any], tuple[Any, ...]]
_BY_CLASS: dict[type, Handler] = {
    list: tuple,
    dict: lambda value: tuple(value.items()),
    range: lambda value: (value.start, value.stop, value.step),
    slice: lambda value: (value.start, value.stop, value.step),
    type(...): lambda _: (),
    types.FunctionType: _function,
    types.MethodType: lambda method: (method.__func__, method.__self__),
    types.ModuleType: _named,
    types.BuiltinFunctionType: _named,
    np.ufunc: _named,
    functools.partial: lambda value: (value.func, value.args, value.keywords),
    jax.sharding.Mesh: lambda mesh: (mesh.abstract_mesh, tuple(mesh.devices.flat)),
    jax.sharding.AbstractMesh: lambda mesh: (
        *(mesh.axis_names, mesh.axis_sizes, mesh.axis_types, mesh.abstract_device),
    ),
    jax.sharding.NamedSharding: lambda each: (
        *(each.mesh, each.spec, each.memory_kind, each._logical_device_ids),
    ),
    xla_client.Device: lambda device: (device.platform, device.id, device.device_kind),
    xla_client.DeviceList: tuple,
    xla_client.HloSharding: lambda sharding: (sharding.to_proto().SerializeToString(),),
}
_BY_NAME: dict[str, Handler] = {
    "SingleDeviceSharding": lambda each: (*each.device_set, each.memory_kind),
    "GSPMDSharding": lambda each: (each._device_assignment, each._hlo_sharding, each.memory_kind),
    "TypedInt": lambda number: (int(number), number.dtype),
    "TypedFloat": lambda number: (float(number), number.dtype),
    "TypedComplex": lambda number: (complex(number), number.dtype),
    "PjitFunction": lambda jitted: (jitted._fun,),
    "custom_jvp": lambda function: (function.fun,),
    "XlaMetadata": lambda metadata: (metadata.val,),
}


@functools.lru_cache(maxsize=1024)
def _handler(cls: Any) -> Handler | None:
    if cls in _BY_CLASS:
        return _BY_CLASS[cls]
    if issubclass(cls, type) or cls.__name__ in ("nb_func", "_ArrayFunctionDispatcher"):
        return _named
    if issubclass(cls, core.Primitive):
        return lambda primitive: (primitive.name,)
    if _package(cls) not in _PACKAGES:
        return None
    if issubclass(cls, np.dtype):
        return _dtype
    if issubclass(cls, np.generic):
        return lambda scalar: (scalar.dtype, scalar.tobytes())
    if not _package(cls).startswith("jax"):
        return None
    if cls.__name__ in _BY_NAME:
        return _BY_NAME[cls.__name__]
    if issubclass(cls, enum.Enum):
        return lambda member: (member.name,)
    if cls.__name__ in _SLOTTED | _PLAIN:
        return fields_of
    if issubclass(cls, tuple):
        return tuple
    if issubclass(cls, effects.Effect):
        return _effect
    return _dataclass if dataclasses.is_dataclass(cls) else None
