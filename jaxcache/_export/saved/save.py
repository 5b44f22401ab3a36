"""`save`."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcache._adapter import features
from jaxcache._api.signature import Signature
from jaxcache._base.errors import describe_error, logger
from jaxcache._base.events import Event
from jaxcache._base.signals import unless_signalled
from jaxcache._base.version import __version__
from jaxcache._export.saved import file, flat_trace, outline, portable
from jaxcache._export.saved.signature import SavedSignature, Weights
from jaxcache._runtime.runtime import runtime

_PLATFORMS = ("cpu", "cuda", "rocm", "tpu")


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
    features.SAVING.require()
    target, calls = Path(path), _calls(example_args, signatures)
    if not callable(f):
        raise TypeError(f"save takes a path and then a function, not a {type(f).__name__}.")
    if type(vjp_order) is not int or vjp_order < 0:
        raise ValueError(f"vjp_order={vjp_order!r} is not valid. Use a whole number from 0.")
    traces = (flat_trace.trace(f, call.args, call.kwargs) for call in calls)
    saved = assemble(os.fspath(path), f, traces, vjp_order, platforms=_platforms(platforms))
    file.write(target, saved.header, saved.frames)


def assemble(
    label: str,
    f: Callable[..., Any],
    traces: Iterable[flat_trace.Traced],
    vjp_order: int,
    compiles: bool = True,
    **export_options: Any,
) -> file.SavedFile:
    header: dict[str, Any] = {
        "name": flat_trace.name_of(f),
        "parameters": flat_trace.positional_parameters(f),
        "created": time.time(),
        "jax": jax.__version__,
        "jaxcache": __version__,
        "weights": [],
        "signatures": [],
    }
    blobs = file.Blobs()
    saved = file.SavedFile(label, header, blobs.frames)
    for traced in traces:
        exported, weights = portable.export(header["name"], traced, **export_options)
        program, order, problem = portable.serialize(exported, vjp_order)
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
        for other in header["signatures"]:
            computes_otherwise = any(other[key] != signature[key] for key in ("program", "weights"))
            if other["inputs"] == traced.inputs and computes_otherwise:
                raise ValueError(
                    "A call could not tell two of the signatures apart, since they differ only in "
                    "placement or in functions of the same name: "
                    f"{outline.signature_text(header['name'], other)}"
                )
        if compiles:
            signature["executable"] = _compile(saved, signature, traced.specs, blobs)
        header["signatures"].append(signature)
    return saved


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
    program = SavedSignature(saved, signature, Weights(saved))
    is_for_here = jax.export.default_export_platform() in signature["platforms"]
    shardings = [spec.sharding for spec in specs if spec.sharding is not None]
    is_abstract = any(
        isinstance(getattr(s, "mesh", None), jax.sharding.AbstractMesh) for s in shardings
    )
    if program.is_symbolic or is_abstract or not is_for_here or not (store := runtime.store()):
        return None
    from jaxcache._adapter import executables
    from jaxcache._runtime.compiles import Scope

    weights = [saved.header["weights"][index] for index in signature["weights"]]
    weight_specs = [jax.ShapeDtypeStruct(weight["shape"], weight["dtype"]) for weight in weights]
    events: list[Event] = []
    with runtime.compiles.within(Scope(events=events)):
        executable = program.jitted.lower(weight_specs, *specs).compile().runtime_executable()
    for event in events:
        runtime.report(store, event)
    if not (key := executables.key_of(executable)):
        return None
    try:
        payload = executables.serialize(executable)
    except unless_signalled(Exception) as error:
        logger.info("%r is saved without an executable (%s)", saved.label, describe_error(error))
        return None
    device = executable.local_devices()[0]
    return {
        "key": key,
        "blob": blobs.add(payload),
        "compile_seconds": sum(event.compile_seconds + event.seconds_saved for event in events),
        "hardware": device.device_kind,
    }
