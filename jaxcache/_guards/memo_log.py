"""The memos that one recording meets, and the guards that they call for. See `memos`."""

import collections
import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from jaxcache._base.errors import Declined
from jaxcache._guards import contents, libraries, memos, objects, tiers
from jaxcache._guards.memos import TRACES, Entry, Source

if TYPE_CHECKING:
    from jaxcache._guards.recorder import Recorder


_MAX_LOOKS = 16
"""How many calls of one memoized function are searched for overrides, which takes milliseconds."""


class _Before(NamedTuple):
    """A memo as the call found it."""

    memo: Any
    known: dict[bytes, bytes | None]
    """By each entry's digest: the full one, or None if no recording computed the entry."""
    codes: list[CodeType]
    """The watched code that fills it."""
    misses: int


class MemoLog:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._describer = recorder.reader.describer
        self._before: dict[tuple[int, Any], _Before] = {}
        self._traces: dict[int, tuple[Any, set[bytes], list[Entry]]] = {}
        self._makings = collections.defaultdict[int, set[tuple[bytes, bytes]]](set)
        """By anchor, those of the traces used. JAX may drop one before the call ends."""
        self._results: list[tuple[str, object, bytes]] = []
        self._returned: dict[tuple[int, int], list[object]] = {}
        """By the addresses of the code and of its result: that result, once for each call."""
        self._looks = collections.Counter[int]()
        self._compared: set[Entry] = set()
        self.functions = recorder.output.memoized
        """The addresses of the code whose results are memoized."""

    def reached_function(self, wrapper: Any) -> None:
        function = objects.own_dict(wrapper).get("__wrapped__")
        if type(function) is FunctionType:
            module, name = function.__globals__.get("__name__"), function.__code__.co_qualname
            if libraries.kind(module, name) == libraries.UNREAD:
                self._recorder.rely_on(str(module))
                return self._recorder.own(function, with_all_inside=True)
        # Of other code we only see the reads while it runs, so they cannot be inherited.
        is_watched = type(function) is FunctionType and tiers.is_watched_function(function)
        self.reached(wrapper, None, is_watched)

    def reached(self, memo: Any, name: str | None, can_inherit: bool = True) -> None:
        """Before the call can use it."""
        if (id(memo), name) in self._before:
            return
        is_function = type(memo) is functools._lru_cache_wrapper
        filler: Any = objects.class_member(type(memo), name)[1] if name is not None else None
        filler = objects.own_dict(memo).get("__wrapped__") if is_function else filler
        filler = objects.class_member(filler, "__init__")[1] if objects.is_class(filler) else filler
        watched = filter(tiers.is_watched_function, objects.functions_in(filler))
        misses = memo.cache_info().misses if is_function else 0
        before = _Before(memo, {}, [each.__code__ for each in watched], misses)
        self._before[id(memo), name] = before
        for code in before.codes:
            self.functions.add(id(code))
            self._recorder.watch.report_returns(code)
        required, keys, sources = [], dict[bytes, None](), dict[Source, None]()
        for entry in memos.entries(memo, name, self._describer):
            digest, full = memos.digests_of(entry, self._describer, [])
            source = self._recorder.dialect.sources.find(memo, full)
            before.known[digest] = None
            if source and source.is_sound and can_inherit:
                before.known[digest], sources[source] = full, None
                self._recorder.heritage.add(source, (memo, entry.held()))
            else:
                required.append(digest)
                keys[entry.key] = None
        used_under = self._recorder.overrides.now() if sources else {}
        for source, code in itertools.product(sources, before.codes):
            self._recorder.heritage.compare(source, source.overrides.get(id(code), {}), used_under)
            if source.numerics.get(id(code), set()) - {self._recorder.dialect.numerics()}:
                self._recorder.heritage.with_other_numerics.add(source)
        if required:
            key = (name, tuple(sorted(keys.items())), self._required(required, memo))
            self._recorder.escapes.add(*self._recorder.read("memo", memo, key))

    def computed(self, code: CodeType, result: object) -> None:
        """A result that is kept must stay as it is made, since a skip will make it afresh."""
        self._returned.setdefault((id(code), id(result)), []).append(result)
        self._looks[id(code)] += 1
        if self._looks[id(code)] <= _MAX_LOOKS:
            recorder = self._recorder
            recorder.source.overrides.setdefault(id(code), {}).update(recorder.overrides.now())
            recorder.source.numerics.setdefault(id(code), set()).add(recorder.dialect.numerics())
        with contextlib.suppress(Declined):
            self._results.append(
                (code.co_qualname, result, memos.whole_digest(result, self._fresh_describer()))
            )

    def trace_looked_up(self, key: object, parts: list[Any], entry: Entry, is_hit: bool) -> None:
        """`parts` are the watched functions and classes in `key`, which is JAX's."""
        recorder = self._recorder
        is_old = is_hit and entry.source is not recorder.source
        if is_old and not entry.is_known:
            raise Declined(f"JAX had traced {contents.short_name(parts[0])} before, unwatched")
        if is_old:
            recorder.heritage.add(entry.source, key)  # type: ignore[arg-type]
        anchor = next((part for part in parts if id(part) in recorder.reader.numbers), None)
        if anchor is None:
            return
        self._uses(anchor, entry, is_old)
        if entry not in self._compared:
            self._compared.add(entry)
            # Looking takes time, and a key with a function that this call made is not shared.
            if not is_hit and all(id(part) in recorder.reader.numbers for part in parts):
                entry.overrides = recorder.overrides.now()
            elif is_old and entry.source and entry.is_known:
                recorder.heritage.compare(entry.source, entry.overrides, recorder.overrides.now())
        self._makings[id(anchor)].add(memos.making_of(entry))

    def replaced(self, source: Source) -> str:
        """Names a memo whose entry that recording may have used, and that has since gone."""
        for place in self._before.keys() & source.entries.keys():
            (memo, known, *_), (held, unknown) = self._before[place], source.entries[place]
            is_assigned = place[1] is not None and held and not known.keys() <= held
            if source.is_alive(id(memo)) and (is_assigned or not unknown <= known.keys()):
                return f"what {self._recorder.label(memo)} had memoized"
        return ""

    def trace_inherited(self, addresses: Iterable[int], entry: Entry) -> None:
        """It was looked up to make one that this call found. `addresses` are those of its parts."""
        reader = self._recorder.reader
        if not entry.is_known:
            raise Declined("a memoized trace rests on one that nobody watched")
        number = next((reader.numbers[each] for each in addresses if each in reader.numbers), None)
        if number is not None:
            self._uses(reader.nodes[number], entry, True)

    def _uses(self, anchor: object, entry: Entry, is_old: bool) -> None:
        _, keys, used = self._traces.setdefault(id(anchor), (anchor, set(), []))
        keys.add(entry.key)
        if is_old and entry not in used:
            used.append(entry)

    def finish(self) -> None:
        """Guard what is in the memos now."""
        describer = self._fresh_describer()
        for name, result, digest in self._results:
            if memos.whole_digest(result, describer) != digest:
                raise Declined(
                    f"tracing memoizes a {type(result).__name__} in {name}, and changes it"
                )
        for (_, name), before in self._before.items():
            self._finish_memo(name, before, describer)
        for anchor, keys, _ in self._traces.values():
            present = memos.entries(anchor, TRACES, describer)
            makings = {memos.making_of(each) for each in present if each.key in keys}
            self._recorder.read(
                "makings", anchor, tuple(sorted(makings | self._makings[id(anchor)]))
            )
            self._guard(anchor, TRACES, {key: [] for key in keys}, ())

    def _finish_memo(self, name: str | None, before: _Before, describer: Any) -> None:
        recorder, memo = self._recorder, before.memo
        allowed: dict[bytes, list[bytes]] = collections.defaultdict(list)
        now, unseen = set(), []
        for entry in memos.entries(memo, name, describer):
            digest, full = memos.digests_of(entry, describer, held := list[Any]())
            recorder.reader.memoized += held
            if digest not in before.known and not (before.codes and memos.has_value(digest)):
                self._require_no_state(memo, held, with_instances=not before.codes)
            now.add(digest)
            allowed[entry.key] += (digest, full)
            if digest not in before.known and not self._was_computed(entry, before.codes):
                unseen.append(digest)  # Another thread or an import filled it, or an assignment.
            elif before.known.get(digest, b"") not in (None, full):
                recorder.dialect.sources.add(memo, full, recorder.source)
        if not before.known.keys() <= now or (unseen and name is not None):
            raise Declined(f"tracing changes what {recorder.label(memo)} had memoized")
        if name in contents.cached_properties(type(memo)):
            allowed.setdefault(memos.coarse(name), [])  # It stays empty if computing it raises.
        if type(memo) is functools._lru_cache_wrapper:
            usage = memo.cache_info()
            # It may have dropped an entry that was used, or a call raised and left none.
            has_gaps = usage.misses - before.misses > len(now) - len(before.known)
            if has_gaps or usage.currsize == usage.maxsize:
                allowed[memos.ANY_KEY] = []
        unknown = {*unseen, *(digest for digest, full in before.known.items() if full is None)}
        recorder.source.entries[id(memo), name] = now, unknown
        self._guard(memo, name, allowed, unseen)

    def _require_no_state(self, memo: Any, held: list[Any], with_instances: bool) -> None:
        """For a new entry that we cannot compare with what it was when it was made."""
        made_by = objects.own_dict(memo).get("__wrapped__") if with_instances else None
        for cls in map(type, held):
            is_iterator = objects.class_member(cls, "__next__")[0] is not None
            is_random = objects.class_name(cls)[1] in ("Generator", "RandomState", "Random")
            if is_iterator or is_random or (cls is made_by and tiers.is_watched_class(cls)):
                label = self._recorder.label(memo)
                raise Declined(f"tracing memoizes a {cls.__name__} in {label}, and may change it")

    def _was_computed(self, entry: Entry, codes: list[CodeType]) -> bool:
        """By this call. Without watched code we cannot tell, and take it that it was."""
        _, value = cast("tuple[object, object]", entry.held())
        found = (self._returned.get((id(code), id(value))) for code in codes)
        if results := next(filter(None, found), None):
            results.pop()
        return results is not None or not codes

    def _guard(
        self, memo: Any, name: Any, allowed: dict[bytes, list[bytes]], required: Any
    ) -> None:
        by_key = tuple(
            (key, tuple(sorted(set(filter(memos.has_value, allowed[key])))))
            for key in sorted(allowed)
        )
        self._recorder.read("memo", memo, (name, by_key, self._required(required, memo)))

    def _required(self, digests: Collection[bytes], memo: Any) -> tuple[bytes, ...]:
        for digest in digests:
            if not memos.has_value(digest):
                reason = digest.decode().partition(": ")[2]
                raise Declined(f"what {self._recorder.label(memo)} had memoized {reason}")
        return tuple(sorted(set(digests)))

    def _fresh_describer(self) -> contents.Describer:
        return contents.Describer(self._recorder.dialect)
