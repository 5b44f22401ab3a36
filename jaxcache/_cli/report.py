"""The command report: the last run as one HTML page, with no scripts and nothing to fetch."""

import collections
import html
import string
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from jaxcache._base import summary
from jaxcache._base.atomic import replacing
from jaxcache._base.events import PHASES, Stats, add_up, counts_of
from jaxcache._base.redaction import printable
from jaxcache._cli import output
from jaxcache._cli.context import OK, Cache
from jaxcache._cli.listings import why
from jaxcache._cli.output import duration
from jaxcache._store.journal import Run

Row = dict[str, Any]

_PHASE_WORDS = ("Tracing", "Lowering", "Compiling", "Loading")
_LEVELS = {
    "Shortcut": "only loaded",
    "Jaxpr key": "traced and loaded",
    "Exact key": "traced, lowered and loaded",
    "Miss": "compiled and stored",
    "Bypass": "compiled, and cannot be stored",
}
_TIMELINE_ROWS, _COSTLIEST_ROWS = 60, 25
_NOTABLE = 0.03  # The share of the run from which an eager operation has a row of its own.


def report(cache: Cache, options: Namespace) -> int:
    run = cache.last_run()
    with replacing(options.file) as file:
        file.write(_page(run).encode())
    if options.json:
        output.as_json({"file": str(options.file), "command": run.command, "events": run.events()})
    else:
        output.line(f"Wrote {options.file}.")
    return OK


def _text(value: object) -> str:
    return html.escape(printable(str(value)))


def _spent(event: Row) -> float:
    return sum(event[f"{phase}_seconds"] for phase in PHASES)


def _page(run: Run) -> str:
    events = sorted(run.events(), key=lambda event: event["started"])
    start = min((event["started"] for event in events), default=0.0)
    span = max((event["started"] + _spent(event) - start for event in events), default=0.0) or 1.0
    notable = [e for e in events if not e.get("is_jaxs_own") or _spent(e) > _NOTABLE * span]
    shown = sorted(sorted(notable, key=_spent)[-_TIMELINE_ROWS:], key=lambda e: e["started"])
    total = Stats()
    for event in events:
        add_up(total, counts_of(event))
    figures = {
        "Time in first calls": duration(sum(map(_spent, events))),
        **{
            f'<span class="key {phase}"></span>{word}': duration(getattr(total, f"{phase}_seconds"))
            for phase, word in zip(PHASES, _PHASE_WORDS, strict=True)
        },
        "Saved, against no cache": duration(total.seconds_saved),
    }
    processes = output.count(len({event["process"] for event in events}), "process", "processes")
    began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(run.started_ns / 1e9))
    calls = output.count(run.count, "first call")
    return string.Template(Path(__file__).with_suffix(".html").read_text("utf-8")).substitute(
        command=_text(run.command or "the last run"),
        when=f"{began}, {processes}",
        figures="".join(f"<div><dt>{k}</dt><dd>{v}</dd></div>" for k, v in figures.items()),
        advice=_text(summary.advice(total)),
        levels="\n".join(_level_rows(events)),
        scope=f"{len(shown)} of {calls}. The others were quick."
        if len(shown) < run.count
        else f"{calls}.",
        axis=f"<span>0</span><span>{duration(span / 2)}</span><span>{duration(span)}</span>",
        timeline="\n".join(_timeline_row(event, start, span) for event in shown),
        costliest="\n".join(_costliest_rows(events)),
    )


def _level(event: Row) -> str:
    if event["outcome"] == "hit":
        return "Exact key" if event.get("was_lowered", True) else "Jaxpr key"
    return {"skipped": "Shortcut", "miss": "Miss", "bypass": "Bypass"}[event["outcome"]]


def _bar(events: list[Row], left: float, span: float) -> str:
    """The events' time, split by phase. `span` is the seconds that fill the lane."""
    spent = sum(map(_spent, events))
    pieces = "".join(
        f'<span class="{phase}" style="width:{seconds / spent:.2%}" '
        f'title="{phase}: {duration(seconds)}"></span>'
        for phase in PHASES
        if (seconds := sum(event[f"{phase}_seconds"] for event in events))
    )
    place = f"margin-left:{left / span:.2%};width:{spent / span:.2%}"
    return (
        f'<td class="number">{duration(spent)}</td>'
        f'<td class="lane"><div class="bar" style="{place}">{pieces}</div></td>'
    )


def _level_rows(events: list[Row]) -> list[str]:
    rows, span = [], sum(map(_spent, events)) or 1.0
    for level, meaning in _LEVELS.items():
        served = [event for event in events if _level(event) == level]
        eager = sum(bool(event.get("is_jaxs_own")) for event in served)
        if served or level != "Bypass":
            rows.append(
                f'<tr><td class="level"><b>{level}</b>: {meaning}</td>'
                f'<td class="number">{len(served) - eager}</td><td class="number">{eager}</td>'
                f"{_bar(served, 0, span)}</tr>"
            )
    return rows


def _timeline_row(event: Row, start: float, span: float) -> str:
    return (
        f'<tr><td class="name" title="{_text(event.get("source", ""))}">'
        f"{_text(event['function'])}</td>"
        f'<td class="level" title="{_text("; ".join(why(event)))}">{_level(event)}</td>'
        f"{_bar([event], event['started'] - start, span)}</tr>"
    )


def _costliest_rows(events: list[Row]) -> list[str]:
    by_function = collections.defaultdict(list)
    for event in events:
        name = "(eager operations)" if event.get("is_jaxs_own") else event["function"]
        by_function[name].append(event)
    ranked = sorted(by_function.items(), key=lambda item: -sum(map(_spent, item[1])))
    rows = []
    for function, calls in ranked[:_COSTLIEST_ROWS]:
        numbers = (
            len(calls),
            sum(call["outcome"] == "miss" for call in calls),
            duration(sum(map(_spent, calls))),
            duration(sum(call["seconds_saved"] for call in calls)),
        )
        cells = "".join(f'<td class="number">{number}</td>' for number in numbers)
        reason = next(filter(None, map(why, reversed(calls))), [])
        rows.append(
            f'<tr><td class="name">{_text(function)}</td>{cells}'
            f'<td class="why">{"<br>".join(map(_text, reason))}</td></tr>'
        )
    return rows
