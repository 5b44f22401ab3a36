"""A kind of read, and a guard: one read of that kind from one object."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from jaxcache._base.objections import Cause
from jaxcache._guards.digest.describer import Describer

NO_SUBJECT = -1
"""In place of an object's number, for a read from the roots or from outside the program."""


class Root(NamedTuple):
    """An object that the call starts from."""

    label: str
    name: str
    """What the code calls it."""
    value: object
    is_whole: bool = False
    """Whether all that it holds counts, read or not."""
    is_ambient: bool = False
    """Whether any code can reach it through JAX, with no need to be handed it."""
    again: Callable[[], object] | None = None
    """Makes the value anew, if the call will do so too, and so work with a copy of it."""


class Context(NamedTuple):
    """All that a read may need besides its subject and its key."""

    roots: Sequence[Root]
    describer: Describer
    is_recording: bool
    objects: Sequence[Any]
    """Those that earlier guards have found."""
    reached: Mapping[int, int]
    """By address, their places in `objects`."""
    memoized: dict[int, Any]
    """By address: the objects in the memo entries that the call may use."""
    stored_values: dict[Any, Any]
    rows_now: dict[Any, Any]
    """These two spare the guards on memos from doing the same work twice."""


KINDS: dict[str, "type[Read]"] = {}
"""By the name under which each is stored."""


class Read:
    """Each subclass is a kind of read. None has instances, since a call makes many thousands."""

    template: ClassVar[str] = ""
    """Its name in a reason, from `key` and the subject's `path`. By default, the subject's name."""
    step: ClassVar[str] = ""
    """How code would spell the object that it finds, from the same two."""
    is_state: ClassVar[bool] = True
    """Whether the call must leave its value as it was."""
    is_condition: ClassVar[bool] = False
    """Whether it has no value, and only raises in a check if the shortcut must not be used."""
    imports: ClassVar[bool] = False
    """Whether it imports the module that its key names."""
    cause: ClassVar[Cause] = Cause.CHANGED

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__] = cls

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        """Its value now. It runs none of the user's code, except to import a module."""
        raise NotImplementedError


class Guard(NamedTuple):
    """The objects that it finds are numbered, and later guards start from them."""

    kind: type[Read]
    subject: int
    key: Any
    shape: tuple[int | str, ...]
    """For each object found: its number if met before, since `is` can tell; else its token."""
