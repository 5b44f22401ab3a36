"""The commands that only look: dir, stats, list and explain."""

import collections
import dataclasses
import math
from argparse import Namespace
from typing import Any

from jaxcache._base import places
from jaxcache._base.events import Event, explanation
from jaxcache._base.spelling import format_size
from jaxcache._cli import output
from jaxcache._cli.context import OK, Cache
from jaxcache._store import inventory
from jaxcache._store.directory import OVERHEAD


def show_directory(cache: Cache, options: Namespace) -> int:
    if options.json:
        output.as_json({"directory": str(cache.settings.directory)})
    else:
        print(cache.settings.directory)
    return OK


def show_stats(cache: Cache, options: Namespace) -> int:
    files = inventory.files_in(cache.directory)
    kinds = collections.Counter(map(inventory.kind_of, files))
    totals = collections.defaultdict(int, cache.journal.totals)
    size, bound = sum(f.size for f in files) + (OVERHEAD if files else 0), cache.directory.max_size
    hits = totals["hit"] + totals["skipped"]
    calls = hits + totals["miss"] + totals["bypass"]
    if options.json:
        output.as_json(
            {
                "directory": str(cache.settings.directory),
                "size": size,
                "max_size": None if bound == math.inf else bound,
                "programs": kinds["program"],
                "shortcuts": kinds["shortcut"],
                "hits": hits,
                "traces_skipped": totals["skipped"],
                "misses": totals["miss"],
                "bypasses": totals["bypass"],
                "hit_rate": hits / calls if calls else None,
                "seconds_saved": totals["seconds_saved"],
            }
        )
        return OK
    share = f" ({size / bound:.0%})" if 0 < bound < math.inf else ""
    entries = (output.count(kinds[kind], kind) for kind in ("program", "shortcut"))
    rows = {
        "Directory": cache.settings.directory,
        "Size": f"{format_size(size)} of {format_size(bound)}{share}",
        "Entries": ", ".join(entries),
        "Hit rate": f"{hits / calls:.0%}" if calls else "no calls yet",
        "Hits": f"{hits:,} ({totals['skipped']:,} without tracing)",
        "Misses": f"{totals['miss']:,}",
        "Bypasses": f"{totals['bypass']:,}",
        "Time saved": output.duration(totals["seconds_saved"]),
    }
    output.table((), rows.items())
    return OK


def show_programs(cache: Cache, options: Namespace) -> int:
    programs = [
        {
            "function": item.header["function"],
            "signature": item.header.get("signature", ""),
            "backend": item.header["parts"]["backend"],
            "jax": item.header["parts"]["jax"],
            "size": item.file.size,
            "compile_seconds": item.header["compile_seconds"],
            "last_use": item.file.last_use_ns / 1e9,
            "key": item.file.name.partition(".")[0],
        }
        for item in inventory.items_in(cache.directory, cache.settings.secret)
        if item.kind == "program" and item.header and options.function in item.header["function"]
    ]
    field = {"use": "last_use", "size": "size", "time": "compile_seconds"}[options.sort]
    programs.sort(key=lambda program: program[field], reverse=True)
    if options.json:
        output.as_json(programs)
    elif not programs:
        print("No programs are stored" + (" under that name." if options.function else "."))
    else:
        rows = (
            (
                *(program[name] for name in ("function", "signature", "backend")),
                format_size(program["size"]),
                output.duration(program["compile_seconds"]),
                output.ago(program["last_use"]),
            )
            for program in programs
        )
        header = ("Function", "Signature", "Backend", "Size", "Compile", "Last use")
        output.table(header, rows, right=(3, 4, 5))
    return OK


def explain(cache: Cache, options: Namespace) -> int:
    on_record = cache.journal.misses[::-1]
    if options.function:  # `f` must not drown in `full` and `diff`.
        exact = [row for row in on_record if row["function"] == options.function]
        on_record = exact or [row for row in on_record if options.function in row["function"]]
    rows = on_record if options.all else [row for row in on_record if _is_of_last_run(cache, row)]
    under_name = " under that name" if options.function else ""
    if options.json:
        output.as_json(rows[: options.limit])
    elif rows:
        _explain_in_a_table(rows, options)
    elif on_record:
        print(f"The last run had no misses{under_name}. Add --all for those of earlier runs.")
    else:
        print(f"No misses are on record{under_name}.")
    return OK


def _is_of_last_run(cache: Cache, row: dict[str, Any]) -> bool:
    started_ns = cache.last_run().started_ns
    # Earlier releases did not note the run.
    return row["run"] == started_ns if "run" in row else row["started"] >= started_ns / 1e9


def _explain_in_a_table(rows: list[dict[str, Any]], options: Namespace) -> None:
    eager = [row for row in rows if row.get("is_jaxs_own") and not options.function]
    users = [row for row in rows if options.function or not row.get("is_jaxs_own")]
    shown = sorted(users[: options.limit] if options.all else users, key=_cost, reverse=True)
    cells = []
    for row in shown[: options.limit]:
        first, *more = why(row) or [""]
        cells.append(_cells(row, row["function"], row["outcome"], _cost(row), first))
        cells += [[*[""] * 5, line] for line in more]
    if eager:
        count = output.count(len(eager), "eager operation")
        outcomes = ", ".join(sorted({row["outcome"] for row in eager}))
        what = "calls such as jnp.ones(3), outside any jit"
        cells.append(_cells(eager[0], count, outcomes, sum(map(_cost, eager)), what))
    output.table(("When", "Cost", "Function", "Where", "Outcome", "Why"), cells, right=(0, 1))
    if any(" changed" in row[-1] or " -> " in row[-1] for row in cells):
        print("\nChanges are from the most similar version in the cache, which may be an old one.")


def _cost(row: dict[str, Any]) -> float:
    return sum(row[f"{phase}_seconds"] for phase in ("trace", "lower", "compile"))


def _cells(row: dict[str, Any], name: str, outcome: str, cost: float, reason: str) -> list[str]:
    where = places.short(row.get("source", "").strip("?"))
    return [output.ago(row["started"]), output.duration(cost), name, where, outcome, reason]


def why(row: dict[str, Any]) -> list[str]:
    """A row from another release may have other fields."""
    names = (field.name for field in dataclasses.fields(Event))
    return explanation(Event(**{name: row[name] for name in names if name in row}))
