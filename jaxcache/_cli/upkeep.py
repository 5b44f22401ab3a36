"""The commands that delete: prune, clear and verify."""

import contextlib
import math
import os
import shutil
import time
from argparse import Namespace

from jaxcache._base.spelling import format_size
from jaxcache._cli import output
from jaxcache._cli.context import BAD_USAGE, FAILED, OK, Cache, Failure
from jaxcache._store import audit, inventory
from jaxcache._store.directory import Directory
from jaxcache._store.eviction import StoredFile
from jaxcache._store.inventory import Item, Place
from jaxcache._store.remote import Remote


def prune(cache: Cache, options: Namespace) -> int:
    moments = [options.unused_since]
    if options.older_than is not None:
        moments.append(time.time() - options.older_than)
    cutoff = max((moment for moment in moments if moment is not None), default=None)
    if cutoff is None and options.max_size is None and not options.other_jax:
        choices = "--max-size, --older-than, --unused-since or --other-jax"
        raise Failure(f"Say what to prune: {choices}.", BAD_USAGE)
    versions = _installed_versions() if options.other_jax else {}

    def is_unwanted(item: Item) -> bool:
        parts = item.header.get("parts", {}) if item.kind == "program" else {}
        is_other = any(parts.get(name, ours) != ours for name, ours in versions.items())
        return is_other or (cutoff is not None and item.file.last_use_ns < cutoff * 1e9)

    place = _place(cache, options)
    items = inventory.items_in(place, cache.settings.secret)
    max_size = math.inf if options.max_size is None else options.max_size
    doomed = inventory.to_prune(items, is_unwanted, max_size)
    return _remove(place, [item.file for item in doomed], [item.file for item in items], options)


def clear(cache: Cache, options: Namespace) -> int:
    place = _place(cache, options)
    files = inventory.files_in(place)
    if isinstance(place, Directory) and files and not options.dry_run:
        for marks in (place.layout.crashes, place.layout.unsent):
            shutil.rmtree(marks, ignore_errors=True)
    return _remove(place, files, files, options)


def _installed_versions() -> dict[str, str]:
    from importlib import metadata

    try:
        return {name: metadata.version(name) for name in ("jax", "jaxlib")}
    except metadata.PackageNotFoundError:
        raise Failure("--other-jax needs JAX installed, to know which version to keep.") from None


def _place(cache: Cache, options: Namespace) -> Place:
    settings = cache.settings
    if not options.dry_run:
        cache.require_writable()
    if not options.remote:
        return cache.directory
    if not settings.remote:
        raise Failure("--remote needs JAXCACHE_REMOTE to be set.", BAD_USAGE)
    if settings.remote_readonly and not options.dry_run:
        raise Failure("JAXCACHE_REMOTE_READONLY is on, so the remote was left as it is.")
    # No program is waiting on this, so it can be more patient.
    return Remote(settings.remote, max(10.0, settings.remote_timeout))


def _remove(
    place: Place, doomed: list[StoredFile], files: list[StoredFile], options: Namespace
) -> int:
    for file in () if options.dry_run else doomed:
        if isinstance(place, Remote):
            place.remove(file.name)
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(file.path)
    if isinstance(place, Remote) and not options.dry_run:
        place.sweep()
    if isinstance(place, Directory) and doomed and not options.dry_run:
        Directory(place.path, math.inf).recount()
    programs = sum(inventory.kind_of(file) == "program" for file in doomed)
    size = sum(file.size for file in doomed)
    left = sum(file.size for file in files) - size
    if options.json:
        facts = {"programs": programs, "files": len(doomed), "bytes": size, "bytes_left": left}
        output.as_json({"dry_run": options.dry_run, **facts})
    else:
        others = output.count(len(doomed) - programs, "other file")
        print(
            f"{'Would remove' if options.dry_run else 'Removed'} "
            f"{output.count(programs, 'program')} and {others} ({format_size(size)}), "
            f"leaving {format_size(left)}."
        )
    return OK


def verify(cache: Cache, options: Namespace) -> int:
    if options.repair:
        cache.require_writable()
    checked = len(inventory.files_in(cache.directory))
    problems = list(audit.audit(cache.directory, cache.settings.secret, options.repair))
    left = sum(not problem.is_repaired for problem in problems)
    if options.json:
        output.as_json({"checked": checked, "problems": [each._asdict() for each in problems]})
    else:
        for file, problem, is_repaired in problems:
            output.line(f"{file}: {problem}{' (repaired)' if is_repaired else ''}")
        hint = " Run `jaxcache verify --repair`." if left and not options.repair else ""
        found = output.count(len(problems), "problem")
        repaired = f", {len(problems) - left} repaired" if options.repair else ""
        print(f"Checked {output.count(checked, 'file')}: {found}{repaired}.{hint}")
    return FAILED if left else OK
