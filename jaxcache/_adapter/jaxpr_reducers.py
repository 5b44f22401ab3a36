"""How each part of a jaxpr that cannot pickle itself is sent."""

import copyreg
import functools
import pickle
import sys
import types
from typing import Any, NoReturn

import numpy as np
from jax._src import (
    config,
    core,
    custom_derivatives,
    effects,
    layout,
    linear_util,
    literals,
    named_sharding,
)
from jax._src.interpreters import partial_eval
from jax._src.lib import xla_client

from jaxcache._adapter import named_globals, programs
from jaxcache._base.signals import unless_signalled

Reduced = tuple[Any, ...]
_EQUINOX_SENTINEL = ("equinox._module._flatten", "_Missing")


@functools.cache
def _reducers(first: object) -> dict[type, Any]:
    reducers: dict[type, Any] = {
        core.Jaxpr: functools.partial(_jaxpr, first),
        getattr(core, "ClosedJaxpr", core.Jaxpr): functools.partial(_jaxpr, first),
        core.JaxprEqnContext: _context,
        literals.TypedNdArray: lambda array: (
            literals.TypedNdArray,
            (np.asarray(array), array.aval),
        ),
        xla_client.Device: _hardware,
        xla_client.Client: _hardware,
        # Without it, an error cannot point at the sender's source line. Nothing else changes.
        xla_client.Traceback: _nothing,
        partial_eval.DynamicJaxprTrace: _ended_trace,
        partial_eval.DynamicJaxprTracer: _tracer,
        custom_derivatives.custom_vjp: _custom_vjp,
    }
    singletons = (
        *(core.AbstractToken, layout.AutoLayoutSingleton, linear_util.EmptyStoreValue),
        *(named_sharding.UnspecifiedValue, config.State),
    )
    return reducers | dict.fromkeys(singletons, _singleton)


def reduce(value: Any) -> Any:
    """For a pickler of our own. NotImplemented if it is no part of a jaxpr."""
    cls = type(value)
    if issubclass(cls, core.Primitive | effects.Effect):
        return (_primitive if issubclass(cls, core.Primitive) else _singleton)(value)
    if (cls.__module__, cls.__name__) == _EQUINOX_SENTINEL:
        return _singleton(value)
    return reducer(value) if (reducer := _reducers(None).get(cls)) else NotImplemented


def install(first: object) -> None:
    """`first` is loaded before any part of a jaxpr."""
    for cls, reducer in _reducers(first).items():
        copyreg.pickle(cls, reducer)
    # On the classes, since copyreg's table does not cover subclasses.
    effects.Effect.__reduce_ex__ = _singleton
    core.Primitive.__reduce__ = _primitive
    # Like the functions that they stand for, these are shared between copies.
    for cls in (core.Primitive, linear_util.WrappedFun):
        cls.__deepcopy__ = lambda self, memo: self


def _jaxpr(first: object, jaxpr: Any) -> Reduced:
    # Equinox's rules hold this sentinel, and it may have been imported after `install`.
    module, name = _EQUINOX_SENTINEL
    if first and (sentinel := getattr(sys.modules.get(module), name, None)):
        copyreg.pickle(sentinel, _singleton)
    return _blank, (first, type(jaxpr)), object.__reduce_ex__(jaxpr, 2)[2]


def _blank(_: object, cls: type) -> Any:
    return object.__new__(cls)


def _nothing(_: object) -> Reduced:
    return type(None), ()


def _ended_trace(trace: Any) -> Reduced:
    """Derivative rules hold on to the trace that they were met in, only to read this from it."""
    return types.SimpleNamespace, (), {"requires_low": trace.requires_low}


class _EndedTracer:
    """A derivative rule may close over one, and never use it."""

    def __jax_array__(self) -> NoReturn:
        raise TypeError(
            "A derivative rule in this jaxpr uses a traced value that it closed over, which cannot "
            "be pickled. Make that value an argument of the rule."
        )


def _tracer(tracer: Any) -> Any:
    return (_EndedTracer, ()) if core.trace_state_clean() else tracer.__reduce__()


def _context(context: Any) -> Reduced:
    # jax 0.10 has a slot that it never fills.
    slots = (name for name in context.__slots__ if name != "__weakref__" and hasattr(context, name))
    fields = {name: getattr(context, name) for name in slots}
    if fields["xla_metadata"] is not None:
        fields["xla_metadata"] = tuple(sorted(fields["xla_metadata"].items()))
    return _interned_context, tuple(fields.values())


def _interned_context(*fields: Any) -> Any:
    return core.JaxprEqnContext._create(*fields)


def _custom_vjp(function: Any) -> Reduced:
    return object.__new__, (type(function),), vars(function)


def _hardware(value: Any) -> Reduced:
    return _find_hardware, programs.handle_of(value)


def _find_hardware(kind: str, platform: str, *device_id: int) -> Any:
    try:
        return programs.from_handle(kind, platform, *device_id)
    except unless_signalled(LookupError, RuntimeError) as error:
        raise pickle.UnpicklingError(f"This jaxpr names a missing device: {error}") from None


def _singleton(value: Any, protocol: int = 2) -> Any:
    """By name if it is a global, since a copy would not be equal to it."""
    is_compared_by_value = any("__eq__" in vars(base) for base in type(value).__mro__[:-1])
    if not is_compared_by_value and (places := named_globals.places_of(value)):
        return named_globals.find, (places, type(value).__name__)
    return object.__reduce_ex__(value, max(protocol, 2))


def _primitive(primitive: Any) -> Reduced:
    what = f"primitive {primitive.name!r}"
    if not (places := named_globals.places_of(primitive)):
        raise pickle.PicklingError(
            f"The {what} cannot be found in any module, so a receiver could not find its rules. "
            "Assign it to a name at the top level of a module that every process can import."
        )
    return named_globals.find, (places, what, primitive.name)
