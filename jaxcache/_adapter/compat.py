"""Checks that this JAX has the internals we lean on, and falls back to JAX's cache if not."""

import functools
import importlib
import inspect
import math
import operator

import jax

from jaxcache._faults import describe_error
from jaxcache._settings import Settings

# For each module: the names we need, with the leading parameters of those we call or replace.
_COMPILING = {
    "jax._src.compiler": {
        "compile_or_get_cached": "backend computation devices compile_options host_callbacks "
        "executable_devices",
        "_get_cache_key": "options backend computation devices override_fdo_profile",
        "_is_executable_in_cache": "backend cache_key",
        "_cache_read": "module_name cache_key compile_options",
        "_cache_write": "cache_key compile_time_secs module_name backend executable",
        "backend_compile_and_load": "",
        "_compile_and_share_module": "backend computation executable_devices compile_options "
        "host_callbacks global_client module_name cache_key first_process_id",
        "get_compile_options": "num_replicas num_partitions device_assignment",
    },
    "jax._src.compilation_cache": {"is_cache_used": "backend", "decompress_executable": ""},
    "jax._src.cache_key": {"custom_hook": "", "get_flag_prefixes": ""},
    "jax._src.distributed": {"global_state.client": ""},
    "jax._src.lib": {
        "xla_client.Client.serialize_executable": "",
        "xla_client.Client.deserialize_executable": "",
        "xla_client.LoadedExecutable.keep_alive": "",
        "xla_client.CompileOptions.SerializeAsString": "",
        "xla_client.CompileOptions.ParseFromString": "",
        "xla_client.get_topology_for_devices": "",
        "xla_client.AutotuneCacheMode": "",
        "_jax.DistributedRuntimeClient.key_value_increment": "",
    },
    "jax._src.lib.mlir": {"ir.Module": "", "passmanager.PassManager": ""},
}
_DISPATCHING = {
    "jax._src.pjit": {
        "_get_fastpath_data": "executable out_tree args_flat out_flat effects "
        "consts_for_constvars pgle_profiler const_args",
        "_resolve_and_lower": "args jaxpr in_shardings out_shardings",
        "get_ctx_mesh": "use_resource_env",
        "jax_jit.parse_arguments": "",
    },
    "jax._src.interpreters.pxla": {
        "UnloadedMeshExecutable.load": "",
        "MeshExecutable.shard_const_args": "self const_args",
    },
    "jax._src.core": {"trace_state_clean": "", "shaped_abstractify": ""},
    "jax._src.config": {
        "trace_context": "",
        "trace_context_names": "",
        "config._value_holders": "",
        "pgle_profiling_runs": "",
    },
    "jax._src.util": {"register_cache": "cache for_what", "_caches": ""},
    "jax._src.tree_util": {"tracing_registry": "", "_registry": ""},
    "jax._src.api_util": {"maybe_recursive_nan_check": "", "InternalFloatingPointError": ""},
    "jax._src.dispatch": {"check_arg": ""},
    "jax._src.lax.linalg": {"initialize_lapack": ""},
    "jax._src.lib": {"_jax.PjitFunctionCache": "", "_jax.PjitFunction.__setstate__": ""},
}


@functools.cache
def problem() -> str | None:
    """What this JAX lacks for the compile cache, if anything."""
    return _first_missing(_COMPILING)


@functools.cache
def dispatch_problem() -> str | None:
    """What this JAX lacks for `cached_jit`, if anything."""
    return problem() or _first_missing(_DISPATCHING)


def _first_missing(needs: dict[str, dict[str, str]]) -> str | None:
    for module, names in needs.items():
        for name, parameters in names.items():
            try:
                found = operator.attrgetter(name)(importlib.import_module(module))
                expected = parameters.split()
                if expected and [*inspect.signature(found).parameters][: len(expected)] != expected:
                    raise TypeError("its parameters have changed")
            except (ImportError, AttributeError, TypeError, ValueError) as error:
                return (
                    f"jax {jax.__version__} has no usable {module}.{name} ({describe_error(error)})"
                )
    return None


def cache_options() -> dict[str, object]:
    """JAX's own cache options, which serve as our defaults."""
    names = ("jax_compilation_cache_dir", "jax_compilation_cache_max_size")
    return {name: getattr(jax.config, name, None) for name in names}


def is_caching_allowed() -> bool:
    return getattr(jax.config, "jax_enable_compilation_cache", True)


def use_builtin_cache(settings: Settings) -> None:
    """Turn on JAX's own cache, through public options alone, as close to `settings` as it goes."""
    # JAX's cache checks no signatures.
    if settings.secret or (settings.readonly and not (settings.directory / "jax").is_dir()):
        return
    stores_nothing = settings.readonly or settings.max_size == 0
    # JAX's eviction takes every file named *-cache for its own, so it gets a folder to itself.
    jax.config.update("jax_compilation_cache_dir", str(settings.directory / "jax"))
    jax.config.update(
        "jax_persistent_cache_min_compile_time_secs",
        math.inf if stores_nothing else float(settings.min_compile_time),
    )
    if not stores_nothing and settings.max_size != math.inf:
        jax.config.update("jax_compilation_cache_max_size", int(settings.max_size))
