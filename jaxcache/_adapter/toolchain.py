"""Everything besides the program that decides what the compiler makes of it."""

import functools
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jaxlib
from jax._src import cache_key, compiler, lib
from jax._src.lib import xla_client

from jaxcache._adapter import executables
from jaxcache._adapter.xla_flags import contents, flag_parts, is_irrelevant
from jaxcache._base.binaries import identify_binaries
from jaxcache._base.signals import unless_signalled

_GPU = ("gpu", "cuda")  # The second is the name of a client that only compiles.
_CUDA_LIBRARIES = ("cuda_runtime", "cudnn", "cublas", "cufft", "cusolver", "cusparse")


def environment_parts(backend: Any, devices: Sequence[Any]) -> dict[str, str]:
    """The named parts of a key that describe this machine and process."""
    parts = _hardware_parts(backend, tuple(devices)) | flag_parts(cache_key.get_flag_prefixes())
    if custom := cache_key.custom_hook():
        parts["JAX's custom_hook"] = _digest(custom.encode())
    return parts


@functools.lru_cache(maxsize=8)
def hardware_digest(backend: Any) -> str:
    """Of the backend and all its kinds of device, whichever of them a program is for."""
    parts = _hardware_parts(backend, tuple(backend.local_devices()))
    # These differ between hosts. No lowering rule asks for them, and the exact key has them.
    kept = sorted(item for item in parts.items() if item[0] not in ("devices", "topology"))
    return _digest(json.dumps([kept, getattr(backend, "runtime_type", "")]).encode())


def option_parts(options: Any) -> dict[str, str]:
    return _option_parts(options.SerializeAsString()) | file_parts(options.env_option_overrides)


def file_parts(overrides: Iterable[tuple[str, object]]) -> dict[str, str]:
    """For the compiler options that name files."""
    found = ((name, contents(name, value)) for name, value in overrides if not is_irrelevant(name))
    return {f"the file of compiler option {name}": digest for name, digest in found if digest}


def is_portable(backend: Any) -> bool:
    """Whether a program for some of these devices runs on any like them. We go by what JAX does."""
    platforms = (*_GPU, "cpu") if jax.__version_info__ >= (0, 12, 2) else _GPU
    return backend.platform in platforms and backend.device_count() > 1


def portable_parts(options: Any, devices: Sequence[Any]) -> dict[str, str]:
    """In place of the parts that say which devices they are."""
    anywhere = executables.options_for(options.SerializeAsString(), range(len(devices)))
    return option_parts(anywhere) | {"devices": f"any {len(devices)}"}


def forget_backends() -> None:
    hardware_digest.cache_clear()
    _hardware_parts.cache_clear()


def compiler_name() -> str:
    """Fit for a folder."""
    return f"jaxlib-{lib.version_str}"


@functools.lru_cache(maxsize=16)  # Most programs in a process have the same options.
def _option_parts(serialized: bytes) -> dict[str, str]:
    options = xla_client.CompileOptions.ParseFromString(serialized)
    debug = options.executable_build_options.debug_options
    # Before this, a program writes its calls' data to where it was told when it was compiled.
    dumps = _snapshot_parts(options) if jax.__version_info__ < (0, 12, 2) else {}
    for name in _irrelevant_options():
        value = getattr(debug, name)
        setattr(debug, name, type(value)() if isinstance(value, str | int) else 0)
    overrides = [item for item in options.env_option_overrides if not is_irrelevant(item[0])]
    options.env_option_overrides = sorted(overrides, key=lambda item: item[0])
    parts = {f"compiler option {name}": repr(value) for name, value in overrides}
    # This holds the flags as XLA parsed them, also if the variable has changed since.
    return parts | dumps | {"compile options": _digest(options.SerializeAsString())}


def _snapshot_parts(options: Any) -> dict[str, str]:
    overrides = dict(options.env_option_overrides)
    debug, names = options.executable_build_options.debug_options, ("hlo_snapshots", "to")
    is_on, folder = (overrides.get(n := f"xla_dump_{each}", getattr(debug, n)) for each in names)
    return {"the folder for snapshots": f"#{_digest(os.fsencode(folder))}"} if is_on else {}


