"""Facts about a backend, and letting go of its client and its programs when JAX does."""

from collections.abc import Callable
from typing import Any

from jax._src import util, xla_bridge
from jax._src.lib import xla_client

from jaxcache._adapter import toolchain
from jaxcache._base.snapshot import DictSnapshot


def is_compile_only(backend: Any) -> bool:
    """Whether it stands for hardware that is not here, and so can load nothing."""
    return type(backend).__name__ == "CompileOnlyPyClient"


def lowering_platform(backend: Any) -> str:
    """As lowering rules name it: "cuda" or "rocm", where `platform` may say "gpu"."""
    return getattr(backend, "_raw_platform", backend.platform)


class _WhenCleared:
    """`clear_backends()` drops the clients, and then clears all registered caches."""

    def __init__(self, forget: Callable[[], object]) -> None:
        self._forget = forget

    def cache_clear(self) -> None:
        if not xla_bridge.backends_are_initialized():
            self._forget()


_kept: list[object] = []  # JAX refers to a registered cache weakly.


def when_cleared(forget: Callable[[], object]) -> None:
    """For whatever holds a client, a device or a mesh, and so would keep a backend alive."""
    _kept.append(_WhenCleared(forget))
    util.register_cache(_kept[-1], "jaxcache")


def install(stop_guessing: Callable[[], None]) -> None:
    for forget in (stop_guessing, toolchain.forget_backends, DictSnapshot.forget_all):
        when_cleared(forget)
    original = xla_client.Client.live_executables

    def live_executables(client: Any) -> Any:
        stop_guessing()  # Who counts them must not find programs that were never called.
        return original(client)

    xla_client.Client.live_executables = live_executables
