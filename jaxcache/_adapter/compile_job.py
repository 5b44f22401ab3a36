"""A compile as plain data, for another process to do."""

import dataclasses
import functools
import io
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir

from jaxcache._adapter import executables, toolchain
from jaxcache._adapter.compile_hooks import AUTOTUNE_OPTION, Request
from jaxcache._base.signals import unless_signalled


@dataclasses.dataclass
class CompileJob:
    module: bytes
    options: bytes
    platform: str
    device_ids: list[int]
    environment: dict[str, str]

    @classmethod
    def of(cls, request: Request, options: Any) -> "CompileJob":
        options = executables.copy_options(options)
        debug = options.executable_build_options.debug_options
        if getattr(debug, AUTOTUNE_OPTION, ""):  # A folder on this machine.
            setattr(debug, AUTOTUNE_OPTION, "")
        module = io.BytesIO()
        request.module.operation.write_bytecode(module)
        return cls(
            module.getvalue(),
            options.SerializeAsString(),
            request.backend.platform,
            [device.id for device in request.devices],
            toolchain.environment_parts(request.backend, request.devices),
        )

    @classmethod
    def trivial(cls, backend: Any) -> "CompileJob":
        module = b"func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"
        ids = [backend.local_devices()[0].id]
        options = compiler.get_compile_options(
            num_replicas=1, num_partitions=1, device_assignment=np.array([ids]), backend=backend
        )
        return cls(module, options.SerializeAsString(), backend.platform, ids, {})

    @classmethod
    def later(cls, request: Request, options: Any) -> Callable[[], "CompileJob"]:
        """It neither lowers now, nor keeps a module alive by which JAX keeps the executable."""
        if request.lowered is None:
            return functools.partial(cls.of, request, options)
        job = cls.of(request, options)
        return lambda: job

    def environment_here(self) -> dict[str, str]:
        if devices := self._devices():
            return toolchain.environment_parts(devices[0].client, devices)
        return toolchain.environment_parts(jax.devices()[0].client, jax.devices())

    def _devices(self) -> list[Any]:
        try:
            by_id = {device.id: device for device in jax.devices(self.platform)}
            return [by_id[device_id] for device_id in self.device_ids]
        except unless_signalled(KeyError, RuntimeError):
            return []

    def compile(self) -> tuple[bytes, float]:
        """Callbacks are referred to by index, and bound by whoever loads the result."""
        devices = xla_client.DeviceList(tuple(self._devices()))
        options = xla_client.CompileOptions.ParseFromString(self.options)
        with mlir.make_ir_context():
            module, start = ir.Module.parse(self.module), time.perf_counter()
            executable = compiler.backend_compile_and_load(
                backend=devices[0].client,
                module=module,
                executable_devices=devices,
                options=options,
                host_callbacks=[],
            )
        return executables.serialize(executable), time.perf_counter() - start
