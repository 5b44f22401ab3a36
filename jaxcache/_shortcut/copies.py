"""Rule 7: which objects that a trace made may be rebuilt in another process, and how.

A watched class has no say in its copy: its `__reduce__` or `__getstate__` need not be faithful.
"""

import enum
import gc
import importlib
import marshal
import types
from typing import Any

from jaxcache._adapter import features
from jaxcache._adapter import values as jax_values
from jaxcache._base.errors import Declined
from jaxcache._base.objections import Cause
from jaxcache._guards import objects
from jaxcache._guards.digest import definitions, tokens
from jaxcache._guards.policy import libraries, natives, tiers

_FUNCTION_STATE = ("__defaults__", "__kwdefaults__", "__name__", "__qualname__", "__module__")
_REBUILT_BASES = (object, tuple, list, dict, set, frozenset, str, int, float)


def require_copyable_result(value: Any) -> None:
    """The program may compare it with what a later trace gives, so it must equal its copies."""
    cls = type(value)
    if objects.is_atom(cls) or is_found_by_name(value):
        return
    if not (_is_value(value) and objects.class_member(cls, "__eq__")[0] is not object):
        text = f"its result holds a new {objects.own_name(cls)}, which a copy cannot stand for"
        raise Declined(text, Cause.UNCOPYABLE)


def _is_value(value: Any) -> bool:
    """Whether it holds nothing but what its `==` is about: no id, and no cached hash."""
    cls = type(value)
    if not tiers.is_watched_class(cls):
        return True
    if libraries.kind_of_class(cls) is libraries.Kind.VALUE:
        return True
    fields = objects.class_member(cls, "__dataclass_fields__")[1]
    names = {name for name, _ in definitions.attributes(value)}
    if fields is objects.Absent:
        return not names and objects.native_base(cls) is not object
    return names <= fields.keys()


def is_found_by_name(value: Any) -> bool:
    if type(value) is types.FunctionType:
        return objects.find(value.__module__, value.__qualname__) is value
    if jax_values.is_primitive(value):
        return _may_be_part_of_a_jaxpr(type(value))
    is_definition = objects.is_class(value) or objects.is_module(value)
    is_named = issubclass(type(value), enum.Enum) or jax_values.is_registry(value)
    return bool(is_definition or is_named or natives.name_of(value) or tokens.published_name(value))


def reduce(value: Any) -> Any:
    """For `Pickler.reducer_override`."""
    cls = type(value)
    if cls is types.FunctionType and not is_found_by_name(value):
        module = objects.module_name_of(value.__globals__)
        if module is None:
            raise TypeError(f"the globals of {value.__qualname__} belong to no module")
        state = {name: getattr(value, name) for name in _FUNCTION_STATE}
        arguments = (marshal.dumps(value.__code__), module, value.__closure__)
        return _make_function, arguments, (value.__dict__, state)
    if cls is types.MethodType:  # Pickle would look it up by its name, and may find another.
        return _make_method, (value.__func__, value.__self__)
    if cls is types.CellType:  # Filled after it is made, since its content may lead back to it.
        content = objects.cell_content(value)
        return (
            _make_cell,
            (),
            (None, {} if content is objects.Absent else {"cell_contents": content}),
        )
    if cls is types.MappingProxyType:
        return _make_proxy, (gc.get_referents(value)[0],)
    if cls is types.ModuleType:
        return importlib.import_module, (value.__name__,)
    if _may_be_part_of_a_jaxpr(cls):
        from jaxcache._adapter import jaxpr_reducers

        if (reduced := jaxpr_reducers.reduce(value)) is not NotImplemented:
            return reduced
    if tiers.is_watched_class(cls) and not is_found_by_name(value):
        return _by_structure(value, cls)
    return NotImplemented


def _by_structure(value: Any, cls: type) -> tuple[Any, ...]:
    base: Any = objects.native_base(cls)
    if not any(base is each for each in _REBUILT_BASES):
        raise TypeError(f"a {objects.own_name(cls)} keeps state in native code")
    if objects.is_atom(base):
        content = base.__getnewargs__(value)[0]
    else:
        content = (
            None
            if base is object
            else tuple((dict.items if base is dict else base.__iter__)(value))
        )
    state = definitions.attributes(value)
    return _make_instance, (cls, content), state or None, None, None, _set_attributes


def _make_instance(cls: type, content: Any) -> object:
    base: Any = objects.native_base(cls)
    if base in (list, dict, set):
        base.__init__(instance := base.__new__(cls), content)
        return instance
    return object.__new__(cls) if base is object else base.__new__(cls, content)


def _set_attributes(instance: object, state: tuple[tuple[str, Any], ...]) -> None:
    slots = dict(each for owner in objects.mro(type(instance)) for each in objects.slots(owner))
    for name, value in state:
        if name in slots:
            slots[name].__set__(instance, value)
        else:
            objects.own_dict(instance)[name] = value


def _may_be_part_of_a_jaxpr(cls: type) -> bool:
    """If so, and if this JAX allows it, the reducers for jaxprs get to store its instances."""
    is_jaxs = objects.class_name(cls)[0].startswith(("jax", "equinox"))
    return is_jaxs and not features.JAXPR_PICKLING.problem


def _make_cell() -> types.CellType:
    return types.CellType()


def _make_proxy(mapping: Any) -> Any:
    return types.MappingProxyType(mapping)


def _make_method(function: Any, instance: object) -> types.MethodType:
    return types.MethodType(function, instance)


def _make_function(code: bytes, module: str, closure: Any) -> types.FunctionType:
    namespace = vars(importlib.import_module(module))
    return types.FunctionType(marshal.loads(code), namespace, closure=closure)
