"""What counts in JAX's own objects, whose attributes are native or full of caches."""

import functools
import gc
import inspect
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src import config, core, tree_util
from jax._src.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jaxcache._adapter.jitted import Jit
from jaxcache._base.errors import Unguardable

ArrayDigest = Callable[[object, int, Callable[[], Any]], bytes]

_ARRAY_TYPES = ("ArrayImpl", "PRNGKeyArray")
_PyTreeDef = jax.tree_util.PyTreeDef
VALUE_TYPES = (
    *(jax.Device, Mesh, AbstractMesh, PartitionSpec, jax.sharding.Sharding, _PyTreeDef),
    *(core.ShapedArray, jax.ShapeDtypeStruct),
)
IMPURE_MEMBERS: dict[tuple[type, str], str] = {
    (jax.Device, name): "asks how much memory is in use"
    for name in ("memory_stats", "live_buffers")
    if name in vars(jax.Device)
}
_pytree_rows: dict[int, tuple[Any, ...]] = {}


@functools.lru_cache(maxsize=1024)
def aval_text(aval: Any) -> str:
    return f"{aval!r} {getattr(aval, 'sharding', '')!r} {getattr(aval, 'memory_space', '')}"


def to_host(array: Any) -> np.ndarray[Any, Any]:
    if isinstance(array, np.ndarray):
        return array
    with jax.transfer_guard("allow"):
        return np.asarray(getattr(array, "_base_array", array))


def key_impl(array: Any) -> str | None:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return str(jax.random.key_impl(array)) if is_key else None


def from_host(data: np.ndarray[Any, Any], impl: str | None) -> Any:
    return data if impl is None else jax.random.wrap_key_data(data, impl=impl)


def contents(value: Any, array_digest: ArrayDigest) -> tuple[Any, ...] | None:
    """Plain values that say all about a JAX object, or None if its attributes will do."""
    cls = type(value)
    if cls is _PyTreeDef:
        return tuple(map(_node, value.__getstate__()[1]))
    if not str(cls.__module__).startswith("jax"):
        return None
    if cls.__name__ in _ARRAY_TYPES:
        facts = aval_text(value.aval), value.sharding if value.committed else None
        if value.is_deleted():
            return facts
        return *facts, array_digest(value, value.nbytes, lambda: to_host(value))
    if issubclass(cls, core.Tracer):
        raise Unguardable("is a JAX tracer")
    if issubclass(cls, VALUE_TYPES):
        return _placement(value, cls)
    if issubclass(cls, core.Primitive):
        return value.name, *_primitive(value)
    if value is jax.config or cls is type(tree_util.default_registry):
        return ()  # The options are in every subject, and each class brings its own rules.
    if issubclass(cls, config.config_ext.Config) or cls.__name__ in ("Flag", "UserConfig"):
        return (value.value,)
    if issubclass(cls, jax.Ref):
        raise Unguardable("is a mutable array reference")
    if cls.__name__.endswith("LRUCache"):
        raise Unguardable("is one of JAX's caches, which cannot be read")
    return None


def jit_contents(value: Any) -> tuple[Any, ...] | None:
    if (jit := Jit.of(value)) is None:
        return None
    own = tuple(
        item
        for item in vars(value).items()
        if item[0] not in ("_jit_info", "__annotations__", "__annotate__")
    )
    return jit.options, own


def static_data(value: Any) -> tuple[Any, ...] | None:
    """That of the registered classes in a tree's structure. None for any other value."""
    if type(value) is not _PyTreeDef:
        return None
    return tuple(node[2] for node in value.__getstate__()[1] if node[3] is not None)


def is_flat_tree(value: object) -> bool:
    return any(base.__name__ == "FlatTree" for base in type(value).__mro__)


def _fields_of(tree: Any) -> list[Any]:
    slots = (name for base in type(tree).__mro__ for name in vars(base).get("__slots__", ()))
    names = dict.fromkeys([*slots, *getattr(tree, "__dict__", ())])
    is_field = (name for name in names if name[:2] != "__" and "hash" not in name)
    return [getattr(tree, name, None) for name in is_field]


def static_parts(flat_tree: Any) -> tuple[Any, ...]:
    """The structures and static arguments in it."""
    found, pending = [], [flat_tree]
    for value in pending:
        if is_flat_tree(value):
            pending += _fields_of(value)
        elif type(value) in (tuple, list):
            pending += value
        elif not isinstance(value, core.AbstractValue):
            found.append(value)
    return tuple(found)


def nodes_of(value: Any) -> tuple[Any, ...] | None:
    """The static data and the classes in a tree's structure. None for any other value."""
    is_structure = type(value) is _PyTreeDef
    return tuple(node[2:4] for node in value.__getstate__()[1]) if is_structure else None


def _node(node: tuple[Any, ...]) -> tuple[Any, ...]:
    """Its kind, its arity, its static data and its class. A dict's keys come in a new list."""
    kind, arity, data, cls = node[:4]
    return kind, arity, tuple(data) if type(data) is list and cls is None else data, cls


def _placement(value: Any, cls: type) -> tuple[Any, ...]:
    if issubclass(cls, jax.Device):
        return value.platform, value.id, value.device_kind
    if issubclass(cls, Mesh):
        return value.abstract_mesh, tuple(value.devices.flat) if not value.empty else ()
    if issubclass(cls, NamedSharding):
        return value.mesh, value.spec, value.memory_kind, value._logical_device_ids
    if cls.__name__ == "SingleDeviceSharding":
        return *value.device_set, value.memory_kind
    if issubclass(cls, jax.sharding.Sharding):
        return repr(value), tuple(value._device_assignment)
    if cls is jax.ShapeDtypeStruct:
        return repr(value), value.sharding, repr(value.format.layout)
    return (aval_text(value) if cls is core.ShapedArray else repr(value),)


