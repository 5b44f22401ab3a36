"""JAX's options and context managers, which any lowering rule may read."""

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

import jax
from jax._src import config

from jaxcache._adapter import ambient
from jaxcache._adapter.lowering import own_code
from jaxcache._adapter.lowering.tokens import Tokens, digest

_NEED_THE_MODULE = (
    "jax_compilation_cache_expect_pgle",
    "jax_compilation_cache_include_metadata_in_key",
    "jax_dump_ir_to",
    "jax_enable_pgle",
)
_value = operator.attrgetter("value")


@functools.cache
def _holders() -> dict[str, Any]:
    """Those that JAX's own rules can get at. Any other is read by a rule that we run."""
    names = {id(holder): name for name, holder in jax.config._value_holders.items()}
    contexts = {*config.trace_context_names(), "device_context"}
    found: dict[str, Any] = {}
    for value in own_code.values_of(config.config_ext.Config, config.Flag):
        name = names.get(id(value)) or getattr(value, "name", "")
        if name in contexts or (id(value) in names and ambient.is_relevant(name)):
            found[name] = value
    return found


def option_that_needs_the_module() -> str | None:
    holders = jax.config._value_holders
    return next((name for name in _NEED_THE_MODULE if holders[name].value), None)


class Options:
    """Their values at one moment."""

    _last: "Options | None" = None

    def __init__(self, values: list[Any]) -> None:
        self._values = values

    @classmethod
    def now(cls) -> "Options":
        values, last = list(map(_value, _holders().values())), cls._last
        if last is None or not all(map(operator.is_, values, last._values)):
            last = cls._last = cls(values)
        return last

    @classmethod
    def forget(cls) -> None:
        """A mesh or a default device among them keeps its backend alive."""
        cls._last = None

    @functools.cached_property
    def digest(self) -> bytes:
        return digest(Tokens().of(tuple(zip(_holders(), self._values, strict=True))))

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """In this thread, for a lowering that was put off."""
        with contextlib.ExitStack() as stack:
            for holder, value in zip(_holders().values(), self._values, strict=True):
                if holder.value is not value and hasattr(holder, "swap_local"):
                    stack.callback(holder.set_local, holder.swap_local(value))
            yield
