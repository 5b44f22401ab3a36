"""Puts our cache in the place of JAX's.

JAX's `compile_or_get_cached` stays in charge, so PGLE, IR dumps, binary sharing and monitoring
work as ever. Only the functions through which it reaches its own cache are redirected.
"""

import contextlib
import dataclasses
import functools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
from jax._src import compilation_cache, compiler, distributed, source_info_util, traceback_util
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir

from jaxcache._adapter import (
    announcements,
    authors,
    backends,
    bare_traces,
    by_name,
    executables,
    features,
    origin,
    stablehlo,
)
from jaxcache._adapter.authors import Author
from jaxcache._adapter.origin import Origin
from jaxcache._base import collector
from jaxcache._base.errors import Declined

AUTOTUNE_OPTION = "xla_gpu_per_fusion_autotune_cache_dir"
_PHASES = {
    "/jax/core/compile/jaxpr_trace_duration": "trace",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lower",
}


@dataclasses.dataclass
class Request:
    """One program on its way to the compiler."""

    origin: Origin
    backend: Any
    lowered: Any
    """The module, or None if its lowering was put off."""
    devices: Sequence[Any]
    """In mesh order, which is the order that loading needs."""
    host_callbacks: Sequence[Any]
    trace_seconds: float

    @property
    def function(self) -> str:
        """As its user knows it."""
        return self.origin.author.function if self.is_named_by_jax else self.origin.function

    @property
    def is_named_by_jax(self) -> bool:
        """As a bare `scan` or a `pmap` is, though a function of the user's is in it."""
        author = self.origin.author
        return author.source not in ("", "?") and self.origin.function in authors.WRAPPERS

    @property
    def module(self) -> Any:
        """To ask for it may lower it."""
        if self.lowered is None and self.origin.deferral:
            result = self.origin.deferral.lower()
            self.lowered, self.host_callbacks = result.module, result.host_callbacks
            self.origin.identity = None  # It was a record's word, and now we can look.
            self.origin.lower_seconds = self.origin.deferral.seconds
        return self.lowered

    def identity(self) -> stablehlo.Identity:
        if self.origin.identity is None:
            self.origin.identity = stablehlo.identity(self.module, self._digest_of_rules)
        return self.origin.identity

    def _digest_of_rules(self, address: bytes) -> str:
        if problem := features.PARTITIONING.problem:
            raise Declined(problem)
        from jaxcache._adapter import partitioning

        return partitioning.digest_of_rules(address, backends.lowering_platform(self.backend))

    @property
    def compiles_only_here(self) -> bool:
        """Other hosts take part, or the compiler calls Python."""
        return self.spans_hosts or stablehlo.PARTITIONING in self.identity().targets

    @property
    def spans_hosts(self) -> bool:
        return len({device.process_index for device in self.devices}) > 1

    @property
    def would_crash_the_serializer(self) -> bool:
        """An ordered `io_callback` on several devices does, with a segmentation fault."""
        is_at_risk = (
            jax.__version_info__ < (0, 11) and self.host_callbacks and len(self.devices) > 1
        )
        if not is_at_risk or self.lowered is None:  # What is not lowered has been stored.
            return False
        return b"jax.token" in stablehlo.bytecode(self.lowered.operation)

    @property
    def is_loadable(self) -> bool:
        """False when compiling for hardware that is not here."""
        return not backends.is_compile_only(self.backend)

    def further_features(self) -> list[features.Feature]:
        """What it needs besides the compile cache."""
        options = ("jax_enable_pgle", "jax_compilation_cache_expect_pgle")
        uses_pgle = any(getattr(jax.config, name, False) for name in options)
        uses = {
            features.PGLE: uses_pgle,
            features.SEVERAL_HOSTS: self.spans_hosts,
            features.CALLBACKS: self.host_callbacks,
        }
        return [feature for feature, is_used in uses.items() if is_used]


class Handler(contextlib.AbstractContextManager[Any], Protocol):
    """The cache's side of one request. It is entered before and left after all of these."""

    def autotune_folder(self) -> tuple[str | None, bool]:
        """Where XLA's autotuning results are, and whether it may add to them."""

    def key(self, options: Any) -> str | None: ...

    def contains(self, key: str) -> bool: ...

    def load(self, key: str, options: Any) -> tuple[Any, float] | None:
        """The executable and the seconds it took to compile."""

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


