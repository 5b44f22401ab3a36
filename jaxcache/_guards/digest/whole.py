"""The digest of all that a value holds, whether or not it is read."""

import hashlib
import marshal
from collections.abc import Container
from types import FunctionType
from typing import Any

from jaxcache._base.errors import Unguardable
from jaxcache._base.objections import Cause
from jaxcache._guards import objects
from jaxcache._guards.digest import definitions, tokens
from jaxcache._guards.digest.describer import Describer, is_opaque
from jaxcache._guards.policy import natives, tiers

_MAX_OBJECTS = 200_000


def digest(
    value: object,
    describer: Describer,
    held: list[Any] | None = None,
    with_memos: bool = True,
    known: Container[int] = (),
) -> bytes:
    """A class that has a name counts by that. The objects that it meets are added to `held`.

    An object whose address is `known` counts by that.
    """
    output, numbers, pending = hashlib.sha256(), dict[int, int](), list[object]([(value,)])
    held = [] if held is None else held
    while pending:
        children: list[Any] = []
        output.update(marshal.dumps(describer.inline(pending.pop(), children), 2))
        for child in children:
            if id(child) in known:
                output.update(b"=%d" % id(child))
                continue
            if id(child) in numbers:
                output.update(b"@%d" % numbers[id(child)])
                continue
            numbers[id(child)] = len(numbers)
            held.append(child)
            if len(numbers) > _MAX_OBJECTS:
                raise Unguardable(f"is past the limit of {_MAX_OBJECTS:,} objects", Cause.LIMIT)
            output.update(tokens.token(child).encode(errors="replace"))
            if not objects.is_class(child) or _is_local_class(child):
                pending.append((describer.contents(child), remainder(child)))
            if with_memos and _is_instance(child):
                found, names = objects.own_dict(child), definitions.cached_properties(type(child))
                pending += [(name, found[name]) for name in names if name in found]
    return output.digest()[:16]


def remainder(value: Any) -> object:
    """What `Describer.contents` leaves out, since a recording reads it only when it is used."""
    cls = type(value)
    if cls is FunctionType:
        return tiers.is_watched_function(value) and (value.__code__, definitions.closure(value))
    if is_opaque(cls) and not (objects.is_class(value) or natives.name_of(value)):
        raise Unguardable(f"is a {cls.__name__}, whose state is in native code", Cause.NATIVE_STATE)
    return _is_instance(value) and definitions.attributes(value)


def _is_local_class(cls: type) -> bool:
    return "<locals>" in objects.class_name(cls)[1] and tiers.is_watched_class(cls)


def _is_instance(value: object) -> bool:
    is_definition = objects.is_module(value) or objects.is_class(value)
    return not is_definition and tiers.is_hookable(type(value))
