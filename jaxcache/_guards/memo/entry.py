"""Rule 4: an entry of a memo, and the reads that it owns. JAX's traces are entries too."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from jaxcache._guards.memo.table import Slot, Table


class Circumstances(NamedTuple):
    """All besides its reads that decides what goes into an entry, in terms for any process."""

    variant: bytes
    numpy_settings: str
    jax_options: str
    overrides: bytes


class Revocation:
    """How to take back the shortcut of the call that made an entry, once it has one."""

    def __init__(self) -> None:
        self.revoke: Callable[[str], None] = lambda reason: None


class Origin(NamedTuple):
    table: Table
    starts: frozenset[int]
    """The addresses of the old objects in the entry's function and key."""
    circumstances: Circumstances
    overridden: dict[Slot, bytes | None]
    inner: "tuple[KeptTrace, ...]"
    """Those that were looked up to make it."""
    revocation: Revocation

    @property
    def reads(self) -> list[tuple[int, Slot]]:
        return self.table.reachable(self.starts)


@dataclasses.dataclass(eq=False)
class Entry:
    origin: Origin | None = None
    """None if nobody watched it being made, or if the call that made it was declined."""

    def own(self, origin: Origin | None) -> None:
        self.origin = origin


@dataclasses.dataclass(eq=False, kw_only=True)
class KeptTrace(Entry):
    """A trace in one of JAX's caches."""

    name: str
    """Of the watched functions and classes in its key."""
    signature: bytes
    """Of its arguments' types, and of JAX's options."""
    loose: bytes
    """Of its static data. The same for keys that JAX takes for equal, and perhaps for others."""
    anchors: tuple[tuple[int, ...], ...]
    """For each object in its key that equals only itself: its address, and its holders'."""
    holds_code: Callable[[], bool]
    """Whether it has a rule of watched code, which may run later and leave its result with JAX."""

    def expose(self) -> None:
        """Unwatched code has used it, and so may have run its rules, or its inner traces'."""
        if (origin := self.origin) and self.holds_code():
            self.own(None)
            for each in origin.inner:
                each.expose()
