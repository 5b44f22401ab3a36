"""A persistent compilation cache for JAX. These names are the whole public surface."""

import importlib
from typing import TYPE_CHECKING

from jaxcache._base.moved import keep_old_names as _keep_old_names
from jaxcache._base.version import __version__ as __version__

if TYPE_CHECKING:
    from jaxcache._api.cached_jit import cached_jit
    from jaxcache._api.initialize import initialize_cache
    from jaxcache._api.signature import Signature
    from jaxcache._base.errors import CacheError, CacheWarning
    from jaxcache._base.events import Event, Stats
    from jaxcache._export.jaxpr.pickling import enable_jaxpr_pickling
    from jaxcache._export.native.export import export_native
    from jaxcache._export.saved.function import SavedFunction, load
    from jaxcache._export.saved.save import save
    from jaxcache._export.saved.stand_in import StandIn
    from jaxcache._precompile.precompile import precompile
    from jaxcache._precompile.ray_executor import RayExecutor
    from jaxcache._precompile.reports import Precompiled
    from jaxcache._runtime.runtime import stats

__all__ = [
    "CacheError",
    "CacheWarning",
    "Event",
    "Precompiled",
    "RayExecutor",
    "SavedFunction",
    "Signature",
    "StandIn",
    "Stats",
    "cached_jit",
    "enable_jaxpr_pickling",
    "export_native",
    "initialize_cache",
    "load",
    "precompile",
    "save",
    "stats",
]

# Most import JAX, which takes half a second that the command line must not pay.
_LAZY = {
    "CacheError": "_base.errors",
    "CacheWarning": "_base.errors",
    "Event": "_base.events",
    "Stats": "_base.events",
    "stats": "_runtime.runtime",
    "cached_jit": "_api.cached_jit",
    "initialize_cache": "_api.initialize",
    "precompile": "_precompile.precompile",
    "Precompiled": "_precompile.reports",
    "RayExecutor": "_precompile.ray_executor",
    "Signature": "_api.signature",
    "save": "_export.saved.save",
    "enable_jaxpr_pickling": "_export.jaxpr.pickling",
    "export_native": "_export.native.export",
    "load": "_export.saved.function",
    "SavedFunction": "_export.saved.function",
    "StandIn": "_export.saved.stand_in",
}

_keep_old_names()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'jaxcache' has no attribute {name!r}")
        value = getattr(importlib.import_module(f"jaxcache.{_LAZY[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
