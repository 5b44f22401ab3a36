"""The programs stored for each function name, kept to say why a new one missed."""

import hashlib
from typing import TYPE_CHECKING, NamedTuple

import zstandard

from jaxcache._adapter import program_text
from jaxcache._adapter.compile_hooks import Request
from jaxcache._base import places
from jaxcache._base.objections import Cause, cure_for
from jaxcache._base.signals import suppress
from jaxcache._compile.key import entry_name
from jaxcache._explain import differences
from jaxcache._store import entry
from jaxcache._store.store import Store

if TYPE_CHECKING:
    from jaxcache._hoisting.changes import Change

_PROGRAMS_KEPT, _ARGUMENTS_KEPT, _KEYS_KEPT = 32, 10_000, 2000
_MAX_TEXT_BYTES, _TEXTS_COMPARED = 2**21, 8
_MISSES_BEFORE_ADVICE = 3
_CONSTANT = "a constant"
_QUICK_COMPILE = 0.25  # seconds


class Record(NamedTuple):
    key: str
    parts: dict[str, str]
    arguments: differences.Arguments
    cause: str = ""
    """What made it miss, if that has a cure: an argument's name, or a constant."""


class History:
    """One function's records. A run of quick misses is written with the journal, all at once."""

    def __init__(self, store: Store, function: str) -> None:
        self._store = store
        self._name = f"{hashlib.sha256(ascii(function).encode()).hexdigest()}.history"
        self._function = function
        self._unwritten: list[Record] = []
        self._is_first = True

    def read(self) -> tuple[list[Record], list[str]]:
        """The records, and the start of many more keys. The newest come first."""
        unwritten = self._unwritten[::-1]
        found = self._store.get(self._name).entry
        rows, keys = entry.unpack(found.payload()) if found else ([], [])
        records: dict[str, Record] = {}
        for record in (*unwritten, *(Record(*row[: len(Record._fields)]) for row in rows)):
            records.setdefault(record.key, record)
        keys = list(dict.fromkeys([*(record.key[:12] for record in unwritten), *keys]))
        return list(records.values())[:_PROGRAMS_KEPT], keys[:_KEYS_KEPT]

    def add(self, record: Record, function: str, compile_seconds: float) -> None:
        self._function = function
        self._unwritten.append(record)
        if self._is_first or compile_seconds > _QUICK_COMPILE:  # A worker may be ended unwarned.
            self._is_first = False
            self._write()
        else:
            self._store.journal.at_next_flush(self._write_quietly)

    def _write_quietly(self) -> None:
        with suppress(Exception):  # In the background, nobody could catch it.
            self._write()

    def _write(self) -> None:
        if not (written := list(self._unwritten)):
            return
        records, keys = self.read()
        room = 1 + _ARGUMENTS_KEPT // max(1, len(written[-1].arguments))
        payload = entry.pack([records[:room], keys])
        self._store.put(self._name, {"function": self._function}, payload)
        for record in written:
            with suppress(ValueError):  # Another thread has written it too.
                self._unwritten.remove(record)


class Miss:
    """A program that is not stored, against the nearest one that was."""

    def __init__(
        self,
        store: Store,
        history: History,
        request: Request,
        key: str,
        parts: dict[str, str],
        constants: "Change | None",
    ) -> None:
        self._store = store
        self._function = request.function
        self._history = history
        self._module = request.module
        self._text = program_text.text(request.module)
        self._new = Record(key, parts, program_text.arguments(request.module))
        self.advice = self.setting = ""
        records, keys = self._history.read()
        if key[:12] in keys:
            self.reason, self.setting = "evicted", "A larger JAXCACHE_MAX_SIZE"
        elif request.origin.hoisted_constants and self._is_new_program(records):
            self.reason = "a constant changed, so this version is compiled to serve all its values"
        elif constants and self._is_new_program(records):
            self.reason, self.advice, self.setting = constants
        elif records:
            self.reason = self._compare(self._nearest(records, bool(request.origin.author.source)))
            self._advise(records)
        else:
            self.reason = "not stored yet"

    def _is_new_program(self, records: list[Record]) -> bool:
        return all(old.parts["program"] != self._new.parts["program"] for old in records)

    def _nearest(self, records: list[Record], is_users: bool) -> Record:
        least = min(distances := list(map(self._distance, records)))
        tied = [old for old, each in zip(records, distances, strict=True) if each == least]
        if len(tied) == 1 or not (is_users and least[0]):
            return tied[0]
        return min(
            tied[:_TEXTS_COMPARED],
            key=lambda old: differences.lines_apart(self._text_of(old), self._text),
        )

    def _text_of(self, old: Record) -> str:
        """Empty if its program is gone, or was too large."""
        text = (self._store.header(entry_name(old.key)) or {}).get("text")
        return zstandard.decompress(text).decode() if text else ""

    def _distance(self, old: Record) -> tuple[bool, int, int]:
        new = self._new
        return (
            old.parts["program"] != new.parts["program"],
            len(differences.in_arguments(old.arguments, new.arguments)),
            len(old.parts.items() ^ new.parts.items()),
        )

    def _compare(self, old: Record) -> str:
        new = self._new
        found = differences.in_environment(old.parts, new.parts)
        in_arguments = differences.in_arguments(old.arguments, new.arguments)
        cause = differences.reshaped_argument(old.arguments, new.arguments)
        # Another JAX writes any program differently, which is no news.
        is_same_jax = all(old.parts.get(n) == new.parts[n] for n in ("jax", "jaxlib", "backend"))
        if old.parts["program"] != new.parts["program"] and is_same_jax and not in_arguments:
            if old_text := self._text_of(old):
                where, is_constant = differences.in_text(old_text, self._text, self._place_of)
                found.append(where)
                cause = _CONSTANT if is_constant else None
                if differences.is_reordered(old_text, self._text):
                    self.advice, cause = (
                        f"If a set decides the order: {cure_for(Cause.SET_ORDER)}",
                        None,
                    )
            else:
                found.append("the code, a static argument or a baked-in value changed")
        self._new = new._replace(cause=cause or "")
        return differences.in_short(found + in_arguments)

    def _place_of(self, line_number: int) -> str:
        stack = program_text.stack_at(self._module, line_number)
        return places.short(places.nearest_users_line(stack))

    def _advise(self, records: list[Record]) -> None:
        cause = self._new.cause
        recent = [record.cause for record in records[: _MISSES_BEFORE_ADVICE - 1]]
        if not cause or recent != [cause] * (_MISSES_BEFORE_ADVICE - 1):
            return
        if cause == _CONSTANT:
            self.advice = (
                "It keeps missing on a baked-in constant: pass that value as an ordinary argument, "
                "not as a global, a closure or a static argument."
            )
        else:
            self.advice = (
                f"It keeps missing on the shape of {cause}: pad it to a few fixed sizes, or "
                "compile all sizes ahead with jaxcache.precompile."
            )

    def header(self) -> dict[str, object]:
        """What the program's own entry keeps, for `jaxcache list` and for later misses."""
        types = [kind for _, kind, _ in self._new.arguments]
        more = [f"and {len(types) - 4} more"] if len(types) > 4 else []
        text = zstandard.compress(self._text.encode(), 1)
        return {
            "signature": ", ".join(types[:4] + more),
            "text": text if len(text) <= _MAX_TEXT_BYTES else b"",
        }

    def remember(self, compile_seconds: float) -> None:
        self._history.add(self._new, self._function, compile_seconds)
