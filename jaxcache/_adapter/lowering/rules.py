"""The lowering rules in force. One counts by its token only if all that is in it is JAX's own."""

import functools
from typing import Any

import jax
import numpy as np
from jax._src import core
from jax._src.interpreters import mlir

from jaxcache._adapter.lowering import own_code
from jaxcache._adapter.lowering.tokens import Tokens, Unhandled, digest
from jaxcache._base.snapshot import DictSnapshot


class Rules:
    """For one platform, until any of them changes."""

    def __init__(self, platform: str) -> None:
        self._tables = [mlir._platform_specific_lowerings[platform], mlir._lowerings]
        self._snapshot = DictSnapshot(self._tables)
        self._functions = own_code.functions()
        self._known: dict[Any, bytes | None] = {}

    def is_current(self) -> bool:
        """A library that is imported later adds rules, for primitives that we have not met."""
        is_replaced = any(primitive in self._known for primitive, *_ in self._snapshot.changes())
        return not is_replaced and own_code.functions() is self._functions

    def token(self, primitive: Any) -> bytes | None:
        """None unless the rule is JAX's own."""
        if primitive in _ours:
            return _ours[primitive]
        if primitive not in self._known:
            entry = next((table[primitive] for table in self._tables if primitive in table), None)
            rule = _token_of(entry)
            self._known[primitive] = rule and digest(
                (primitive.name, rule, is_cacheable(primitive))
            )
        return self._known[primitive]

    @functools.cached_property
    def digest(self) -> bytes:
        """Of all JAX's own, since a rule may be written in terms of any other primitive."""
        rules = [self.token(primitive) for primitive in own_primitives()]
        versions = jax.__version__, np.__version__
        return digest((versions, own_code.files(), self._functions.digest(), rules))


_current: dict[str, Rules] = {}
_tokens = Tokens()
_ours: dict[Any, bytes] = {}


def count_as_own(primitive: Any, version: int) -> None:
    """For a primitive of jaxcache's. The version must change whenever its rule does."""
    _ours[primitive] = digest((primitive.name, version))


def _token_of(entry: Any) -> Any:
    try:
        return _tokens.of(entry)
    except Unhandled:
        return None


def take_stock() -> None:
    """Read JAX's files as soon after its import as can be, and do what needs no platform."""
    own_code.files(), own_code.functions()
    for entry in list(mlir._lowerings.values()):
        _token_of(entry)


def for_platform(platform: str) -> Rules:
    rules = _current.get(platform)
    if rules is None or not rules.is_current():
        rules = _current[platform] = Rules(platform)
    return rules


def is_cacheable(primitive: Any) -> bool:
    """Whether JAX shows its rule just the equation, and may use the result for any equal one."""
    return primitive not in mlir._uncacheable_primitives


@functools.cache
def own_primitives() -> list[Any]:
    return own_code.values_of(core.Primitive)
