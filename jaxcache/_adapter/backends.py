"""Keeps what jaxcache holds of a backend from showing: its client, and programs loaded ahead."""

import sys
from collections.abc import Callable
from typing import Any

from jax._src import util, xla_bridge
from jax._src.lib import xla_client

from jaxcache._adapter import toolchain


class _OnClearBackends:
    """`clear_backends()` drops the clients, and then clears all registered caches."""

    def __init__(self, stop_guessing: Callable[[], None]) -> None:
        self._stop_guessing = stop_guessing

    def cache_clear(self) -> None:
        if not xla_bridge.backends_are_initialized():
            self._stop_guessing()
            toolchain.forget_backends()
            if snapshots := sys.modules.get("jaxcache._base.snapshot"):
                snapshots.DictSnapshot.forget_all()  # One of JAX's globals held the client.
            if options := sys.modules.get("jaxcache._adapter.lowering.options"):
                options.Options.forget()


_kept: list[object] = []  # JAX refers to a registered cache weakly.


def install(stop_guessing: Callable[[], None]) -> None:
    _kept.append(_OnClearBackends(stop_guessing))
    util.register_cache(_kept[-1], "jaxcache")
    original = xla_client.Client.live_executables

    def live_executables(client: Any) -> Any:
        stop_guessing()  # Who counts them must not find programs that were never called.
        return original(client)

    xla_client.Client.live_executables = live_executables
