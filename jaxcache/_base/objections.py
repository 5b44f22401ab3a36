"""Why a trace is not skipped: the cause as a code, where it arose, and the cure."""

import enum
from typing import NamedTuple

from jaxcache._base import places


class Cause(enum.Enum):
    OTHER = enum.auto()
    """It may be gone at the next run, with no change to the program."""
    UNSUPPORTED = enum.auto()
    CHANGED = enum.auto()
    """Something that the trace read has another value now."""
    SET_ORDER = enum.auto()
    IMPURE = enum.auto()
    """It uses the clock, a global random generator, a thread, the network or the stack."""
    NATIVE_CALL = enum.auto()
    NATIVE_STATE = enum.auto()
    UNREACHED_CODE = enum.auto()
    SIDE_EFFECT = enum.auto()
    SHARED_OUTPUT = enum.auto()
    UNREPLAYABLE = enum.auto()
    UNWATCHED_TRACE = enum.auto()
    STALE_MEMO = enum.auto()
    UNCOPYABLE = enum.auto()
    LIMIT = enum.auto()
    TOO_SLOW = enum.auto()
    LATE_SET_UP = enum.auto()
    TRANSFORMED = enum.auto()
    SPANS_HOSTS = enum.auto()


CHANGES = (Cause.CHANGED, Cause.SET_ORDER)
_CURES = {
    Cause.SET_ORDER: "Sort the set before you iterate over it, or fix PYTHONHASHSEED.",
    Cause.IMPURE: "Do that outside the function, and pass the result in.",
    Cause.NATIVE_CALL: "Call it outside the function, and pass the result in.",
    Cause.NATIVE_STATE: "Hand on just the fields that you need, not their holder.",
    Cause.UNREACHED_CODE: "Import that code as a module.",
    Cause.SIDE_EFFECT: "Move that side effect out of the function.",
    Cause.SHARED_OUTPUT: "Print or log in the outer function, or not at all.",
    Cause.UNWATCHED_TRACE: (
        "A later run watches that trace too, unless it is made for a function that declines."
    ),
    Cause.STALE_MEMO: "Pass that value as an argument.",
    Cause.UNCOPYABLE: "Make that object outside the function.",
    Cause.LIMIT: "Pass the data as an argument.",
    Cause.LATE_SET_UP: "Call initialize_cache before the first jit runs.",
    Cause.TRANSFORMED: "Put the jit outermost, as in jit(grad(f)).",
    Cause.SPANS_HOSTS: "Give it out_shardings, or call it under jax.set_mesh.",
}
_CURED_BY_TRUST = (
    *(Cause.IMPURE, Cause.NATIVE_CALL, Cause.NATIVE_STATE),
    *(Cause.UNREACHED_CODE, Cause.SIDE_EFFECT),
)


def cure_for(cause: Cause) -> str:
    return _CURES.get(cause, "")


class Place(NamedTuple):
    line: str = ""
    """As "model.py:12"."""
    users_line: str = ""
    """The nearest line on the stack that is in no installed package."""
    package: str = ""
    """The installed package that `line` is in, if any."""


class Objection(NamedTuple):
    text: str
    cause: Cause = Cause.OTHER
    place: Place = Place()

    @property
    def is_cured_by_trust(self) -> bool:
        return bool(self.place.package) and self.cause in _CURED_BY_TRUST

    @property
    def cure(self) -> str:
        if self.is_cured_by_trust:
            return f"If that cannot affect a result, set JAXCACHE_TRUST={self.place.package}."
        return cure_for(self.cause)

    @property
    def in_full(self) -> str:
        line, users_line = map(places.short, self.place[:2])
        route = f", reached from {users_line}" if users_line not in ("", line) else ""
        where = f" (at {line}{route})" if line else ""
        return f"{self.text}{where}. {self.cure}".rstrip()
