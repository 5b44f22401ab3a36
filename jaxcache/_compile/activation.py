"""Which compiles in this process go through the cache, and into which store."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

from jaxcache import _settings
from jaxcache._adapter import compat, hooks
from jaxcache._compile import reporting
from jaxcache._compile.compilation import Compilation, Delegate
from jaxcache._events import Event
from jaxcache._store.store import Store


class _Local(threading.local):
    publish: Callable[[Event], None] | None = None
    delegate: Delegate | None = None


_local = _Local()
_store: Store | None = None
_covers_everything = False
_adopted_names: set[str] = set()


def cover_everything(settings: _settings.Settings) -> None:
    global _store, _covers_everything
    _store, _covers_everything = Store(settings), True
    if not settings.disable:
        hooks.install(_handler_for)


def is_covering_everything() -> bool:
    return _covers_everything


def current_store() -> Store | None:
    """The store, set up from the environment if need be, or None while caching is off."""
    global _store
    if not compat.is_caching_allowed():
        return None
    if _store is None:
        _store = Store(_settings.resolve(jax_config=compat.cache_options()))
    if _store.settings.disable:
        return None
    hooks.install(_handler_for)
    return _store


@contextlib.contextmanager
def covering(publish: Callable[[Event], None], delegate: Delegate | None = None) -> Iterator[None]:
    """Cache what this thread compiles inside the block, and hand its events to `publish`."""
    outer = _local.publish, _local.delegate
    _local.publish, _local.delegate = publish, delegate
    try:
        yield
    finally:
        _local.publish, _local.delegate = outer


def adopt(function: str) -> None:
    """Cache programs of this name from now on.

    A backward pass, or `.lower().compile()`, compiles after the call that set it up has
    returned, when the name is all that ties it to the function.
    """
    _adopted_names.add(hooks.letters(function))


def _handler_for(request: hooks.Request) -> Compilation | None:
    is_adopted = hooks.letters(request.function) in _adopted_names
    if (_covers_everything or _local.publish or is_adopted) and (store := current_store()):
        publish = _local.publish or functools.partial(reporting.publish, store)
        return Compilation(store, request, publish, _local.delegate)
    return None
