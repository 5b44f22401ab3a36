"""Puts our cache in the place of JAX's.

JAX's `compile_or_get_cached` stays in charge, so PGLE, IR dumps, binary sharing and monitoring
work as ever. Only the functions through which it reaches its own cache are redirected.
"""

import contextlib
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
from jax._src import compilation_cache, compiler, distributed
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir

from jaxcache._adapter import executables

AUTOTUNE_OPTION = "xla_gpu_per_fusion_autotune_cache_dir"
_PHASES = {
    "/jax/core/compile/jaxpr_trace_duration": "trace",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lower",
}


@dataclasses.dataclass
class Request:
    """One program on its way to the compiler."""

    function: str
    backend: Any
    module: Any
    devices: Sequence[Any]
    """In mesh order, which is the order that loading needs."""
    host_callbacks: Sequence[Any]
    trace_seconds: float
    lower_seconds: float

    @property
    def spans_hosts(self) -> bool:
        return len({device.process_index for device in self.devices}) > 1

    @property
    def is_loadable(self) -> bool:
        """False when compiling for hardware that is not here."""
        return type(self.backend).__name__ != "CompileOnlyPyClient"


class Handler(contextlib.AbstractContextManager[Any], Protocol):
    """The cache's side of one request. It is entered before and left after all of these."""

    def autotune_folder(self) -> tuple[str | None, bool]:
        """Where XLA's autotuning results are, and whether it may add to them."""

    def key(self, options: Any) -> str | None: ...

    def contains(self, key: str) -> bool: ...

    def load(self, key: str, options: Any) -> tuple[Any, float] | None:
        """The executable and the seconds it took to compile."""

    def compile(self, xla: Callable[[], Any]) -> Any:
        """The result of `xla`, which is the compiler's own work."""

    def store(
        self, key: str, executable: Any, compile_seconds: float, payload: bytes | None = None
    ) -> bool:
        """`payload` is given for an executable that was loaded from those bytes."""

    def shared_name(self, key: str) -> str:
        """What every host of the program calls it."""


class _Local(threading.local):
    handler: Handler | None = None
    key = ""
    """The last key looked up, which is the one to store under."""

    def __init__(self) -> None:
        self.phases: dict[str, tuple[str, float]] = {}


_local = _Local()
_installed: dict[str, object] = {}


