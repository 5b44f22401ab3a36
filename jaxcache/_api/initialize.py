"""`initialize_cache`: one line that caches every compile in the process.

It imports the adapter late, since under `jaxcache run` importing JAX leads back here.
"""

import os
from collections.abc import Sequence

from jaxcache._base.settings import Settings, resolve
from jaxcache._runtime.runtime import runtime


def initialize_cache(
    path: str | os.PathLike[str] | None = None,
    max_cache_size_bytes: int | float | str | None = None,
    *,
    readonly: bool | None = None,
    strict: bool | None = None,
    min_compile_time: float | str | None = None,
    lock_timeout: float | str | None = None,
    layers: Sequence[str | os.PathLike[str]] | None = None,
    remote: str | os.PathLike[str] | None = None,
    skip_tracing: bool | None = None,
    trust: Sequence[str] | None = None,
    hoist_constants: bool | None = None,
) -> None:
    """From now on, cache every XLA compile in this process.

    It starts no backend, and may be called again: the last call's settings hold. An argument
    left at None is taken from its `JAXCACHE_*` variable, or else has its default.

    Args:
        path: The cache directory. By default, the user's cache folder.
        max_cache_size_bytes: Bytes, or a size such as "32GiB". 0 stores nothing, and -1 lifts
            the bound. By default, 10 GiB.
        readonly: Load, but never write.
        strict: Raise `CacheError` on a cache fault, instead of warning.
        min_compile_time: Do not store programs that compile in fewer seconds. By default, 0.
        lock_timeout: The longest wait, in seconds, for another process that is compiling the
            same program. By default, 600.
        layers: Read-only cache directories, searched after the main one.
        remote: An fsspec URL, such as "s3://bucket/prefix", that machines share.
        skip_tracing: If True, every jit skips its trace when it can, as `cached_jit` does. If
            False, not even `cached_jit` does.
        trust: Dotted names of packages, modules or functions that need no watching when a trace
            is skipped. You promise that they read only their arguments, and change nothing.
        hoist_constants: When a program differs from a stored one only in its constants, such as
            a learning rate, compile it once for all values. The last bits of a result may then
            differ from `jax.jit`'s.

    Raises:
        ValueError: An argument or a variable has a value that is not valid.
    """
    from jaxcache._adapter import builtin_cache, features

    arguments = {
        "path": path,
        "max_cache_size_bytes": max_cache_size_bytes,
        "readonly": readonly,
        "strict": strict,
        "min_compile_time": min_compile_time,
        "lock_timeout": lock_timeout,
        "layers": layers,
        "remote": remote,
        "skip_tracing": skip_tracing,
        "trust": trust,
        "hoist_constants": hoist_constants,
    }
    settings = resolve(arguments, builtin_cache.options())
    if features.COMPILE_CACHE.problem:
        fall_back(settings)
    else:
        runtime.configure(settings)
        runtime.covers_everything = True
        if runtime.store() and settings.skip_tracing:
            features.SKIPPING.check(settings.strict, is_asked_for=True)
            runtime.hook_jax()


def initialize_unless_done() -> None:
    """For `jaxcache run` and the pytest plugin, which must not undo the program's own settings."""
    if not runtime.covers_everything:
        initialize_cache()


def fall_back(settings: Settings) -> None:
    """Leave the program to JAX's own cache, since this JAX lacks something that we need."""
    from jaxcache._adapter import builtin_cache, features

    if not settings.disable:
        features.COMPILE_CACHE.check(settings.strict, is_asked_for=True)
        builtin_cache.turn_on(settings)
