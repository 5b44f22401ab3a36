"""A persistent compilation cache for JAX. These names are the whole public surface."""

import importlib
from typing import TYPE_CHECKING

from jaxcache._events import Event, Stats, stats
from jaxcache._faults import CacheError, CacheWarning

if TYPE_CHECKING:
    from jaxcache._cached_jit import cached_jit
    from jaxcache._initialize import initialize_cache
    from jaxcache._jaxpr_pickling import enable_jaxpr_pickling
    from jaxcache._native.export import export_native
    from jaxcache._precompile.precompile import precompile
    from jaxcache._precompile.ray_executor import RayExecutor
    from jaxcache._precompile.reports import Precompiled, Signature
    from jaxcache._saved.loading import SavedFunction, load
    from jaxcache._saved.saving import save
    from jaxcache._saved.stand_in import StandIn

__version__ = "0.1.0"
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

# These import JAX, which takes half a second that tools without a backend must not pay.
_LAZY = {
    "cached_jit": "_cached_jit",
    "initialize_cache": "_initialize",
    "precompile": "_precompile.precompile",
    "Precompiled": "_precompile.reports",
    "RayExecutor": "_precompile.ray_executor",
    "Signature": "_precompile.reports",
    "save": "_saved.saving",
    "enable_jaxpr_pickling": "_jaxpr_pickling",
    "export_native": "_native.export",
    "load": "_saved.loading",
    "SavedFunction": "_saved.loading",
    "StandIn": "_saved.stand_in",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'jaxcache' has no attribute {name!r}")
        value = getattr(importlib.import_module(f"jaxcache.{_LAZY[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