@functools.lru_cache(maxsize=16)
def with_our_dump_options(serialized: bytes) -> bytes:
    """Stored compile options, whose logs, dumps and helper files are now this process's."""
    options = xla_client.CompileOptions.ParseFromString(serialized)
    debug = options.executable_build_options.debug_options
    defaults = xla_client.CompileOptions()  # Its parts do not keep it alive.
    ours = defaults.executable_build_options.debug_options
    for name in _irrelevant_options():
        setattr(debug, name, getattr(ours, name))
    options.env_option_overrides = [
        item for item in options.env_option_overrides if not is_irrelevant(item[0])
    ]
    return options.SerializeAsString()


def default_parts() -> dict[str, str]:
    """The parts that any program on the default backend would have."""
    return default_environment_parts() | default_option_parts()


def default_environment_parts() -> dict[str, str]:
    devices = jax.devices()
    return environment_parts(devices[0].client, devices)


def default_option_parts() -> dict[str, str]:
    backend = jax.devices()[0].client
    options = compiler.get_compile_options(num_replicas=1, num_partitions=1, backend=backend)
    return option_parts(options)


@functools.cache
def _irrelevant_options() -> list[str]:
    names = dir(xla_client.CompileOptions().executable_build_options.debug_options)
    return [name for name in names if is_irrelevant(name)]


@functools.lru_cache(maxsize=64)
def _hardware_parts(backend: Any, devices: tuple[Any, ...]) -> dict[str, str]:
    parts = {
        "jax": jax.__version__,
        "jaxlib": lib.version_str,
        "compiler binary": _compiler_identity(backend.platform != "cpu"),
        "backend": backend.platform,
        "platform version": " ".join(backend.platform_version.split()),
        "device kind": ", ".join(sorted({device.device_kind for device in devices})),
        "device count": str(backend.device_count()),
        "devices": ",".join(str(device.id) for device in devices),
    }
    try:
        # On CPU this is all that tells one instruction set from another.
        parts["topology"] = _topology(devices)
    except jax.errors.JaxRuntimeError:
        if backend.platform == "cpu":
            raise
    if backend.platform in _GPU and lib.cuda_versions is not None:
        for name in _CUDA_LIBRARIES:
            try:
                parts[name] = str(getattr(lib.cuda_versions, f"{name}_get_version")())
            except unless_signalled(AttributeError, RuntimeError, SystemError):
                parts[name] = "unknown"  # SystemError means that it is not installed.
    return parts


def _topology(devices: Sequence[Any]) -> str:
    topology = xla_client.get_topology_for_devices(list(devices))
    if hasattr(topology, "fingerprint"):  # From jax 0.10.
        return f"{topology.fingerprint():x}"
    return _digest(topology.serialize())


@functools.cache
def _compiler_identity(with_plugins: bool) -> str:
    places = [Path(jaxlib.__file__).parent, *(_plugin_places() if with_plugins else ())]
    return identify_binaries(places)


def _plugin_places() -> Iterator[Path]:
    """Where the GPU and TPU compilers are. By now the backend has imported what it uses."""
    for name, module in sorted(sys.modules.copy().items()):
        is_plugin = name.startswith("jax_") and name.endswith("_plugin") and "." not in name
        if is_plugin or name.startswith("jax_plugins."):
            yield from map(Path, getattr(module, "__path__", ()))
    if tpu_library := os.environ.get("TPU_LIBRARY_PATH"):
        yield Path(tpu_library)
    elif spec := importlib.util.find_spec("libtpu"):
        yield from map(Path, spec.submodule_search_locations or ())
    for plugin in filter(None, os.environ.get("PJRT_NAMES_AND_LIBRARY_PATHS", "").split(",")):
        yield Path(plugin.partition(os.pathsep)[2])
    if lib.cuda_path:
        yield Path(lib.cuda_path, "bin", "ptxas")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
