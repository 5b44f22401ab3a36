"""What one part of a recording leaves for `escapes` to do. So none needs to import it."""

import enum
from typing import Any, NamedTuple


class Extra(enum.Enum):
    """What more is read of every object that has escaped, once the call has a way to get at it."""

    CLASS = enum.auto()
    ATTRIBUTES = enum.auto()
    ANNOTATIONS = enum.auto()
    DOCSTRING = enum.auto()
    CODE = enum.auto()
    ARRAY_BASE = enum.auto()
    INSTANCE_TEST = enum.auto()
    """A class has its own `isinstance`, which can read all of what it is given."""


class Escape(NamedTuple):
    """We have lost sight of an old object."""

    old: Any


class Widen(NamedTuple):
    extra: Extra


class ReadFromAll(NamedTuple):
    """An attribute is read past the hook, from an object that we cannot tell."""

    name: str


class MayIterate(NamedTuple):
    """An attribute of this name is used in a way that shows its order, if it is a set."""

    name: str


class Tested(NamedTuple):
    """It is given to `isinstance`."""

    old: Any


class Searched(NamedTuple):
    """A set is used in a way that does not show its order."""

    old: Any


class MembersListed(NamedTuple):
    """The call would find our hooks among the members, or have them added under its loop."""

    cls: type | None
    """None if we cannot tell which."""


class DispatcherReached(NamedTuple):
    """As for `libraries.Kind.DISPATCHER`. It waits until its methods have escaped."""

    old: Any


class FrameReached(NamedTuple):
    """A line asks for a frame of the stack."""


class InnerCodeMayRun(NamedTuple):
    """A memo's entry may hold closures that this function made in an earlier call."""

    function: Any


Task = (
    Escape
    | Widen
    | ReadFromAll
    | MayIterate
    | Tested
    | Searched
    | MembersListed
    | DispatcherReached
    | FrameReached
    | InnerCodeMayRun
)
