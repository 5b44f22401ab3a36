"""Backends that can serialize no program, such as Apple's plugin, and are left to JAX.

An empty note, `<digest>.unfit`, keeps later runs from paying and warning again. Its name has the
backend's version, so an upgrade is tried anew.
"""

import hashlib
from typing import Any

from jaxcache._adapter import toolchain
from jaxcache._adapter.compile_job import CompileJob
from jaxcache._base.signals import unless_signalled
from jaxcache._store.store import Store


class UnfitBackends:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, bool] = {}

    def __contains__(self, backend: Any) -> bool:
        if backend.platform not in self._known:
            self._known[backend.platform] = _note(backend) in self._store
        return self._known[backend.platform]

    def give_up_if_unfit(self, backend: Any) -> bool:
        """After a program failed to serialize, which may have been that program's fault."""
        try:
            CompileJob.trivial(backend).compile()
        except unless_signalled(Exception):
            self._known[backend.platform] = True
            self._store.put(_note(backend), {"format": 1}, b"")
        return backend in self


def _note(backend: Any) -> str:
    version = backend.platform, backend.platform_version, toolchain.compiler_name()
    return f"{hashlib.sha256(ascii(version).encode()).hexdigest()}.unfit"
