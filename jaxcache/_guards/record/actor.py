"""On whose behalf a frame runs, and where that is in the program."""

from collections.abc import Container
from types import FrameType

from jaxcache._base import places
from jaxcache._base.objections import Place
from jaxcache._guards.digest.framework import Framework
from jaxcache._guards.policy import libraries, tiers
from jaxcache._guards.policy.tiers import Tier


def tier_of(frame: FrameType) -> Tier:
    return tiers.of_code(frame.f_code, frame.f_globals)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def behind(frame: FrameType | None, handed_on: Container[int] = ()) -> FrameType | None:
    """The nearest caller that is not a mere helper. None if all is for a log record.

    A helper is the actor if the program has handed it on for JAX to call. `handed_on` holds the
    addresses of such code.
    """
    helper = None
    while frame is not None:
        if frame.f_code.co_name in ("_log", "log") and module_of(frame) == "logging":
            return None
        if not frame.f_code.co_filename.startswith(tiers.OWN_FOLDER):
            if (tier := tier_of(frame)) is not Tier.SUPPORT:
                is_handed_on = tier is Tier.CORE and helper and id(helper.f_code) in handed_on
                return helper if is_handed_on else frame
            helper = frame
        frame = frame.f_back
    return None


def can_reach_a_result(actor: FrameType | None, framework: Framework) -> bool:
    """Whether what is read for this actor counts."""
    if actor is None or (tier := tier_of(actor)) is Tier.VOUCHED:
        return False
    if tier is Tier.CORE:
        return framework.acts_for_the_caller(module_of(actor))
    return libraries.kind_of_code(actor.f_code, actor.f_globals) is not libraries.Kind.LABELS


def chooser_of(frame: FrameType) -> str:
    """Its package, if that is of `libraries.Kind.CHOOSES`. Generated code is its caller's."""
    while frame.f_code.co_filename.startswith("<") and frame.f_back:
        frame = frame.f_back
    package = module_of(frame).partition(".")[0]
    return package if libraries.kind(package, "") is libraries.Kind.CHOOSES else ""


def is_hashing_for_jax(frame: FrameType | None) -> bool:
    """JAX hashes static arguments to look them up. The hash reaches no result."""
    is_hashing = False
    while frame is not None and frame.f_code.co_name == "__hash__":
        frame, is_hashing = frame.f_back, True
    return is_hashing and frame is not None and tiers.of_file(frame.f_code.co_filename) is Tier.CORE


def place_of(frame: FrameType | None) -> Place:
    """The nearest watched line, and the nearest that is the user's own."""
    while frame is not None and not _is_watched_line(frame):
        frame = frame.f_back
    if (nearest := frame) is None:
        return Place()
    while frame is not None and (
        places.is_installed(frame.f_code.co_filename) or not _is_watched_line(frame)
    ):
        frame = frame.f_back
    package = "" if frame is nearest else module_of(nearest).partition(".")[0]
    return Place(_line(nearest), _line(frame) if frame else "", package)


def _line(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _is_watched_line(frame: FrameType) -> bool:
    """Code with no file is a library's own making, unless it was typed at a prompt."""
    path = frame.f_code.co_filename
    if path[:1] == "<" and (path == "<string>" or module_of(frame) != "__main__"):
        return False
    return tiers.of_file(path) is Tier.WATCHED
