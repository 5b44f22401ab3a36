"""Rule 4: the memos that one recording uses, JAX's traces among them.

An entry that the call makes will own its reads. A hit on an entry that owns reads takes them over.
A value that nobody watched being stored counts as state, and such a trace objects.
"""

import collections
import dataclasses
import hashlib
import marshal
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jaxcache._base.objections import Cause
from jaxcache._guards import objects
from jaxcache._guards.digest import settings, tokens
from jaxcache._guards.digest.describer import Describer
from jaxcache._guards.effects.capture import Capture
from jaxcache._guards.effects.overrides import Finder, Overrides
from jaxcache._guards.memo import reads, stored_values
from jaxcache._guards.memo.entry import Circumstances, Entry, KeptTrace, Origin, Revocation
from jaxcache._guards.memo.stored_values import Stored
from jaxcache._guards.memo.table import Slot, Table
from jaxcache._guards.memo.variants import Variant
from jaxcache._guards.model.object_reads import Global, ModuleName
from jaxcache._guards.objects import Absent
from jaxcache._guards.observe.events import MemoEntered, MemoLeft
from jaxcache._guards.policy import tiers
from jaxcache._guards.record import keys
from jaxcache._guards.record.inheritance import Inheritance
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.progress import Progress

_DIFFERENCES = (
    "its key, which was merely equal,",
    "a setting of NumPy's",
    "an option of JAX's",
)
"""For the first fields of `Circumstances`."""


Key = Callable[[], tuple[Iterable[Any], Variant]]
"""Gives the parts of a trace's key, which takes time."""


class _Use(NamedTuple):
    """The moment at which the call first needed an entry."""

    starts: frozenset[int]
    circumstances: Circumstances
    """But for the overrides, since only the end shows which of them the entry read."""
    overrides: Overrides
    inner: tuple[KeptTrace, ...]


class _Value(NamedTuple):
    stored: Stored
    entry: Entry
    digest: bytes
    """Of the value alone, when the call first had it."""


@dataclasses.dataclass
class _LookUp:
    """All that the call did with a memo under one loose key."""

    memo: Any
    name: str | None
    loose: bytes
    values: list[_Value] = dataclasses.field(default_factory=list)
    """Those that are watched."""
    unwatched: list[Stored] = dataclasses.field(default_factory=list)


class _OpenCall(NamedTuple):
    look_up: _LookUp
    key: tuple[Any, ...]
    traces_before: int
    outputs_before: int