def install(handler_for: Callable[[Request], Handler | None]) -> None:
    """Hook JAX. A request with no handler takes JAX's own path. Starts no backend."""
    folder = os.path.dirname(os.path.dirname(__file__))
    traceback_util.register_exclusion(folder)
    source_info_util.register_exclusion(folder)
    executables.install()
    jax.monitoring.register_event_duration_secs_listener(_note_phase)
    _redirect("_get_cache_key", _key)
    _redirect("_cache_read", _read)
    _redirect("_cache_write", _write)
    if not features.PGLE.problem:
        _redirect("_is_executable_in_cache", _contains)
    if not features.SEVERAL_HOSTS.problem:
        _redirect("_compile_and_share_module", _share)
    original = compiler.compile_or_get_cached

    @functools.wraps(original)
    def compile_or_get_cached(*args: Any, **kwargs: Any) -> Any:
        given = by_name.received(original, args, kwargs)
        request = _request(**given)

        def run() -> Any:
            if request.origin.deferral:
                given.update(computation=request.module, host_callbacks=request.host_callbacks)
            return original(**given)

        outer = _local.handler, _local.key  # One compile can run inside another.
        _local.handler = handler_for(request)
        try:
            if _local.handler is None:
                return run()
            with _local.handler as handler:
                compilation_cache.is_cache_used(backend=request.backend)  # For its event.
                options = given["compile_options"]
                if executable := _load_unlowered(handler, request, options):
                    return executable
                return _run_with_autotune_folder(run, options, *handler.autotune_folder())
        finally:
            _local.handler, _local.key = outer

    compiler.compile_or_get_cached = compile_or_get_cached


def _request(
    backend: Any, computation: Any, executable_devices: Any, host_callbacks: Any, **_: Any
) -> Request:
    known = origin.of(computation)
    name = known.function if known else _symbol_name(computation)
    function, trace_seconds, lower_seconds = _take_phases(name)
    known = known or Origin(
        function=function, author=Author(function, "?"), lower_seconds=lower_seconds
    )
    module = None if known.deferral else computation
    request = Request(known, backend, module, executable_devices, host_callbacks, trace_seconds)
    if request.is_named_by_jax:
        request.trace_seconds += bare_traces.take_seconds()
    if known.deferral and known.deferral.result:
        request.lowered = request.module
    return request


def _symbol_name(module: Any) -> str:
    return ir.StringAttr(module.operation.attributes["sym_name"]).value


def _load_unlowered(handler: Handler, request: Request, options: Any) -> Any:
    """JAX's function cannot be left to do this, since it looks into the module."""
    if request.lowered is not None or features.PGLE in request.further_features():
        return None
    start, key = time.perf_counter(), handler.key(options)
    if key is None or (found := handler.load(key, options)) is None:
        return None
    announcements.hit(request.origin.function, key, found[1], time.perf_counter() - start)
    return found[0]


def _redirect(name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the handler, JAX's function, and JAX's arguments by name."""
    original = getattr(compiler, name)

    @functools.wraps(original)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        if _local.handler is None:
            return original(*args, **kwargs)
        return replacement(_local.handler, original, **by_name.received(original, args, kwargs))

    setattr(compiler, name, redirected)


def _key(
    handler: Handler, _: Any, /, options: Any, override_fdo_profile: bytes | None = None, **__: Any
) -> str | None:
    if override_fdo_profile is not None:
        options = executables.copy_options(options)
        options.executable_build_options.fdo_profile = override_fdo_profile
    return handler.key(options)


def _contains(handler: Handler, _: Any, /, cache_key: str, **__: Any) -> bool:
    return handler.contains(cache_key)


def _read(
    handler: Handler, _: Any, /, cache_key: str, compile_options: Any, **__: Any
) -> tuple[Any, Any]:
    _local.key = cache_key
    return handler.load(cache_key, compile_options) or (None, None)


def _write(
    handler: Handler, _: Any, /, compile_time_secs: float, executable: Any, **__: Any
) -> None:
    if handler.store(_local.key, executable, compile_time_secs):
        jax.monitoring.record_event("/jax/compilation_cache/cache_misses")


def _share(handler: Handler, original: Any, /, cache_key: str, **given: Any) -> Any:
    """With `jax_share_binary_between_hosts`, the hosts that only receive it store it too."""
    name, start = handler.shared_name(cache_key), time.perf_counter()
    executable = original(cache_key=name, **given)
    if distributed.global_state.process_id != given["first_process_id"]:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            shared = given["global_client"].blocking_key_value_get_bytes(name, 10_000)
            payload = compilation_cache.decompress_executable(shared)
            handler.store(cache_key, executable, time.perf_counter() - start, payload)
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
        collector.postpone_full_collection()
        _local.phases[_PHASES[event]] = (str(details.get("fun_name", "")), duration_secs)


def _take_phases(module_name: str) -> tuple[str, float, float]:
    """The function's name as its author spells it, and how long tracing and lowering just took."""
    phases, _local.phases = _local.phases, {}

    def phase(kind: str) -> tuple[str, float]:
        name, duration = phases.get(kind, ("", 0.0))
        return (name, duration) if bare_name(module_name).endswith(bare_name(name)) else ("", 0.0)

    spelled, lower_seconds = phase("lower")
    is_spelled = spelled.startswith("jit(") and bare_name(spelled) == bare_name(module_name)
    function = spelled[4:-1] if is_spelled else module_name.removeprefix("jit_")
    return function, phase("trace")[1], lower_seconds


def bare_name(name: str) -> str:
    """What is left of a function's name in every spelling that JAX gives it."""
    return "".join(filter(str.isalnum, name))
