"""The commands pack and unpack."""

import dataclasses
import sys
from argparse import Namespace

from jaxcache._base.redaction import printable
from jaxcache._base.spelling import format_size
from jaxcache._cli import output
from jaxcache._cli.context import FAILED, OK, Cache
from jaxcache._store import bundle, entry, inventory


def pack(cache: Cache, options: Namespace) -> int:
    since = cache.last_run().started_ns if options.last_run else 0
    items = inventory.items_in(cache.directory, cache.settings.secret)
    used = [item for item in items if item.file.last_use_ns >= since]
    functions = {item.header.get("function") for item in used} - {None}
    notes = [
        item
        for item in items
        if item.file.name.endswith(entry.NOTES) and item.header.get("function") in functions
    ]
    files = {item.file for item in used + notes if item.kind not in ("journal", "xla")}
    done = bundle.pack(cache.directory, files, options.file, cache.settings.secret)
    _report(done, "Packed", f"into {options.file}", options)
    if not (items or options.json):
        output.line(f"Nothing is stored in {cache.settings.directory}.")
    return OK  # The bundle is sound, and a damaged entry was only ever a miss.


def unpack(cache: Cache, options: Namespace) -> int:
    cache.require_writable()
    done = bundle.unpack(cache.directory, options.file, cache.settings.secret)
    _report(done, "Unpacked", f"into {cache.settings.directory}", options)
    return FAILED if done.refused else OK


def _report(done: bundle.Transfer, verb: str, where: str, options: Namespace) -> None:
    if options.json:
        return output.as_json(dataclasses.asdict(done))
    for name, problem in done.refused.items():
        print(printable(f"jaxcache: refused {name}: {problem}"), file=sys.stderr)
    programs = output.count(done.programs, "program")
    others = output.count(done.entries - done.programs, "other entry", "other entries")
    output.line(f"{verb} {programs} and {others} ({format_size(done.bytes)}) {where}.")
    if without_room := done.left_out - done.already_here:
        output.line(f"{without_room:,} more did not fit under the cache's size bound.")
