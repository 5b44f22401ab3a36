"""Rule 4: the guards on memos.

An entry that is absent will be computed, and the other guards cover that. These see to the entries
that are there, under the keys that the trace will look up.
"""

from collections.abc import Container
from typing import Any

from jaxcache._base.errors import Declined, Unguardable
from jaxcache._base.objections import Cause
from jaxcache._guards.memo import stored_values
from jaxcache._guards.memo.entry import Entry, KeptTrace
from jaxcache._guards.memo.stored_values import Stored
from jaxcache._guards.memo.table import NOWHERE, Row
from jaxcache._guards.model.read import Context, Read
from jaxcache._guards.model.read_set import fetch


class UnwatchedEntries(Read):
    """They count by value. The key is the property's name, and the memo's loose key."""

    template = "what {path} had memoized"
    step = "{path}"
    is_state = False  # A bounded cache may drop them. What is in them has guards of its own.

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        name, loose = key
        return tuple(
            tuple(each)
            for each in stored(subject, name, context).get(loose, ())
            if not stored_values.watched_entry(subject, name, each.digest(context.describer, []))
        )


class MemoIsSound(Read):
    """Each entry has a value that the recording saw, or was made as the trace would make it."""

    template = "what {path} had memoized"
    is_condition = True
    is_state = False

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        name, loose, digests, circumstances, has_guard_on_unwatched = key
        for each in () if context.is_recording else stored(subject, name, context).get(loose, ()):
            digest = each.digest(context.describer, held := list[Any]())
            context.memoized.update(zip(map(id, held), held, strict=True))
            entry = stored_values.watched_entry(subject, name, digest)
            if digest not in digests and not (
                _is_fresh(entry, circumstances, context) if entry else has_guard_on_unwatched
            ):
                raise Unguardable("is not as it was", Cause.CHANGED)
        return ()


class TracesAreSound(Read):
    """Each trace that the call may find was watched, and made as the call would make it."""

    is_condition = True
    is_state = False

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        name, signature, by_loose_key = key
        for trace in () if context.is_recording else _findable(name, signature, context):
            if trace.origin is None:
                raise Declined(f"JAX had traced {name} before, unwatched", Cause.UNWATCHED_TRACE)
            circumstances = dict(by_loose_key).get(trace.loose)
            if circumstances is not None and not _is_fresh(trace, circumstances, context):
                raise Declined(
                    f"JAX's trace of {name} was made from other values", Cause.STALE_MEMO
                )
        return ()


class HasUnwatchedTrace(Read):
    """For a decline: it is remembered for as long as this stays true."""

    template = "JAX's trace of {key[0]}"
    is_state = False

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        traces = context.describer.framework.traces_named(key[0])
        return any(each.signature == key[1] and each.origin is None for each in traces)


def can_find(trace: KeptTrace, context: Context) -> bool:
    """A call cannot look up a key whose objects it has no way to get."""
    reached, memoized = context.reached, context.memoized
    return all(any(at in reached or at in memoized for at in path) for path in trace.anchors)


def _findable(name: str, signature: bytes, context: Context) -> list[KeptTrace]:
    traces = context.describer.framework.traces_named(name)
    return [each for each in traces if each.signature == signature and can_find(each, context)]


def stored(memo: Any, name: str | None, context: Context) -> dict[bytes, list[Stored]]:
    if (place := (id(memo), name)) not in context.stored_values:
        context.stored_values[place] = stored_values.by_loose_key(memo, name)
    return context.stored_values[place]


def _is_fresh(entry: Entry, circumstances: Container[Any], context: Context) -> bool:
    """Whether all that it read, of what this call can reach, has the same value now."""
    if (origin := entry.origin) is None or tuple(origin.circumstances) not in circumstances:
        return False
    if None in origin.overridden.values():  # Other objects stood in, and nothing describes them.
        return False
    for _, slot in origin.reads:
        kind, address, key = slot
        if not kind.is_condition and (address == NOWHERE or address in context.reached):
            if slot not in context.rows_now:
                subject = None if address == NOWHERE else context.objects[context.reached[address]]
                context.rows_now[slot] = Row.of(fetch(kind, subject, key, context))
            if context.rows_now[slot] != origin.table.rows[slot]:
                return False
    return True
