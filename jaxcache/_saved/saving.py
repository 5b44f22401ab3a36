"""`save`."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.extend
import numpy as np

from jaxcache import __version__
from jaxcache._adapter import compat
from jaxcache._events import Event
from jaxcache._faults import describe_error, logger
from jaxcache._precompile.reports import Signature
from jaxcache._saved import file, tracing
from jaxcache._saved.program import Program, Weights

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
# Smaller constants stay in the program, where the compiler can fold them.
_MIN_WEIGHT_SIZE = 256


def save(
    path: str | os.PathLike[str],
    f: Callable[..., Any],
    /,
    *example_args: Any,
    signatures: Iterable[tuple[Any, ...] | Signature] = (),
    platforms: Sequence[str] | None = None,
    vjp_order: int = 1,
) -> None:
    """Write `f` to one file, from which `load` runs it without its source.

    Args:
        path: The file. It is replaced atomically.
        f: A plain, jitted or `cached_jit` function. Arrays that it closes over are saved too.
        *example_args: Arguments like those of later calls: arrays, pytrees, static values and
            `jax.ShapeDtypeStruct`s, whose shapes may be symbolic. Nothing is run.
        signatures: More sets of arguments, each a tuple or a `Signature`.
        platforms: Any of "cpu", "cuda", "rocm" and "tpu". By default, this machine's.
        vjp_order: How many times the loaded function can be differentiated, if `f` can.
    """
    target, calls = Path(path), _calls(example_args, signatures)
    if not callable(f):
        raise TypeError(f"save takes a path and then a function, not a {type(f).__name__}.")
    if type(vjp_order) is not int or vjp_order < 0:
        raise ValueError(f"vjp_order={vjp_order!r} is not valid. Use a whole number from 0.")
    targets = _platforms(platforms)
    header: dict[str, Any] = {
        "name": tracing.name_of(f),
        "parameters": tracing.positional_parameters(f),
        "created": time.time(),
        "jax": jax.__version__,
        "jaxcache": __version__,
        "weights": [],
        "signatures": [],
    }
    blobs = file.Blobs()
    saved = file.SavedFile(os.fspath(path), header, blobs.frames)
    for call in calls:
        traced = tracing.trace(f, call.args, call.kwargs)
        exported, weights = _export(header["name"], traced, targets)
        program, order, problem = _serialize(exported, vjp_order)
        signature = {
            "inputs": traced.inputs,
            "outputs": traced.outputs,
            "program": blobs.add(program),
            "weights": [_add_weight(header["weights"], blobs, weight) for weight in weights],
            "platforms": list(exported.platforms),
            "gradient_order": order,
            "gradient_problem": problem,
            "executable": None,
        }
        signature["executable"] = _compile(saved, signature, traced.specs, blobs)
        header["signatures"].append(signature)
    file.write(target, header, blobs.frames)


def _calls(
    example_args: tuple[Any, ...], signatures: Iterable[tuple[Any, ...] | Signature]
) -> list[Signature]:
    more = list(signatures)
    for signature in more:
        if not isinstance(signature, tuple | Signature):
            kind = type(signature).__name__
            raise TypeError(f"Each signature must be a tuple or a Signature, not a {kind}.")
    calls = [example_args, *more] if example_args or not more else more
    return [call if isinstance(call, Signature) else Signature(*call) for call in calls]


def _platforms(platforms: Sequence[str] | None) -> list[str] | None:
    if platforms is None:
        return None
    names = [platforms] if isinstance(platforms, str) else list(dict.fromkeys(platforms))
    if not names or not set(names).issubset(_PLATFORMS):
        raise ValueError(f"platforms={platforms!r} is not valid. Use any of {_PLATFORMS}.")
    return names


def _export(
    name: str, traced: tracing.Traced, platforms: list[str] | None
) -> tuple[jax.export.Exported, list[Any]]:
    """Large constants become arguments, or the program, its gradient and its executable would
    each hold a copy."""
    jaxpr, constants = traced.jaxpr.jaxpr, traced.jaxpr.consts
    _refuse_what_cannot_travel(name, traced.jaxpr)
    places = [index for index, constant in enumerate(constants) if _is_weight(constant)]
    weights = [np.asarray(constants[i], jax.typeof(constants[i]).dtype) for i in places]

    def flat(*arrays: Any) -> list[Any]:
        given = dict(zip(places, jax.lax.stop_gradient(arrays[: len(places)]), strict=True))
        values = [given.get(index, constant) for index, constant in enumerate(constants)]
        return jax.core.eval_jaxpr(jaxpr, values, *arrays[len(places) :])

    flat.__name__ = flat.__qualname__ = name
    specs = [jax.ShapeDtypeStruct(weight.shape, weight.dtype) for weight in weights]
    try:
        export = jax.export.export(jax.jit(flat), platforms=platforms)
        return export(*specs, *traced.specs), weights
    except (ValueError, NotImplementedError) as error:
        raise ValueError(
            f"{name!r} cannot be saved, since jax.export refuses it. Write that part with other "
            f"operations, or cache the function with cached_jit instead. JAX says: {error}"
        ) from error


def _is_weight(constant: Any) -> bool:
    aval = jax.typeof(constant)
    is_ordinary = isinstance(aval.dtype, np.dtype) and not aval.weak_type
    return is_ordinary and aval.size >= _MIN_WEIGHT_SIZE and aval.sharding.mesh.empty


def _refuse_what_cannot_travel(name: str, closed: Any) -> None:
    if any(isinstance(constant, jax.core.Tracer) for constant in closed.consts):
        raise ValueError(f"{name!r} closes over a tracer. Save it outside of jit, grad and vmap.")
    for primitive in _primitives(closed.jaxpr):
        if "callback" in primitive or primitive == "debug_print":
            raise ValueError(
                f"{name!r} cannot be saved, since it calls back into Python ({primitive}). Return "
                "the values and handle them outside the function. For Equinox's runtime errors, "
                "set EQX_ON_ERROR=nan while saving; for a Diffrax solve, pass throw=False."
            )


def _primitives(jaxpr: Any) -> Iterator[str]:
    pending, seen = [jaxpr], set()
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield from (equation.primitive.name for equation in current.eqns)
            pending += jax.extend.core.subjaxprs(current)


def _serialize(exported: jax.export.Exported, vjp_order: int) -> tuple[bytes, int, str]:
    problem = ""
    for order in range(vjp_order, 0, -1):
        try:
            return bytes(exported.serialize(order)), order, problem
        except Exception as error:  # As with a while loop. The function itself is still of use.
            problem = f"That failed when it was saved: {describe_error(error)}"
    return bytes(exported.serialize()), 0, problem


def _add_weight(weights: list[Any], blobs: file.Blobs, array: np.ndarray[Any, Any]) -> int:
    blob = blobs.add(array.tobytes())
    weight = {"dtype": array.dtype.name, "shape": list(array.shape), "blob": blob}
    if weight not in weights:
        weights.append(weight)
    return weights.index(weight)


def _compile(
    saved: file.SavedFile, signature: dict[str, Any], specs: Sequence[Any], blobs: file.Blobs
) -> dict[str, Any] | None:
    """Compiles exactly what a later call of the loaded function will ask for."""
    program = Program(saved, signature, Weights(saved))
    is_for_here = jax.export.default_export_platform() in signature["platforms"]
    shardings = [spec.sharding for spec in specs if spec.sharding is not None]
    is_abstract = any(
        isinstance(getattr(s, "mesh", None), jax.sharding.AbstractMesh) for s in shardings
    )
    if program.is_symbolic or is_abstract or not is_for_here or compat.problem():
        return None
    from jaxcache._adapter import executables
    from jaxcache._compile import activation, reporting

    store = activation.current_store()
    if store is None:
        return None
    weights = [saved.header["weights"][index] for index in signature["weights"]]
    weight_specs = [jax.ShapeDtypeStruct(weight["shape"], weight["dtype"]) for weight in weights]
    events: list[Event] = []
    with activation.covering(events.append):
        executable = program.jitted.lower(weight_specs, *specs).compile().runtime_executable()
    for event in events:
        reporting.publish(store, event)
    if not (key := executables.key_of(executable)):
        return None
    try:
        payload = executables.serialize(executable)
    except Exception as error:
        logger.info("%r is saved without an executable (%s)", saved.label, describe_error(error))
        return None
    device = executable.local_devices()[0]
    return {
        "key": key,
        "blob": blobs.add(payload),
        "compile_seconds": sum(event.compile_seconds + event.seconds_saved for event in events),
        "hardware": device.device_kind,
    }
