"""Tells everyone who listens how a first call went."""

import dataclasses
import logging
import sys
import traceback
from collections.abc import Sequence

from jaxcache._base import events, own_work, places, runs
from jaxcache._base.errors import logger
from jaxcache._base.events import SKIP_TRACING, Event
from jaxcache._base.objections import Objection
from jaxcache._base.redaction import printable
from jaxcache._base.signals import suppress
from jaxcache._store.store import Store


def with_objections(event: Event, objections: Sequence[Objection]) -> Event:
    """The reasons that its function was traced."""
    if not objections:
        return event
    has_more_to_say = len(objections) > 1 or objections[0].place.line
    spared_by = {name: seconds for name, seconds in event.spared_by.items() if name != SKIP_TRACING}
    if all(each.is_cured_by_trust for each in objections):
        packages = dict.fromkeys(each.place.package for each in objections)
        spared_by[f"JAXCACHE_TRUST={','.join(packages)}"] = event.trace_seconds
    return dataclasses.replace(
        event,
        spared_by=spared_by,
        trace_reason=objections[0].text,
        advice=event.advice or objections[0].cure,
        objections=tuple(each.in_full for each in objections) if has_more_to_say else (),
    )


def completed(event: Event) -> Event:
    if not event.source:
        return dataclasses.replace(event, is_jaxs_own=True, advice="")
    source = event.source.removeprefix("?")
    if not (source and places.is_users(source)):  # A library made the jit. The user called it.
        stack = traceback.walk_stack(sys._getframe())
        lines = ((frame.f_code.co_filename, number) for frame, number in stack)
        source = places.nearest_users_line(lines) or source
    return dataclasses.replace(event, source=source)


def publish(store: Store, event: Event) -> None:
    with own_work.own_work():
        runs.add_to_tallies(event)
        if store.is_writable:
            store.journal.add(event)
        why = "; ".join(events.explanation(event))
        level = logging.INFO if why and not event.is_jaxs_own else logging.DEBUG
        is_shown = why and store.settings.explain
        if is_shown or logger.isEnabledFor(level):
            line = _line(event, why)
            logger.log(level, "%s", line)
            if is_shown:
                with suppress(OSError, ValueError, AttributeError):  # No stderr.
                    sys.stderr.write(f"jaxcache: {line}\n")


def _line(event: Event, why: str) -> str:
    phases = ("trace", "lower", "compile", "load")
    times = {phase: getattr(event, f"{phase}_seconds") for phase in phases}
    spent = ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in times.items() if seconds)
    return printable(f"{event.outcome} {event.function} ({spent}){': ' if why else ''}{why}")