def _primitive(primitive: Any) -> tuple[Any, ...]:
    """The rules of JAX's own are a part of JAX."""
    if not is_foreign(primitive):
        return ()
    rules = tuple((name, table[primitive]) for name, table in rule_tables() if primitive in table)
    return type(primitive), rules, tuple(vars(primitive).items())


def tracing_code() -> tuple[types.CodeType, ...]:
    """One of these runs whenever JAX makes a new trace, or splits one by a remat policy."""
    cache = inspect.unwrap(partial_eval._partial_eval_jaxpr_custom_cached)
    held = (each for each in gc.get_referents(cache) if type(each) is types.FunctionType)
    split = (each.__code__ for each in held if each.__globals__ is vars(partial_eval))
    return partial_eval.DynamicJaxprTrace.__init__.__code__, *split


def is_registry(value: object) -> bool:
    return type(value) is type(tree_util.default_registry)


def is_primitive(value: object) -> bool:
    return issubclass(type(value), core.Primitive)


def is_foreign(primitive: Any) -> bool:
    return primitive not in _own_primitives()


@functools.cache
def _own_primitives() -> frozenset[Any]:
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax._src.")]
    found = (value for module in modules for value in list(vars(module).values()))
    return frozenset(value for value in found if issubclass(type(value), core.Primitive))


def rule_tables() -> list[tuple[str, dict[Any, Any]]]:
    by_platform = sorted(mlir._platform_specific_lowerings.items())
    return [
        *_named_tables(),
        *((f"the lowerings for {name}", rules) for name, rules in by_platform),
    ]


@functools.cache
def _named_tables() -> list[tuple[str, dict[Any, Any]]]:
    return [
        (name, table)
        for module in (core, ad, batching, partial_eval, mlir)
        for name, table in vars(module).items()
        if type(table) is dict and issubclass(type(next(iter(table), None)), core.Primitive)
    ]


def is_node(cls: type) -> bool:
    return bool(tree_util.default_registry.is_node(cls))


def pytree_rules(cls: type) -> tuple[Any, ...]:
    """Its functions, or for a dataclass the names of its fields and how many are children."""
    if not is_node(cls):
        return ()
    if id(cls) not in _pytree_rows:
        _pytree_rows.update(_registered())
    rules = _pytree_rows.get(id(cls), (cls,))[1:]
    if not rules:
        return ()
    return *rules, _count_children(cls, rules) if type(rules[0]) is str else _keyed_rule(cls)


def _registered() -> dict[int, tuple[Any, ...]]:
    """The registry shows its content only to the collector: each class twice, then its rules."""
    items = gc.get_referents(tree_util.default_registry)
    starts = [i for i, item in enumerate(items[:-1]) if item is items[i + 1]]
    starts = [i for i in starts if issubclass(type(items[i]), type)]
    rows = (items[i + 1 : j] for i, j in itertools.pairwise([*starts, len(items)]))
    return {id(row[0]): tuple(row) for row in rows}


class _Caught(BaseException):
    pass


@functools.cache
def _keyed_rule(cls: type) -> types.FunctionType | None:
    """The collector does not see `flatten_with_keys`. So it is called, and stopped as it starts."""

    def catch(frame: types.FrameType, *_: object) -> None:
        local = list(frame.f_locals.values())
        local += [each for starred in local if type(starred) is tuple for each in starred]
        is_ours = str(frame.f_globals.get("__name__")).startswith("jaxcache.")
        if not is_ours and any(each is blank for each in local):  # A signal handler must run on.
            raise _Caught(frame.f_code, frame.f_globals, dict(frame.f_locals))

    def call() -> None:
        sys.settrace(catch)
        tree_util.default_registry.flatten_one_level_with_keys(blank)

    if inspect.getattr_static(cls, "__del__", None):
        return None
    base: Any = next(base for base in cls.__mro__ if not base.__flags__ & 1 << 9)
    tracer, is_collecting = sys.gettrace(), gc.isenabled()
    try:
        blank = base.__new__(cls)
        gc.disable()  # A finalizer must not be the first to start.
        sys.call_tracing(call, ())
    except _Caught as caught:
        code, namespace, variables = caught.args
        cells = tuple(types.CellType(variables.get(name)) for name in code.co_freevars)
        given = (variables.get(name) for name in code.co_varnames[: code.co_argcount])
        bound = tuple(each for each in given if each is not blank)
        return types.FunctionType(code, namespace, None, bound, cells)
    except TypeError:  # It is abstract.
        pass
    finally:
        sys.settrace(tracer)
        if is_collecting:
            gc.enable()
    return None


@functools.cache
def _count_children(cls: type, fields: tuple[str, ...]) -> int:
    members = (inspect.getattr_static(cls, name, None) for name in (*fields, "__del__"))
    if any(
        type(member) is property or getattr(member, "__name__", "") == "__del__"
        for member in members
    ):
        raise Unguardable("is a pytree dataclass that runs code when its fields are read")
    blank: object = object.__new__(cls)
    for name in fields:
        object.__setattr__(blank, name, None)
    return len(tree_util.default_registry.flatten_one_level(blank)[0])
