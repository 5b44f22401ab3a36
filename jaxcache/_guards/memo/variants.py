"""What a memo's key cannot tell apart, though its entry may: `(1,)` from `(1.0,)`, `0.0` from
`-0.0`, a field that is not compared. Whoever asks first decides for the rest."""

import hashlib
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from jaxcache._guards import objects
from jaxcache._guards.digest import tokens
from jaxcache._guards.policy import tiers

_MAX_PARTS = 2_000
_NUMBERS = (bool, int, float, complex)


class Variant(NamedTuple):
    loose: bytes
    """The same for keys that are equal. It may be the same for others too."""
    exact: bytes


def of(key: tuple[Any, ...], parts_of: Callable[[Any], tuple[Any, ...] | None]) -> Variant:
    """It looks into tuples, dataclasses, and whatever `parts_of` takes apart."""
    loose, exact = hashlib.sha256(), hashlib.sha256()
    pending: list[tuple[Any, bool]] = [(key, True)]
    for value, is_compared in pending:
        cls = type(value)
        if issubclass(cls, np.number | np.bool_):
            exact.update(value.dtype.str.encode())
            value = value.item()
        number: Any = next((each for each in _NUMBERS if issubclass(type(value), each)), None)
        if number and type(value) is not number:  # An `IntEnum` finds the entry of its number.
            exact.update(tokens.token(value).encode())
            value = number.__getnewargs__(value)[0]
        if number:
            text, rough = tokens.sort_key(value), b"%d" % (hash(value) if value == value else 0)
        elif issubclass(cls, str):
            rough = str.encode(value, errors="replace")
            text = rough + objects.own_name(cls).encode()
        elif cls is bytes:
            text = rough = value
        elif cls is FunctionType:
            text = rough = value.__code__.co_qualname.encode()
        elif objects.is_class(value) and objects.hashes_by_identity(cls):
            text = rough = objects.own_name(value).encode()
        else:
            text = rough = b"."
            if len(pending) < _MAX_PARTS:
                parts = tuple.__iter__(value) if issubclass(cls, tuple) else parts_of(value)
                fields = _fields(value) if parts is None else [(each, True) for each in parts]
                exact.update(b"" if fields else _plain_attributes(value))
                pending += ((each, is_compared and counts) for each, counts in fields)
        exact.update(text + b",")
        loose.update((rough + b",") * is_compared)
    return Variant(loose.digest()[:8], exact.digest()[:8])


def _plain_attributes(value: object) -> bytes:
    """Those of an object with an `==` of its own, which may ignore them."""
    cls = type(value)
    if not tiers.is_watched_class(cls) or objects.class_member(cls, "__eq__")[0] in (object, type):
        return b""
    own = objects.attributes(value).values()
    return tokens.sort_key(tuple(each for each in own if type(each) in (*_NUMBERS, str)))


def _fields(value: object) -> list[tuple[Any, bool]]:
    """Those of a dataclass that compares by them, each with whether it is compared."""
    options = objects.class_member(type(value), "__dataclass_params__")[1]
    if not getattr(options, "eq", False):
        return []
    own = objects.attributes(value)
    fields = objects.class_member(type(value), "__dataclass_fields__")[1]
    equals = objects.class_member(type(value), "__eq__")[1]
    is_generated = type(equals) is FunctionType and equals.__code__.co_filename.startswith("<")
    return [(own.get(name), field.compare and is_generated) for name, field in fields.items()]
