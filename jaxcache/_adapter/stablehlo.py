"""A program's StableHLO, in a form that only changes when the program does."""

import base64
import contextlib
import hashlib
import io
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir, passmanager

from jaxcache._adapter import anonymous
from jaxcache._base.errors import Declined

# These refer to Python callables by address, and the compiler calls them.
PARTITIONING = "CustomSPMDPartitioning"
_OUTSIDE_THE_MODULE = {
    PARTITIONING: "it uses custom_partitioning, whose rules are not in its StableHLO",
    "InspectSharding": "it uses inspect_array_sharding, which only runs while compiling",
}


class Identity(NamedTuple):
    digest: str
    with_names: str
    """The digest with helpers' names and copies left in, by which older entries are stored."""
    targets: frozenset[str] = frozenset()
    """Those of its custom calls."""
    reason_to_bypass: str = ""


def identity(module: Any, digest_of_rules: Callable[[bytes], str] | None = None) -> Identity:
    """Source locations and the names of helpers do not count, unless JAX is told that they do.

    `digest_of_rules` stands in for the address of partitioning rules, or raises Declined.
    """
    with module.context:
        is_exact = jax.config.jax_compilation_cache_include_metadata_in_key  # type: ignore[attr-defined]
        clone = module.operation.clone(ip=False)
        data = bytecode(clone) if is_exact else _stripped(clone)
        # Walking a module from Python is slow, so first look for the name in its bytes.
        calls = _custom_calls(clone) if b"custom_call" in data else []
        targets = frozenset(target for target, _ in calls)
        outside = targets & _OUTSIDE_THE_MODULE.keys()
        if outside == {PARTITIONING} and digest_of_rules:
            with contextlib.suppress(Declined):
                for attributes in (call.attributes for each, call in calls if each == PARTITIONING):
                    address = ir.StringAttr(attributes["backend_config"]).value_bytes
                    attributes["backend_config"] = ir.StringAttr.get(digest_of_rules(address))
                data, outside = bytecode(clone), frozenset()
        if outside:
            return Identity("", "", targets, _OUTSIDE_THE_MODULE[min(outside)])
        if not is_exact and targets & _KERNEL_CLEANERS.keys():
            for target, call in calls:
                if target in _KERNEL_CLEANERS:
                    _KERNEL_CLEANERS[target](call.attributes)
            data = bytecode(clone)
        with_names = hashlib.sha256(data).hexdigest()
        del data, calls
        if is_exact or not anonymous.replace_names(clone, _digest):
            return Identity(with_names, with_names, targets)
        return Identity(_digest(clone), with_names, targets)


def _digest(operation: Any) -> str:
    return hashlib.sha256(bytecode(operation)).hexdigest()


def _custom_calls(root: Any) -> list[tuple[str, Any]]:
    calls = []

    def visit(operation: Any) -> Any:
        if operation.name == "stablehlo.custom_call":
            calls.append((ir.StringAttr(operation.attributes["call_target_name"]).value, operation))
        return ir.WalkResult.ADVANCE

    root.operation.walk(visit)
    return calls


def bytecode(operation: Any) -> bytes:
    output = io.BytesIO()
    operation.write_bytecode(output)
    return output.getvalue()


def _stripped(operation: Any) -> bytes:
    passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(operation.operation)
    return bytecode(operation)


def _kernel_digest(kernel: bytes, register_dialect: Callable[[Any], None] | None = None) -> str:
    """A Pallas kernel is a module of its own, with its own locations, inside an attribute."""
    with mlir.make_ir_context() as context:
        context.allow_unregistered_dialects = True
        try:
            if register_dialect:
                register_dialect(context)
            kernel = _stripped(ir.Module.parse(kernel).operation)
        except (ir.MLIRError, ImportError):
            pass  # With its locations left in, the key is needlessly strict, but right.
    return hashlib.sha256(kernel).hexdigest()


def _clean_tpu_kernel(attributes: Any) -> None:
    def register_tpu(context: Any) -> None:
        from jaxlib.mosaic.python import tpu

        tpu.register_dialect(context)

    config = json.loads(ir.StringAttr(attributes["backend_config"]).value)
    call = config.get("custom_call_config", {})
    call.pop("debug_locations", None)
    if "body" in call:
        call["body"] = _kernel_digest(base64.b64decode(call["body"]), register_tpu)
    attributes["backend_config"] = ir.StringAttr.get(json.dumps(config))


def _clean_gpu_kernel(attributes: Any) -> None:
    def register_triton(context: Any) -> None:
        from jaxlib.triton import dialect

        dialect.register_dialect(context)

    for name in ("backend_config", "mhlo.backend_config"):
        if name in attributes and isinstance(attributes[name], ir.DictAttr):
            config = {item.name: item.attr for item in attributes[name]}
            for field, register in (("ir", register_triton), ("module", None)):
                if field in config:
                    kernel = ir.StringAttr(config[field]).value_bytes
                    config[field] = ir.StringAttr.get(_kernel_digest(kernel, register))
                    config.pop("kernel_hash", None)  # A hash of the kernel with its locations.
            attributes[name] = ir.DictAttr.get(config)


_KERNEL_CLEANERS = {
    "tpu_custom_call": _clean_tpu_kernel,
    "__gpu$xla.gpu.triton": _clean_gpu_kernel,
    "mosaic_gpu_v2": _clean_gpu_kernel,
}
