"""One signature of a saved file, as a function of flat arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcache._adapter import jax_export
from jaxcache._base.errors import describe_error
from jaxcache._base.own_work import own_work
from jaxcache._base.signals import unless_signalled
from jaxcache._export.saved import outline, raw_keys
from jaxcache._export.saved.file import SavedFile
from jaxcache._runtime.runtime import runtime


class Weights:
    """Put on the device at first use, once for all signatures."""

    def __init__(self, file: SavedFile) -> None:
        self._file = file
        self._arrays: dict[int, jax.Array] = {}

    def __getitem__(self, index: int) -> jax.Array:
        if index not in self._arrays:
            weight = self._file.header["weights"][index]
            data = np.frombuffer(self._file.blob(weight["blob"]), jax.numpy.dtype(weight["dtype"]))
            # The first use may be inside a trace, which the array outlives.
            with jax.ensure_compile_time_eval():
                self._arrays[index] = jax.device_put(data.reshape(weight["shape"]))
        return self._arrays[index]


class SavedSignature:
    def __init__(self, file: SavedFile, signature: dict[str, Any], weights: Weights) -> None:
        self.signature = signature
        self._file = file
        self._weights = weights
        self.inputs = [part for _, part in outline.arrays(signature["inputs"])]
        self.is_symbolic = any(isinstance(n, str) for part in self.inputs for n in part["shape"])
        typed = [
            *self.inputs,
            *(part for _, part in outline.arrays(signature["outputs"])),
            *(file.header["weights"][index] for index in signature["weights"]),
        ]
        self._needs_x64 = any(
            part["dtype"] in ("float64", "int64", "uint64", "complex128") for part in typed
        )

    def check_precision(self) -> None:
        if self._needs_x64 and not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
            raise ValueError(
                f"{self._file.label!r} was saved with 64-bit types. Set JAX_ENABLE_X64=1, or call "
                "it inside `with jax.enable_x64(True)`."
            )

    def weights(self) -> list[jax.Array]:
        return [self._weights[index] for index in self.signature["weights"]]

    def __call__(self, arrays: Sequence[Any]) -> Sequence[Any]:
        return self.jitted(self.weights(), *arrays)

    @functools.cached_property
    def jitted(self) -> Any:
        """Takes a list of the weights, then the inputs."""
        with own_work():
            exported = self.exported()

        def run(weights: list[Any], *arrays: Any) -> Any:
            results = exported.call(*weights, *raw_keys.to_data(self.signature["inputs"], arrays))
            return raw_keys.from_data(self.signature["outputs"], results)

        run.__name__ = run.__qualname__ = self._file.header["name"]
        self._join_the_cache(run.__name__)
        return jax.jit(run)

    def exported(self) -> jax.export.Exported:
        file, signature = self._file, self.signature
        try:
            exported = jax.export.deserialize(bytearray(file.blob(signature["program"])))
            exported.mlir_module()  # The StableHLO is not read until it is asked for.
        except unless_signalled(Exception) as error:
            raise ValueError(
                f"jax {jax.__version__} cannot read the program in {file.label!r}, which jax "
                f"{file.header['jax']} wrote ({describe_error(error)}). Run it with that version."
            ) from error
        order = signature["gradient_order"]
        cause = signature["gradient_problem"] or f"Save it with vjp_order={order + 1}."
        times = f"more than {'once' if order == 1 else f'{order} times'}" if order else "at all"
        no_gradient = f"The function in {file.label!r} cannot be differentiated {times}. {cause}"
        weak_outputs = [part["is_weak"] for _, part in outline.arrays(signature["outputs"])]
        return jax_export.restored(exported, weak_outputs, no_gradient)

    def _join_the_cache(self, name: str) -> None:
        if not runtime.store():
            return
        runtime.compiles.adopt(name)
        if executable := self.signature["executable"]:
            payload = functools.partial(self._file.blob, executable["blob"])
            offered = (executable["key"], payload, executable["compile_seconds"])
            self._offer = runtime.compiles.shipped.offer(*offered)
