"""The `Runtime`: all that jaxcache keeps for this process, and its fate at a fork and at exit.

`jaxcache.stats()` lives here and must not import JAX, so the lower layers are imported late.
"""

import os
import sys
import threading
from typing import TYPE_CHECKING

from jaxcache._base import collector
from jaxcache._base import settings as base_settings
from jaxcache._base.at_exit import run_at_exit
from jaxcache._base.events import Event, Stats, Tally
from jaxcache._base.settings import Settings

if TYPE_CHECKING:
    from jaxcache._compile.loader import Loader
    from jaxcache._runtime.compiles import Compiles
    from jaxcache._runtime.jits import Jits
    from jaxcache._store.store import Store


class Runtime:
    def __init__(self) -> None:
        self.covers_everything = False
        """Whether `initialize_cache` was called. Without it, only chosen functions are cached."""
        self.tally = Tally()
        self._stores: list[Store] = []
        """The last is in use. An earlier one may have writes to finish."""
        self._loaders: dict[Store, Loader] = {}
        self._inherited: list[object] = []
        self._compiles: Compiles | None = None
        self._jits: Jits | None = None
        self._setting_up = threading.RLock()
        self._will_close = False

    def configure(self, settings: Settings) -> None:
        from jaxcache._store.store import Store

        self._stores.append(Store(settings))

    def store(self) -> "Store | None":
        """The store, set up from the environment if need be, or None while caching is off."""
        from jaxcache._adapter import builtin_cache, features

        if features.COMPILE_CACHE.problem or not builtin_cache.is_caching_allowed():
            return None
        if not self._stores:
            self.configure(base_settings.resolve(jax_config=builtin_cache.options()))
        store = self._stores[-1]
        if store.settings.disable:
            return None
        if not self._will_close and self.compiles:
            self._will_close = True
            run_at_exit(self.close)
        return store

    def loader(self, store: "Store") -> "Loader":
        from jaxcache._compile.loader import Loader

        return self._loaders.get(store) or self._loaders.setdefault(store, Loader(store))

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
                self._jits = self._jits or Jits(self).install()
        return self._jits

    def hook_jax(self) -> None:
        """As early as can be: a trace that JAX makes before this is hidden from the guards."""
        from jaxcache._adapter import features

        if not features.SKIPPING.problem and not base_settings.is_disabled():
            _ = self.jits

    def report(self, store: "Store", event: Event) -> None:
        from jaxcache._runtime import reports

        event = reports.completed(event)
        self.tally.add(event)
        reports.publish(store, event)

    def close(self) -> None:
        """Finish the writes. It may run more than once, and the cache works on afterwards."""
        for loader in list(self._loaders.values()):
            loader.close()
        for store in self._stores:
            store.close()

    def after_fork(self) -> None:
        """The child has none of the parent's threads, and must not finish the parent's work."""
        self.tally = Tally()
        self._will_close = False
        self._setting_up = threading.RLock()
        self._inherited.append(self._loaders)  # To free an executable may take one of XLA's locks.
        self._loaders = {}
        collector.restore()
        if locks := sys.modules.get("jaxcache._store.locks"):
            locks.forget_after_fork()
        if watcher := sys.modules.get("jaxcache._guards.watcher"):
            watcher.after_fork()
        for store in self._stores:
            store.after_fork()


runtime = Runtime()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=runtime.after_fork)


def stats() -> Stats:
    """A snapshot of what the cache has done in this process."""
    return runtime.tally.snapshot()
