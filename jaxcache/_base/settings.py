"""The settings, and which of argument, variable and default wins."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxcache._base.redaction import url_without_credentials
from jaxcache._base.spelling import (
    clean,
    is_url,
    parse_duration,
    parse_names,
    parse_path,
    parse_paths,
    parse_size,
    parse_switch,
    parse_timeout,
    parse_url,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    directory: Path
    max_size: float = 10 * 2**30
    disable: bool = False
    readonly: bool = False
    strict: bool = False
    skip_tracing: bool | None = None
    """True for every jit, False for none, and None for `cached_jit` alone."""
    trust: tuple[str, ...] = ()
    hoist_constants: bool = False
    verify: bool = False
    min_compile_time: float = 0.0
    lock_timeout: float = 600.0
    explain: bool = False
    layers: tuple[Path, ...] = ()
    remote: str = dataclasses.field(default="", repr=False)
    remote_readonly: bool = False
    remote_timeout: float = 2.0
    secret: str = dataclasses.field(default="", repr=False)
    sources: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)
    """For each setting that is not at its default, the argument or variable that set it."""


class Option(NamedTuple):
    variable: str
    parse: Callable[[object], Any]
    argument: str = ""
    jax_option: str = ""
    restraint: bool | None = None
    """The value with which the variable beats an argument, so that operators have the last word."""


OPTIONS = {
    "directory": Option("JAXCACHE_DIR", parse_path, "path", "jax_compilation_cache_dir"),
    "max_size": Option(
        "JAXCACHE_MAX_SIZE", parse_size, "max_cache_size_bytes", "jax_compilation_cache_max_size"
    ),
    "disable": Option("JAXCACHE_DISABLE", parse_switch),
    "readonly": Option("JAXCACHE_READONLY", parse_switch, "readonly", restraint=True),
    "strict": Option("JAXCACHE_STRICT", parse_switch, "strict"),
    "skip_tracing": Option("JAXCACHE_SKIP_TRACING", parse_switch, "skip_tracing", restraint=False),
    "trust": Option("JAXCACHE_TRUST", parse_names, "trust"),
    "hoist_constants": Option(
        "JAXCACHE_HOIST_CONSTANTS", parse_switch, "hoist_constants", restraint=False
    ),
    "verify": Option("JAXCACHE_VERIFY", parse_switch),
    "min_compile_time": Option("JAXCACHE_MIN_COMPILE_TIME", parse_duration, "min_compile_time"),
    "lock_timeout": Option("JAXCACHE_LOCK_TIMEOUT", parse_duration, "lock_timeout"),
    "explain": Option("JAXCACHE_EXPLAIN", parse_switch),
    "layers": Option("JAXCACHE_LAYERS", parse_paths, "layers"),
    "remote": Option("JAXCACHE_REMOTE", parse_url, "remote"),
    "remote_readonly": Option("JAXCACHE_REMOTE_READONLY", parse_switch),
    "remote_timeout": Option("JAXCACHE_REMOTE_TIMEOUT", parse_timeout),
    "secret": Option("JAXCACHE_SECRET", str),
}


def resolve(
    arguments: Mapping[str, object] | None = None, jax_config: Mapping[str, object] | None = None
) -> Settings:
    """Combine `initialize_cache`'s arguments, the environment and JAX's own cache options."""
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    url: tuple[str, str] | None = None
    for field, option in OPTIONS.items():
        for source, raw in _candidates(option, arguments or {}, jax_config or {}):
            if field in values and option.restraint is None:
                break
            if field == "directory" and is_url(raw):
                url = url or (str(raw), source)
                continue
            value = _parse(option, source, raw)
            if field not in values or value == option.restraint:
                values[field], sources[field] = value, source
    if url and (
        "remote" not in values or (url[1], sources["remote"]) == ("path", "JAXCACHE_REMOTE")
    ):
        values["remote"], sources["remote"] = url
    if "directory" not in values:
        import platformdirs

        values["directory"] = platformdirs.user_cache_path("jaxcache", appauthor=False)
    return Settings(**values, sources=sources)


def is_disabled() -> bool:
    """Without an error for a bad value, which `resolve` gives in its time."""
    with contextlib.suppress(ValueError):
        return parse_switch(os.environ.get("JAXCACHE_DISABLE", ""))
    return False


def _candidates(
    option: Option, arguments: Mapping[str, object], jax_config: Mapping[str, object]
) -> Iterator[tuple[str, object]]:
    """Each value given for the option with its source, the strongest first."""
    if arguments.get(option.argument) is not None:
        yield option.argument, arguments[option.argument]
    if text := clean(os.environ.get(option.variable, "")):
        yield option.variable, text
    if option.jax_option:
        variable = option.jax_option.upper()
        text = os.environ.get(variable, "")
        configured = jax_config.get(option.jax_option)
        # JAX copies its variable into its config, so only a different value was set in code.
        if configured not in (None, "", -1) and str(configured) != text:
            yield option.jax_option, configured
        if clean(text):
            yield variable, clean(text)


def _parse(option: Option, source: str, raw: object) -> Any:
    try:
        return option.parse(raw)
    except ValueError as accepted:
        shown = url_without_credentials(repr(raw)) if ":/" in repr(raw) else repr(raw)
        raise ValueError(f"{source}={shown} is not valid. Use {accepted}.") from None
