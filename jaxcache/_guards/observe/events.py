"""What a watched thread can be seen to do. `frame` is always the one that does it."""

from types import FrameType
from typing import Any, NamedTuple

from jaxcache._guards.model.read import Read


class CodeStarted(NamedTuple):
    frame: FrameType


class LineStarted(NamedTuple):
    frame: FrameType
    line: int


class AttributeUsed(NamedTuple):
    """It is about to be read, assigned or deleted, on a hooked instance or module."""

    frame: FrameType
    owner: Any
    name: str


class NativeMemberUsed(NamedTuple):
    frame: FrameType
    cls: type
    name: str
    instance: Any
    """None if it is taken from the class."""
    is_write: bool


class OutsideRead(NamedTuple):
    frame: FrameType
    kind: type[Read]
    key: Any


class FileOpened(NamedTuple):
    """For writing, or by its descriptor."""

    frame: FrameType
    file: Any


class LevelAsked(NamedTuple):
    frame: FrameType
    logger: str
    level: int | None


class Unpickled(NamedTuple):
    frame: FrameType
    module: str
    qualname: str


class ImportStarted(NamedTuple):
    frame: FrameType
    module: str


class ImportEnded(NamedTuple):
    frame: FrameType
    module: str
    error: BaseException | None


class MemoEntered(NamedTuple):
    frame: FrameType
    memo: Any
    """A function of `functools.cache`, or the instance that has a `cached_property`."""
    name: str | None
    """That of the property."""
    key: tuple[Any, ...]


class MemoLeft(NamedTuple):
    frame: FrameType
    result: Any
    """Absent if it raised."""
    is_new: bool


Event = (
    CodeStarted
    | LineStarted
    | AttributeUsed
    | NativeMemberUsed
    | OutsideRead
    | FileOpened
    | LevelAsked
    | Unpickled
    | ImportStarted
    | ImportEnded
    | MemoEntered
    | MemoLeft
)
