"""The `Runtime`: all that jaxcache keeps for this process, and its fate at a fork and at exit.

`jaxcache.stats()` lives here and must not import JAX, so the lower layers are imported late.
"""

import os
import threading
from typing import TYPE_CHECKING

from jaxcache._base import settings as base_settings
from jaxcache._base.at_exit import run_at_exit
from jaxcache._base.events import Stats
from jaxcache._runtime.stores import Stores

if TYPE_CHECKING:
    from jaxcache._runtime.compiles import Compiles
    from jaxcache._runtime.jits import Jits
    from jaxcache._store.store import Store


class Runtime(Stores):
    def __init__(self) -> None:
        super().__init__()
        self._compiles: Compiles | None = None
        self._jits: Jits | None = None
        self._setting_up = threading.RLock()
        self._will_close = False

    def store(self) -> "Store | None":
        """The first use of one also hooks JAX's compiler."""
        if (store := super().store()) and not self._will_close and self.compiles:
            self._will_close = True
            run_at_exit(self.close)
        if store and store.settings.hoist_constants:
            with self._setting_up:
                self.compiles.start_hoisting(store)
        return store

    @property
    def compiles(self) -> "Compiles":
        if self._compiles is None:
            from jaxcache._runtime.compiles import Compiles

            with self._setting_up:
                strict = bool(self._stores) and self._stores[-1].settings.strict
                self._compiles = self._compiles or Compiles(self).install(strict)
        return self._compiles

    @property
    def jits(self) -> "Jits":
        """Only with the feature `SKIPPING`."""
        if self._jits is None:
            from jaxcache._runtime.jits import Jits

            with self._setting_up:
                self._jits = self._jits or Jits(self, lambda: self.compiles).install()
        return self._jits

    def hook_jax(self) -> None:
        """As early as can be: a trace that JAX makes before this is hidden from the guards."""
        from jaxcache._adapter import features

        if not features.SKIPPING.problem and not base_settings.is_disabled():
            _ = self.jits

    def after_fork(self) -> None:
        self._will_close = False
        self._setting_up = threading.RLock()
        super().after_fork()


runtime = Runtime()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=runtime.after_fork)


def stats() -> Stats:
    """A snapshot of what the cache has done in this process."""
    return runtime.tally.snapshot()
