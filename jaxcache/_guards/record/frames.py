"""Rule 3: code may look at its own frame, and at those of the watched code that called it.

Any other frame shows where the call came from, which no guard covers.
"""

import sys
from types import FrameType
from typing import Any

from jaxcache._base.objections import Cause
from jaxcache._guards.observe import traps
from jaxcache._guards.observe.bytecode import Use
from jaxcache._guards.observe.events import NativeMemberUsed
from jaxcache._guards.patches import Patches
from jaxcache._guards.policy import natives, tiers
from jaxcache._guards.policy.tiers import Tier
from jaxcache._guards.record import actor, flow
from jaxcache._guards.record.flow import Flow, Site
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.lines import Lines

_NAMES_OF_CODE = ("co_name", "co_qualname")


class Frames:
    def __init__(self, ledger: Ledger, flow: Flow, lines: Lines, applied: Patches) -> None:
        self._ledger, self._flow, self._lines, self._patches = ledger, flow, lines, applied
        self._are_reached = False

    def reached(self) -> None:
        """The call is about to get a frame."""
        self._are_reached = True
        for name in natives.FRAME_MEMBERS:
            traps.set_trap(self._patches, FrameType, name)

    def is_asked_for(self, getter: FrameType) -> bool:
        """Whether watched code calls it, and the traps are ready for its result."""
        caller = getter.f_back
        return self._are_reached and caller is not None and actor.tier_of(caller) is Tier.WATCHED

    def member_used(self, event: NativeMemberUsed) -> None:
        reader, _, name, frame, is_write = event
        code = reader.f_code
        if not self._are_reached or code.co_filename.startswith(tiers.OWN_FOLDER):
            return
        is_watched = actor.tier_of(reader) is Tier.WATCHED
        if not is_watched and "_getframe" in code.co_names:  # As `namedtuple` finds its module.
            return
        if not actor.can_reach_a_result(actor.behind(reader), self._ledger.framework):
            return
        is_followed = is_watched and not is_write and _is_near(frame, reader)
        if not (is_followed and self._guard(frame, name, reader)):
            self._ledger.object_to(f"it inspects the stack ({name})", Cause.IMPURE)

    def _guard(self, frame: FrameType, name: str, reader: FrameType) -> bool:
        value = flow.result_of_read(reader, name)
        if name == "f_locals" and sys.version_info >= (3, 13):  # Before, a watch refreshes them.
            self._lines.show_locals(frame.f_code)
            return True
        if name == "f_globals" and self._ledger.has_reached(namespace := frame.f_globals):
            site = Site(reader.f_code, reader.f_globals, None, reader)
            self._flow.found(namespace, [namespace], value, site)
            return True
        if name == "f_code":  # Its file and its lines do not count.
            return value is not None and all(
                use[0] is Use.ATTRIBUTE and use[1] in _NAMES_OF_CODE for use in value.uses
            )
        return name == "f_back"


def _is_near(frame: Any, reader: FrameType | None) -> bool:
    """Whether neither JAX nor a memo lies between them, to share a result among callers."""
    while reader is not None and actor.tier_of(reader) in (Tier.WATCHED, Tier.SUPPORT):
        if reader is frame:
            return True
        reader = reader.f_back
    return False
