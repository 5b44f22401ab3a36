"""Finds the shortcut that holds for a call, or says why there is none."""

from typing import NamedTuple

from jaxcache._base import collector
from jaxcache._base.errors import objection_for
from jaxcache._base.objections import Cause, Objection
from jaxcache._base.signals import unless_signalled
from jaxcache._explain import subject_history
from jaxcache._guards.digest.framework import Framework
from jaxcache._shortcut import records
from jaxcache._shortcut.records import Decline, Shortcut
from jaxcache._shortcut.subject import Subject, Target, subject_of
from jaxcache._store.store import Store

_NOTICEABLE_SECONDS = 0.25


class Lookup(NamedTuple):
    subject: Subject | None
    """None if the call is not to be watched."""
    shortcut: Shortcut | None
    objections: tuple[Objection, ...]
    """Why the call is traced, if it is."""


def find(store: Store, target: Target, framework: Framework, is_held: bool = False) -> Lookup:
    """If JAX holds the trace, there is nothing to skip. But a later run may need a shortcut."""
    subject = None
    try:
        with collector.patient():
            subject = subject_of(target, store.settings.hoist_constants)
            if is_held and not store.settings.verify:
                return Lookup(subject, None, (ALREADY_TRACED,))
            found = records.find(store, subject, framework)
        if found is None:
            found = subject_history.what_changed(store, subject.place, subject.parts)
    except unless_signalled(Exception) as error:
        found = objection_for(error)
    if isinstance(found, Decline):
        return Lookup(None, None, found.objections)
    if isinstance(found, Objection) or subject is None:
        return Lookup(subject, None, (found,))  # type: ignore[arg-type]
    if target.repeats_text and not found.header["has_all_text"]:
        reason = "it last ran under cached_jit, which does not keep what it prints"
        return Lookup(subject, None, (Objection(reason),))
    if found.check_seconds > max(found.header["trace_seconds"], _NOTICEABLE_SECONDS):
        _step_aside(store, subject, found)
    return Lookup(subject, found, (Objection("JAXCACHE_VERIFY is on"),))


ALREADY_TRACED = Objection("JAX already holds its trace")
TRACED_LATER = Objection("this program needs its trace later, as under grad", Cause.TRANSFORMED)


def _step_aside(store: Store, subject: Subject, shortcut: Shortcut) -> None:
    """From the next run on."""
    roots = shortcut.found.roots()
    objection = Objection("checking its guards takes longer than tracing it", Cause.TOO_SLOW)
    records.save_decline(store, subject, roots, [objection], in_place_of=shortcut.guards)
