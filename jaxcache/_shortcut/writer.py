"""Leaves a shortcut or a decline for the next process."""

import contextlib

from jaxcache._adapter.programs import Lowered
from jaxcache._base.errors import Declined, objection_for
from jaxcache._base.objections import Cause, Objection
from jaxcache._base.signals import unless_signalled
from jaxcache._compile.key import entry_name
from jaxcache._explain import subject_history
from jaxcache._guards.record.recording import Recorded
from jaxcache._shortcut import payload, records, verify
from jaxcache._shortcut.finder import Lookup
from jaxcache._shortcut.follower import hardware
from jaxcache._shortcut.subject import Subject, require_same_patches
from jaxcache._shortcut.tracer import Traced
from jaxcache._store.store import Store

# After so many shortcuts that no later run could use, watching stops for so many seconds.
_MOST_IN_VAIN, _PAUSE = 3, 3600.0


def leave_shortcut(
    store: Store, lookup: Lookup, traced: Traced, key: str | None
) -> tuple[Objection, ...]:
    """Returns what stood in the way."""
    subject, lowered, recorded = lookup.subject, traced.lowered, traced.recorded
    if lookup.shortcut and lowered and key:
        verify.compare(store, lookup.shortcut, lowered, key)
    if not (subject and lowered and recorded):
        return (traced.failure,) if traced.failure else ()
    if not (objections := recorded.objections):
        try:
            _write(store, subject, traced, lowered, recorded, key, lookup.objections)
            return ()
        except unless_signalled(Exception) as error:
            objections = (objection_for(error),)
    if any(each.cause is not Cause.OTHER for each in objections):  # Those others may pass.
        with contextlib.suppress(Declined):
            records.save_decline(store, subject, recorded.culprits(), objections)
    return objections


def _write(
    store: Store,
    subject: Subject,
    traced: Traced,
    lowered: Lowered,
    recorded: Recorded,
    key: str | None,
    why_traced: tuple[Objection, ...],
) -> None:
    if key is None or entry_name(key) not in store:
        raise Declined("its program is not stored")
    convention = lowered.convention()
    require_same_patches(subject)
    spanned = {device.process_index for device in convention.devices}
    if len(spanned) > 1 and spanned != subject.hosts:
        text = "it spans hosts, which its arguments, shardings and mesh do not show"
        raise Declined(text, Cause.SPANS_HOSTS)
    data = payload.dumps(convention, recorded.outputs, recorded.found)
    header = {
        "key": key,
        "hardware": hardware(convention),
        "trace_seconds": recorded.seconds_unwatched,
        "has_all_text": recorded.has_all_text,
        "outputs_of_lowering": traced.outputs_of_lowering,
    }
    change = next((each.text for each in why_traced if each.cause is Cause.CHANGED), "")
    times = subject_history.remember(store, subject.place, subject.name, subject.parts, key, change)
    if times >= _MOST_IN_VAIN:  # Such as an address or a run's id. Shortcuts that hold still do.
        objection = Objection(f"{change} in each of the last runs", Cause.TOO_SLOW)
        records.save_decline(store, subject, recorded.found.roots(), [objection], seconds=_PAUSE)
    records.save(store, subject, recorded.found, header, data, recorded.revocation)