class Memos:
    def __init__(
        self,
        ledger: Ledger,
        progress: Progress,
        inheritance: Inheritance,
        overrides: Finder,
        capture: Capture,
    ) -> None:
        self._ledger, self._progress, self._inheritance = ledger, progress, inheritance
        self._overrides, self._capture = overrides, capture
        self._context = ledger.found.context
        self._made: dict[Entry, _Use | None] = {}
        """None for a trace that no later call can find."""
        self._hit: dict[Entry, tuple[Origin, _Use]] = {}
        self._look_ups: dict[tuple[int, str | None, bytes], _LookUp] = {}
        self._open_calls: list[_OpenCall] = []
        self.traces: list[KeptTrace] = []
        """Those looked up so far that another call could find too."""

    def _use(self, key: Iterable[Any], variant: Variant, traces_before: int) -> _Use:
        options = settings.digest(self._ledger.framework.numerics())
        return _Use(
            keys.old_objects_in(key, self._ledger, self._progress),
            Circumstances(variant.exact, settings.digest(settings.current()), options, b""),
            self._overrides.now(),
            tuple(dict.fromkeys(self.traces[traces_before:])),
        )

    def _take_over(
        self, entry: Entry, origin: Origin, key: Iterable[Any], variant: Variant
    ) -> None:
        if entry not in self._hit:
            use = self._use(key, variant, len(self.traces))
            self._hit[entry] = origin, use
            keys.guard_whole(use.starts - origin.starts, self._ledger)
            self._inheritance.take_over(origin)

    # JAX's traces

    def has_made(self, trace: KeptTrace) -> bool:
        return trace in self._made

    def can_find(self, trace: KeptTrace) -> bool:
        return reads.can_find(trace, self._context)

    def trace_made(self, trace: KeptTrace, key: Key, traces_before: int) -> None:
        is_findable = self.can_find(trace)
        self._made[trace] = self._use(*key(), traces_before) if is_findable else None
        self.traces += [trace] * is_findable

    def trace_found(self, trace: KeptTrace, key: Key) -> None:
        if trace in self._made:
            self.traces += [trace] * (self._made[trace] is not None)
        elif trace.origin is None or (not trace.origin.starts and self.can_find(trace)):
            self._ledger.read(reads.HasUnwatchedTrace, None, place := (trace.name, trace.signature))
            guard = self._ledger.slots.get((reads.HasUnwatchedTrace, 0, place))
            text = f"JAX had traced {trace.name} before, unwatched"
            self._ledger.object_to(text, Cause.UNWATCHED_TRACE, guard=guard)
        elif trace.origin.starts:  # Else the entry that holds its function owns its reads.
            if trace not in self._hit:
                self._take_over(trace, trace.origin, *key())
            self.traces.append(trace)

    # Stored values

    def entered(self, event: MemoEntered) -> bool:
        """Whether this memo is of interest."""
        _, memo, name, key = event
        if not (self._ledger.has_reached(memo) or (name is None and _wraps_watched_code(memo))):
            return False
        if name is None and tokens.published_name(memo):
            return False
        look_up = self._look_up(memo, name, key)
        self._open_calls.append(
            _OpenCall(look_up, key, len(self.traces), len(self._capture.outputs))
        )
        return True

    def property_read(self, instance: object, name: str) -> None:
        self._note_inner(self._look_up(instance, name, ()))

    def _look_up(self, memo: Any, name: str | None, key: tuple[Any, ...]) -> _LookUp:
        place = (id(memo), name, stored_values.variant_of(key).loose)
        if (look_up := self._look_ups.get(place)) is None:
            look_up = self._look_ups[place] = _LookUp(memo, *place[1:])
            self._meet_earlier_entries(look_up, key)
        return look_up

    def _meet_earlier_entries(self, look_up: _LookUp, key: tuple[Any, ...]) -> None:
        memo, name, describer = look_up.memo, look_up.name, self._context.describer
        for stored in reads.stored(memo, name, self._context).get(look_up.loose, ()):
            entry = stored_values.watched_entry(memo, name, stored.digest(describer, []))
            if entry and entry.origin:
                self._keep(look_up, stored, entry)
                variant = stored_values.variant_of(key)
                self._take_over(entry, entry.origin, (*self._fillers(look_up), key), variant)
            else:
                look_up.unwatched.append(stored)
        if look_up.unwatched and self._ledger.has_reached(memo):
            self._ledger.escape(
                *self._ledger.read(reads.UnwatchedEntries, memo, (name, look_up.loose))
            )
        elif look_up.unwatched:
            self._object(look_up, "no guard leads to what {} had memoized", Cause.UNREACHED_CODE)

    def _fillers(self, look_up: _LookUp) -> tuple[Any, ...]:
        memo, name = look_up.memo, look_up.name
        return (memo,) if name is None else (memo, objects.class_member(type(memo), name)[1])

    def _keep(self, look_up: _LookUp, stored: Stored, entry: Entry) -> None:
        digest = self._digest_of(stored.value, held := list[Any]())
        self._context.memoized.update(zip(map(id, held), held, strict=True))
        look_up.values.append(_Value(stored, entry, digest))

    def _digest_of(self, value: object, held: list[Any]) -> bytes:
        return Stored((), value).digest(Describer(self._ledger.framework), held, with_memos=False)

    def left(self, event: MemoLeft) -> None:
        look_up, key, traces_before, outputs_before = self._open_calls.pop()
        if event.is_new and len(self._capture.outputs) > outputs_before:
            # A skip leaves the memo empty, so that the next to ask would repeat the output.
            text = "{} prints, logs or warns, and its result is memoized"
            self._object(look_up, text, Cause.SHARED_OUTPUT)
        if event.result is Absent:
            return
        if event.is_new:
            self._keep(look_up, Stored(key, event.result), entry := Entry())
            variant = stored_values.variant_of(key)
            self._made[entry] = self._use((*self._fillers(look_up), key), variant, traces_before)
        elif not any(each.value is event.result for each in _all_stored(look_up)):
            self._meet_late_entry(look_up, key)
        self._note_inner(look_up)

    def _meet_late_entry(self, look_up: _LookUp, key: tuple[Any, ...]) -> None:
        """An import or another thread has made it since we last looked into the memo."""
        if _all_stored(look_up):
            return self._object(look_up, "what {} had memoized changed meanwhile", Cause.OTHER)
        now = stored_values.by_loose_key(look_up.memo, look_up.name)
        reads.stored(look_up.memo, look_up.name, self._context)[look_up.loose] = now[look_up.loose]
        self._meet_earlier_entries(look_up, key)

    def _note_inner(self, look_up: _LookUp) -> None:
        for value in look_up.values:
            source = self._made.get(value.entry) or value.entry.origin
            self.traces += source.inner if source else ()

    def _object(self, look_up: _LookUp, template: str, cause: Cause) -> None:
        memo, ledger = look_up.memo, self._ledger
        name = ledger.path(memo) if ledger.has_reached(memo) else "a memoized function"
        name += f".{look_up.name}" if look_up.name else ""
        ledger.object_to(template.format(name), cause, memo)

    def filled_properties(self) -> set[tuple[int, str]]:
        return {
            (id(each.memo), each.name)
            for each in self._look_ups.values()
            for value in each.values
            if each.name
            and objects.own_dict(each.memo).get(each.name, Absent) is value.stored.value
        }

    # The end

    def conclude(self) -> dict[Entry, tuple[Circumstances, dict[Slot, bytes | None]]]:
        """Object to what is stale, and add the guards. Returns how each new entry was made."""
        for origin, label in self._inheritance.stale.values():
            self._object_to_stale(origin, label)
        slots = list(self._ledger.slots)
        for origin, use in self._hit.values():
            if label := self._difference(origin, use, slots):
                self._object_to_stale(origin, label)
        uses = {entry: use for entry, use in self._made.items() if use}
        table = self._ledger.table() if any(use.overrides for use in uses.values()) else None
        made = {entry: _completed(use, table, slots) for entry, use in uses.items()}
        for slot in {slot for _, overridden in made.values() for slot in overridden}:
            if slot[0] in (Global, ModuleName):  # Whoever asks next would get that entry.
                label = self._ledger.label_of_guard(guard := self._ledger.slots[slot])
                text = f"it fills a memo while it has changed {label}"
                self._ledger.object_to(text, Cause.SIDE_EFFECT, guard=guard)
        known = {entry: origin.circumstances for entry, (origin, _) in self._hit.items()}
        known |= {entry: circumstances for entry, (circumstances, _) in made.items()}
        for look_up in self._look_ups.values():
            self._guard_values(look_up, known)
        self._guard_traces(known)
        return made

    def _difference(self, origin: Origin, use: _Use, slots: list[Slot]) -> str:
        pairs = zip(_DIFFERENCES, origin.circumstances, use.circumstances, strict=False)
        if label := next((label for label, then, now in pairs if then != now), ""):
            return label
        overridden = _relevant(use.overrides, origin.table, origin.starts, slots)
        for slot, fact in (origin.overridden | overridden).items():
            is_same = fact is not None and origin.overridden.get(slot) == overridden.get(slot)
            if not is_same and (index := self._ledger.slots.get(slot)) is not None:
                return self._ledger.label_of_guard(index)
        return ""

    def _object_to_stale(self, origin: Origin, label: str) -> None:
        # Had that call been skipped, the entry would now be made from the new value.
        origin.revocation.revoke(f"a later call uses its memos, though {label} has changed since")
        text = f"an earlier trace is memoized, and {label} has changed since"
        self._ledger.object_to(text, Cause.STALE_MEMO)

    def _guard_values(self, look_up: _LookUp, known: dict[Entry, Circumstances]) -> None:
        describer, digests = Describer(self._ledger.framework), set[bytes]()
        for stored, _, digest in look_up.values:
            # A skip leaves the memo empty, so the next to ask gets the value as it is made.
            if not digest or digest != self._digest_of(stored.value, []):
                text = (
                    f"tracing memoizes a {type(stored.value).__name__} in {{}}, and may change it"
                )
                self._object(look_up, text, Cause.SIDE_EFFECT)
            digests |= {stored.digest(describer, [], with_memos) for with_memos in (False, True)}
        if self._ledger.has_reached(look_up.memo):
            ways = tuple(sorted({tuple(known[value.entry]) for value in look_up.values}))
            allowed = tuple(sorted(digests - {b""})), ways, bool(look_up.unwatched)
            self._ledger.read(
                reads.MemoIsSound, look_up.memo, (look_up.name, look_up.loose, *allowed)
            )

    def _guard_traces(self, known: dict[Entry, Circumstances]) -> None:
        ways = collections.defaultdict[tuple[str, bytes], dict[bytes, set[Any]]](dict)
        seen = set(pending := list(dict.fromkeys(self.traces)))
        for trace in pending:
            origin = trace.origin
            way = known.get(trace) or (origin and origin.circumstances)
            allowed = ways[trace.name, trace.signature].setdefault(trace.loose, set())
            allowed.update([tuple(way)] if way else [])
            pending += (
                inner := [each for each in (origin.inner if origin else ()) if each not in seen]
            )
            seen.update(inner)
        for place, each in ways.items():
            by_loose_key = tuple((loose, tuple(sorted(each[loose]))) for loose in sorted(each))
            # No memo entry owns this guard. A later hit rebuilds it from `Origin.inner`.
            self._ledger.read(reads.TracesAreSound, None, (*place, by_loose_key), by=self)

    def hand_over(
        self, made: dict[Entry, tuple[Circumstances, dict[Slot, bytes | None]]]
    ) -> Revocation:
        """The call had no objection. So its entries get their reads."""
        revocation = Revocation()
        if not (self._made or self._hit):
            return revocation
        table = self._ledger.table()
        for entry, use in self._made.items():
            starts, inner = (use.starts, use.inner) if use else (frozenset[int](), ())
            circumstances, overridden = made.get(entry) or (Circumstances(b"", "", "", b""), {})
            entry.own(Origin(table, starts, circumstances, overridden, inner, revocation))
        # Code in an entry may have run for this call, and left more in it. We have all the reads.
        for entry, (origin, use) in self._hit.items():
            if entry.origin and (not isinstance(entry, KeptTrace) or entry.holds_code()):
                entry.own(origin._replace(table=table, starts=origin.starts | use.starts))
        describer = Describer(self._ledger.framework)
        for each in self._look_ups.values():
            for stored, entry, _ in each.values:
                stored_values.remember(each.memo, each.name, stored.digest(describer, []), entry)
        return revocation

    def disown(self) -> None:
        """The call was declined. So nobody knows what the rules in the traces that it used read."""
        for entry in self._hit:
            if isinstance(entry, KeptTrace):
                entry.expose()


def _wraps_watched_code(memo: Any) -> bool:
    functions = objects.functions_in(objects.own_dict(memo).get("__wrapped__"))
    return any(map(tiers.is_watched_function, functions))


def _all_stored(look_up: _LookUp) -> list[Stored]:
    return [*(value.stored for value in look_up.values), *look_up.unwatched]


def _relevant(
    overrides: Overrides, table: Table | None, starts: frozenset[int], slots: list[Slot]
) -> dict[Slot, bytes | None]:
    """Those that an entry can have read."""
    found = {slots[index]: fact for index, fact in overrides.items()}
    reachable = table.reachable(starts) if table and found else ()
    return {slot: found[slot] for _, slot in reachable if slot in found}


def _completed(
    use: _Use, table: Table | None, slots: list[Slot]
) -> tuple[Circumstances, dict[Slot, bytes | None]]:
    overridden = _relevant(use.overrides, table, use.starts, slots)
    facts = sorted(
        marshal.dumps((slot[0].__name__, slot[2], fact), 2) for slot, fact in overridden.items()
    )
    digest = hashlib.sha256(b"".join(facts)).digest()[:8]
    return use.circumstances._replace(overrides=digest), overridden
