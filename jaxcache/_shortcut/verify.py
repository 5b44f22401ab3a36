"""`JAXCACHE_VERIFY`: compares a shortcut that holds with what tracing gives."""

import operator
from typing import Any

import numpy as np

from jaxcache._adapter import values as jax_values
from jaxcache._adapter.programs import CallingConvention, Lowered
from jaxcache._base.errors import CacheError, Declined
from jaxcache._base.signals import unless_signalled
from jaxcache._guards.digest import arrays, whole
from jaxcache._guards.model.read_set import ReadSet
from jaxcache._shortcut import payload
from jaxcache._shortcut.follower import hardware
from jaxcache._shortcut.records import Shortcut
from jaxcache._store.store import Store


def compare(store: Store, shortcut: Shortcut, lowered: Lowered, key: str) -> None:
    try:
        stored, _ = payload.loads(shortcut.payload, shortcut.found)
    except unless_signalled(Exception):
        return  # It would not have been followed.
    if hardware(stored) != shortcut.header["hardware"]:
        return
    shapes = ([np.shape(each) for each in side.constants] for side in (stored, lowered))
    if store.settings.hoist_constants and operator.ne(*shapes):
        return store.remove(shortcut.name)  # More constants have been found to vary since.
    is_same_program = key == shortcut.header["key"]
    if (
        what := _difference(stored, lowered, shortcut.found)
        if is_same_program
        else "another program"
    ):
        store.remove(shortcut.name)
        raise CacheError(
            f"The shortcut for {shortcut.header['function']!r} passed all its guards, but tracing "
            f"gives {what}. The function reads something that jaxcache cannot see: name "
            "it in depends_on, or pass skip_tracing=False."
        )


def _difference(stored: CallingConvention, lowered: Lowered, found: ReadSet) -> str:
    if _digests(lowered.constants) != _digests(stored.constants):
        return "another program"
    if _digest(lowered.out_tree, found) != _digest(stored.out_tree, found):
        return "other static data in its result"
    if _digest(tuple(lowered.host_callbacks()), found) != _digest(
        tuple(stored.host_callbacks), found
    ):
        return "another callback"
    return ""


def _digests(constants: list[Any]) -> list[bytes]:
    return [arrays.content_digest(jax_values.to_host(constant)) for constant in constants]


def _digest(value: object, found: ReadSet) -> bytes | None:
    try:
        return whole.digest(value, found.context.describer, known=found.numbers)
    except Declined:
        return None