def install(handler_for: Callable[[Request], Handler | None]) -> None:
    """Hook JAX, once. A request with no handler takes JAX's own path. Starts no backend."""
    mine = object()
    if _installed.setdefault("hooks", mine) is not mine:
        return
    executables.install()
    jax.monitoring.register_event_duration_secs_listener(_note_phase)
    _redirect("_get_cache_key", _key)
    _redirect("_is_executable_in_cache", lambda handler, backend, key: handler.contains(key))
    _redirect("_cache_read", _read)
    _redirect("_cache_write", _write)
    xla = compiler.backend_compile_and_load
    _redirect("backend_compile_and_load", functools.partial(_compile, xla))
    share = compiler._compile_and_share_module
    _redirect("_compile_and_share_module", functools.partial(_share, share))
    original = compiler.compile_or_get_cached

    @functools.wraps(original)
    def compile_or_get_cached(
        backend: Any,
        computation: Any,
        devices: Any,
        compile_options: Any,
        host_callbacks: Any,
        executable_devices: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        def run() -> Any:
            return original(
                backend,
                computation,
                devices,
                compile_options,
                host_callbacks,
                executable_devices,
                *args,
                **kwargs,
            )

        name = ir.StringAttr(computation.operation.attributes["sym_name"]).value
        function, *seconds = _take_phases(name)
        request = Request(
            function, backend, computation, executable_devices, host_callbacks, *seconds
        )
        outer = _local.handler, _local.key  # One compile can run inside another.
        _local.handler = handler_for(request)
        try:
            if _local.handler is None:
                return run()
            with _local.handler as handler:
                compilation_cache.is_cache_used(backend)  # For its monitoring event.
                return _run_with_autotune_folder(run, compile_options, *handler.autotune_folder())
        finally:
            _local.handler, _local.key = outer

    compiler.compile_or_get_cached = compile_or_get_cached


def _redirect(name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(compiler, name)

    @functools.wraps(original)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        if _local.handler is None:
            return original(*args, **kwargs)
        return replacement(_local.handler, *args, **kwargs)

    setattr(compiler, name, redirected)


def _key(
    handler: Handler, options: Any, *_: Any, override_fdo_profile: bytes | None = None, **__: Any
) -> str | None:
    if override_fdo_profile is not None:
        options = executables.copy_options(options)
        options.executable_build_options.fdo_profile = override_fdo_profile
    return handler.key(options)


def _read(handler: Handler, name: str, key: str, options: Any, *_: Any) -> tuple[Any, Any]:
    _local.key = key
    return handler.load(key, options) or (None, None)


def _compile(original: Any, handler: Handler, *args: Any, **kwargs: Any) -> Any:
    return handler.compile(lambda: original(*args, **kwargs))


def _write(
    handler: Handler, key: str, seconds: float, name: str, backend: Any, executable: Any, *_: Any
) -> None:
    if handler.store(_local.key, executable, seconds):
        jax.monitoring.record_event("/jax/compilation_cache/cache_misses")


def _share(original: Any, handler: Handler, *arguments: Any) -> Any:
    """With `jax_share_binary_between_hosts`, the hosts that only receive it store it too."""
    *leading, client, module_name, key, first_process = arguments
    name, start = handler.shared_name(key), time.perf_counter()
    executable = original(*leading, client, module_name, name, first_process)
    if distributed.global_state.process_id != first_process:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            shared = client.blocking_key_value_get_bytes(name, 10_000)
            payload = compilation_cache.decompress_executable(shared)
            handler.store(key, executable, time.perf_counter() - start, payload)
    return executable


def _run_with_autotune_folder(
    run: Callable[[], Any], options: Any, folder: str | None, is_writable: bool
) -> Any:
    debug = options.executable_build_options.debug_options
    wanted = getattr(jax.config, "jax_persistent_cache_enable_xla_caches", None) or ""
    chosen = getattr(debug, AUTOTUNE_OPTION, None)
    # JAX's own choice of folder ends in the option's name. Any other is the user's, and stays.
    if (
        chosen is None
        or (chosen and not chosen.endswith(AUTOTUNE_OPTION))
        or not (wanted == "all" or AUTOTUNE_OPTION in wanted)
    ):
        return run()
    setattr(debug, AUTOTUNE_OPTION, folder or "")
    if not folder:
        return run()
    # Hosts that autotune together must have one writer, or they read different results.
    may_write = is_writable and distributed.global_state.process_id == 0
    modes = xla_client.AutotuneCacheMode
    debug.xla_gpu_experimental_autotune_cache_mode = modes.UPDATE if may_write else modes.READ
    try:
        return run()
    except jax.errors.JaxRuntimeError as error:
        if folder not in str(error):
            raise
    # XLA fails the compile when it cannot use the folder, as on a full disk.
    setattr(debug, AUTOTUNE_OPTION, "")
    return run()


def _note_phase(event: str, duration_secs: float, **details: str | int) -> None:
    if event in _PHASES:
        _local.phases[_PHASES[event]] = (str(details.get("fun_name", "")), duration_secs)


def _take_phases(module_name: str) -> tuple[str, float, float]:
    """The function's name as its author spells it, and how long tracing and lowering just took."""
    phases, _local.phases = _local.phases, {}

    def phase(kind: str) -> tuple[str, float]:
        name, duration = phases.get(kind, ("", 0.0))
        return (name, duration) if letters(module_name).endswith(letters(name)) else ("", 0.0)

    spelled, lower_seconds = phase("lower")
    is_spelled = spelled.startswith("jit(") and letters(spelled) == letters(module_name)
    function = spelled[4:-1] if is_spelled else module_name.removeprefix("jit_")
    return function, phase("trace")[1], lower_seconds


def letters(name: str) -> str:
    """What is left of a function's name in every spelling that JAX gives it."""
    return "".join(filter(str.isalnum, name))
