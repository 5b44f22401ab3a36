"""The state of JAX that any trace may read: its options and its context managers."""

import functools
import operator
import re

import jax
from jax._src import config

# Options that steer logs, caches, and the set-up of backends, which are described once started.
_IRRELEVANT = re.compile(
    r"jax_(compilation_cache|persistent_cache|raise_persistent|log_|logging|explain_cache|debug_log"
    r"|traceback_filtering|pprint|platform|mtls|cross_host|num_cpu|pjrt_client|\w+_visible_devices)"
)
_NEED_A_TRACE = (
    "jax_check_tracer_leaks",
    "jax_compilation_cache_expect_pgle",
    "jax_compilation_cache_include_metadata_in_key",
    "jax_debug_key_reuse",
    "jax_disable_jit",
    "jax_dump_ir_to",
    "jax_enable_pgle",
    "jax_no_tracing",
)
_NUMERICS = (
    *("jax_enable_x64", "jax_default_matmul_precision"),
    *("jax_default_prng_impl", "jax_threefry_partitionable"),
)
_value = operator.attrgetter("value")


@functools.cache
def _main_holders() -> dict[str, object]:
    """Those that every process has. Other modules define more when they are imported."""
    own = set(map(id, vars(config).values()))
    holders = jax.config._value_holders.items()
    return {name: each for name, each in holders if id(each) in own and not _IRRELEVANT.match(name)}


def main_options() -> dict[str, object]:
    holders = _main_holders()
    return dict(zip(holders, map(_value, holders.values()), strict=True))


def numerics() -> tuple[object, ...]:
    """The options that change the numbers which JAX computes."""
    return tuple(jax.config._value_holders[name].value for name in _NUMERICS)


def further_options() -> dict[str, object]:
    """The others that are defined so far, and the context managers that are switches."""
    holders, main = jax.config._value_holders, _main_holders()
    options = {name: each.value for name, each in holders.items() if name not in main}
    return options | {name: value for name, value in _contexts() if type(value) is bool}


def is_relevant(option: str) -> bool:
    return not _IRRELEVANT.match(option)


def all_options() -> list[object]:
    return list(map(_value, jax.config._value_holders.values()))


def option_that_needs_a_trace() -> str | None:
    holders = jax.config._value_holders
    return next((name for name in _NEED_A_TRACE if name in holders and holders[name].value), None)


def contexts() -> tuple[tuple[str, object], ...]:
    """The other context managers in force, such as the mesh."""
    return tuple(item for item in _contexts() if type(item[1]) is not bool)


def _contexts() -> list[tuple[str, object]]:
    options = jax.config._value_holders
    return [
        (name, value)
        for name, value in zip(config.trace_context_names(), config.trace_context(), strict=True)
        if value is not None and name not in options and name != "axis_env_state"
    ]
