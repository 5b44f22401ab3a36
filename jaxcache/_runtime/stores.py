"""The stores that this process has used, and the tally of what they did for it."""

import sys
from typing import TYPE_CHECKING

from jaxcache._base import collector
from jaxcache._base import settings as base_settings
from jaxcache._base.events import Event, Tally
from jaxcache._base.settings import Settings

if TYPE_CHECKING:
    from jaxcache._compile.loader import Loader
    from jaxcache._store.store import Store


class Stores:
    def __init__(self) -> None:
        self.covers_everything = False
        """Whether `initialize_cache` was called. Without it, only chosen functions are cached."""
        self.tally = Tally()
        self._stores: list[Store] = []
        """The last is in use. An earlier one may have writes to finish."""
        self._loaders: dict[Store, Loader] = {}
        self._may_guess = True
        self._inherited: list[object] = []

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
        return None if store.settings.disable else store

    def loader(self, store: "Store") -> "Loader":
        from jaxcache._compile.loader import Loader

        loaders = self._loaders
        return loaders.get(store) or loaders.setdefault(store, Loader(store, self._may_guess))

    def stop_guessing(self) -> None:
        """Drop the programs that were loaded ahead, and load no more of them."""
        self._may_guess = False
        for loader in list(self._loaders.values()):
            loader.stop_guessing()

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
        self._inherited.append(self._loaders)  # To free an executable may take one of XLA's locks.
        self._loaders = {}
        collector.restore()
        if locks := sys.modules.get("jaxcache._store.locks"):
            locks.forget_after_fork()
        if monitor := sys.modules.get("jaxcache._guards.observe.monitor"):
            monitor.after_fork()
        for store in self._stores:
            store.after_fork()
