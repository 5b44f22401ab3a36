"""The commands that only look: dir, stats, list and explain."""

import collections
import math
import os
from argparse import Namespace
from typing import Any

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
    rows = cache.journal.misses[::-1]
    if options.function:  # `f` must not drown in `full` and `diff`.
        exact = [row for row in rows if row["function"] == options.function]
        rows = exact or [row for row in rows if options.function in row["function"]]
    if options.json:
        output.as_json(rows[: options.limit])
    elif not rows:
        print("No misses are on record" + (" under that name." if options.function else "."))
    else:
        small = [row for row in rows if row.get("is_jaxs_own") and not options.function]
        shown = [row for row in rows if options.function or not row.get("is_jaxs_own")]
        shown = sorted(shown[: options.limit], key=_cost, reverse=True)
        cells = [
            _cells(row, row["function"], row["outcome"], _cost(row), why(row)) for row in shown
        ]
        if small:
            count = output.count(len(small), "eager operation")
            cells.append(
                _cells(small[0], count, "", sum(map(_cost, small)), "JAX's own small programs")
            )
        output.table(("When", "Cost", "Function", "Where", "Outcome", "Why"), cells, right=(0, 1))
    return OK


def _cost(row: dict[str, Any]) -> float:
    return sum(row[f"{phase}_seconds"] for phase in ("trace", "lower", "compile"))


def _cells(row: dict[str, Any], name: str, outcome: str, cost: float, reason: str) -> list[str]:
    where = os.path.basename(row.get("source", "").strip("?"))
    return [output.ago(row["started"]), output.duration(cost), name, where, outcome, reason]


def why(row: dict[str, str]) -> str:
    facts = {name: row[name] for name in ("function", "reason", "trace_reason", "advice")}
    return explanation(Event(**facts, objections=tuple(row.get("objections", ()))))  # type: ignore[arg-type]
