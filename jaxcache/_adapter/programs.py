"""All that surrounds an executable, so that it can be called with no trace behind it."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from jax._src import api_util, effects, pjit
from jax._src.interpreters import mlir, partial_eval, pxla
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir

from jaxcache._adapter import by_name, custom_calls, origin, stablehlo
from jaxcache._adapter.calls import Call
from jaxcache._adapter.jitted import Jit
from jaxcache._base.errors import Declined
from jaxcache._base.objections import Cause

CallResult = tuple[Any, Any, bool]
"""The outputs, what C++ needs to make such a call alone next time, and a flag for PGLE."""

_NOT_STORED = ("xla_executable", "host_callbacks", "keepalive", "all_args_info", "pgle_profiler")


@dataclasses.dataclass
class CallingConvention:
    fields: dict[str, Any]
    out_tree: Any
    targets: list[str]
    host_callbacks: list[Any]
    constants: list[Any]
    """Closed-over arrays that JAX passes as hidden arguments."""

    @property
    def backend(self) -> Any:
        return self.fields["backend"]

    @property
    def devices(self) -> Any:
        return self.fields["device_list"]


def trace(jit: Jit, call: Call) -> Any:
    return pjit._infer_params(fun=jit.function, ji=jit.info, args=call.args, kwargs=call.kwargs)


class Lowered:
    """What a call would lower. `Traced.lower` will not do: it rebuilds the user's pytrees around
    placeholders, which a class that checks its fields refuses."""

    def __init__(self, trace: Any) -> None:
        traced, leaves = trace
        params, jaxpr = traced.params, traced.params["jaxpr"]
        if any(aval.is_high for aval in (*jaxpr.in_avals, *jaxpr.out_avals)):
            raise Declined("it takes or returns values of an extension type")
        if jaxpr.is_high:  # As with custom derivative rules, from jax 0.12 on.
            params = params | {"jaxpr": partial_eval.lower_jaxpr2(jaxpr)}
        if traced.consts:
            raise Declined("it closes over a JAX tracer")
        self._computation = pjit._resolve_and_lower(
            args=[pjit.convert_to_metaty(leaf) for leaf in leaves],
            **params,
            lowering_platforms=None,
            lowering_parameters=mlir.LoweringParameters(),
            pgle_profiler=None,
        )
        self.out_tree = traced.out_tree
        self.constants = list(self._computation.const_args)

    def compile(self) -> Any:
        return self._computation.compile().xla_executable

    def runner(self) -> "Runner | None":
        """None if running it takes more than we know."""
        executable = self._computation.compile()
        is_plain = executable._unloaded_executable.mut is None
        return Runner(executable, self.out_tree, self.constants) if is_plain else None

    def forget_compile(self) -> None:
        """JAX remembers a compile by its module, so go on with a copy of that."""
        computation = self._computation = copy.copy(self._computation)
        with (module := computation.stablehlo()).context:
            computation._hlo = ir.Module.parse(stablehlo.bytecode(module.operation))
            computation._executable = None

    def custom_call_targets(self) -> frozenset[str]:
        known = origin.of(self._computation._hlo)
        identity = known and known.identity
        return (identity or stablehlo.identity(self._computation.stablehlo())).targets

    def host_callbacks(self) -> list[Any]:
        return list(self._computation.compile()._unloaded_executable.host_callbacks)

    def convention(self) -> CallingConvention:
        return _convention(self, self._computation.compile()._unloaded_executable)


def _convention(lowered: Lowered, unloaded: Any) -> CallingConvention:
    if unloaded.mut is not None:
        raise Declined("it uses mutable array references", Cause.UNSUPPORTED)
    targets = sorted(lowered.custom_call_targets())
    custom_calls.require_known(targets)
    names = [field.name for field in dataclasses.fields(unloaded) if field.name not in _NOT_STORED]
    fields = {name: getattr(unloaded, name) for name in names}
    callbacks = list(unloaded.host_callbacks)
    return CallingConvention(fields, lowered.out_tree, targets, callbacks, lowered.constants)


class Runner:
    """An executable, called as `jax.jit` calls its own."""

    def __init__(self, executable: Any, out_tree: Any, constants: list[Any]) -> None:
        self.executable = executable
        self.out_tree = out_tree
        self.constants = executable.shard_const_args(constants)

    @classmethod
    def of(cls, convention: CallingConvention, loaded: Any) -> "Runner":
        unloaded = pxla.UnloadedMeshExecutable(
            **convention.fields,
            xla_executable=loaded,
            host_callbacks=convention.host_callbacks,
            keepalive=convention.host_callbacks,
            all_args_info=None,
            pgle_profiler=None,
        )
        return cls(unloaded.load(), convention.out_tree, convention.constants)

    def outputs(self, function: Callable[..., Any], call: Call) -> list[Any]:
        try:
            return self.executable.unsafe_call(*self.constants, *call.leaves)
        except api_util.InternalFloatingPointError as error:
            if getattr(function, "_apply_primitive", False):
                message = f"invalid value ({error.ty}) encountered in {function.__qualname__}"
                raise FloatingPointError(message) from None
            api_util.maybe_recursive_nan_check(error, function, call.args, call.kwargs)
            raise

    def run(self, function: Callable[..., Any], call: Call) -> CallResult:
        outputs = self.outputs(function, call)
        fast_path = by_name.call(
            pjit._get_fastpath_data,
            executable=self.executable,
            out_tree=self.out_tree,
            args_flat=call.leaves,
            out_flat=outputs,
            effects=(),
            consts_for_constvars=(),
            pgle_profiler=None,
            const_args=self.constants,
        )
        return self.out_tree.unflatten(outputs), fast_path, False


def handle_of(value: object) -> tuple[Any, ...] | None:
    """A name that finds this device or backend in another process, if it is one."""
    cls = type(value)
    if issubclass(cls, xla_client.Device):
        return "device", value.client.platform, value.id  # type: ignore[attr-defined]
    if issubclass(cls, xla_client.Client):
        return "backend", value.platform  # type: ignore[attr-defined]
    return None


def from_handle(kind: str, platform: str, device_id: int | None = None) -> Any:
    devices = jax.devices(platform)
    if kind == "backend":
        return devices[0].client
    for device in devices:
        if device.id == device_id:
            return device
    raise LookupError(f"this process has no {platform} device with id {device_id}")


def is_singleton_type(cls: type) -> bool:
    """Whether JAX compares its instances by identity, so that a copy would not do."""
    return issubclass(cls, effects.Effect) or cls.__name__.endswith(("Singleton", "AbstractToken"))
