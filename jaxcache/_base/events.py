"""What the cache did in this process."""

import collections
import dataclasses
import threading
import time
from collections.abc import Mapping
from typing import Any, Literal

Outcome = Literal["skipped", "hit", "miss", "bypass"]
PHASES = ("trace", "lower", "compile", "load")
SKIP_TRACING = "JAXCACHE_SKIP_TRACING=1"

# A server that compiles for ever must not grow for ever. The counters stay exact.
_EVENTS_KEPT = 10_000


def _restore(self: Any, state: dict[str, Any]) -> None:
    """An earlier release's pickle lacks the later fields."""
    type(self).__init__(self, **state)


@dataclasses.dataclass(kw_only=True)
class Event:
    """The first call of one function with one signature."""

    function: str
    source: str = ""
    """Its file and line. For a library's function, the user's line that led to the call."""
    is_jaxs_own: bool = False
    """Whether it is one of the programs behind an eager operation."""
    outcome: Outcome = "miss"
    reason: str = ""
    """Why it was a miss or a bypass."""
    trace_reason: str = ""
    """Why it was traced, if it could have been skipped."""
    objections: tuple[str, ...] = ()
    """All that keeps it from being skipped, each with its place in the source and its cure."""
    was_lowered: bool = True
    lower_reason: str = ""
    """Why it is lowered at every start, if the jaxpr key cannot serve it."""
    hoisted_constants: tuple[str, ...] = ()
    """The file and line of the constants that vary, which it takes as hidden arguments."""
    advice: str = ""
    """The cure, if there is one."""
    key: str = ""
    started: float = dataclasses.field(default_factory=time.time)
    trace_seconds: float = 0.0
    lower_seconds: float = 0.0
    compile_seconds: float = 0.0
    load_seconds: float = 0.0
    seconds_saved: float = 0.0
    """Against no cache at all."""
    spared_by: dict[str, float] = dataclasses.field(default_factory=dict)
    """Settings that are off, each with the most seconds that it could have spared."""

    __setstate__ = _restore


@dataclasses.dataclass(kw_only=True)
class Stats:
    """Counts for this process. A call that skipped tracing is also a hit."""

    hits: int = 0
    misses: int = 0
    bypasses: int = 0
    traces_skipped: int = 0
    seconds_saved: float = 0.0
    trace_seconds: float = 0.0
    lower_seconds: float = 0.0
    compile_seconds: float = 0.0
    load_seconds: float = 0.0
    spared_by: dict[str, float] = dataclasses.field(default_factory=dict, repr=False)
    events: list[Event] = dataclasses.field(default_factory=list, repr=False)

    __setstate__ = _restore


class Tally:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = Stats()
        self._events: collections.deque[Event] = collections.deque(maxlen=_EVENTS_KEPT)

    def add(self, event: Event) -> None:
        with self._lock:
            add_up(self._counts, counts_of(vars(event)))
            self._events.append(event)

    def snapshot(self) -> Stats:
        with self._lock:
            spared_by, events = dict(self._counts.spared_by), list(self._events)
            return dataclasses.replace(self._counts, spared_by=spared_by, events=events)


def counts_of(event: Mapping[str, Any]) -> dict[str, Any]:
    """What an event, as a dict of its fields, adds to the fields of `Stats`."""
    outcome = event["outcome"]
    return {
        "hits": int(outcome in ("hit", "skipped")),
        "traces_skipped": int(outcome == "skipped"),
        "misses": int(outcome == "miss"),
        "bypasses": int(outcome == "bypass"),
        "seconds_saved": event["seconds_saved"],
        "spared_by": event.get("spared_by", {}),
        **{f"{phase}_seconds": event[f"{phase}_seconds"] for phase in PHASES},
    }


def add_up(total: Stats, counts: Mapping[str, Any]) -> None:
    for name, value in counts.items():
        if name == "spared_by":
            for setting, seconds in value.items():
                total.spared_by[setting] = total.spared_by.get(setting, 0.0) + seconds
        else:
            setattr(total, name, getattr(total, name) + value)


def explanation(event: Event) -> list[str]:
    """Why it compiled, traced or lowered, and the cure. Empty if it did none needlessly."""
    is_new = event.trace_reason and event.trace_reason not in event.reason and not event.objections
    facts = [event.reason, f"traced because {event.trace_reason}" if is_new else ""]
    facts.append(f"lowered because {event.lower_reason}" if event.lower_reason else "")
    if places := ", ".join(event.hoisted_constants):
        facts.append(f"it takes the constants at {places} as arguments")
    is_new_advice = event.advice and not any(event.advice in each for each in event.objections)
    text = "; ".join(filter(None, facts)) + (f". {event.advice}" if is_new_advice else "")
    objections = (f"traced because {objection}" for objection in event.objections)
    return list(filter(None, [text, *objections]))
