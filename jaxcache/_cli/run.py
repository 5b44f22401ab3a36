"""The command run: an unedited program, and its Python children, with the cache on."""

import contextlib
import os
import shlex
import signal
import sys
import tempfile
from argparse import Namespace

from jaxcache._api import autostart
from jaxcache._base import runs, summary
from jaxcache._cli import child
from jaxcache._cli.context import BAD_USAGE, MISSED, Cache, Failure


def run(cache: Cache, options: Namespace) -> int:
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        raise Failure("Name a command, as in: jaxcache run -- python train.py", BAD_USAGE)
    with contextlib.ExitStack() as scratch:
        tally = _new_tally(scratch)
        try:
            status = child.wait_for(command, _environment(cache, options, tally))
        except OSError as error:  # The statuses that a shell gives.
            not_found = isinstance(error, FileNotFoundError)
            message = f"Cannot run {command[0]}: {error.strerror}."
            raise Failure(message, 127 if not_found else 126) from None
        try:
            stats = runs.read_tally(tally)
            said, may_have_missed = summary.in_full(stats), stats.misses > 0
        except OSError:
            said, may_have_missed = "jaxcache: no count, for want of a temporary folder", True
    has_missed = options.fail_on_miss and may_have_missed and status == 0
    if has_missed:
        explain = ["jaxcache", "explain", *(["--dir", options.dir] if "dir" in options else [])]
        said += f"\njaxcache: failing, because of --fail-on-miss. See `{shlex.join(explain)}`."
    with contextlib.suppress(OSError):
        print(said, file=sys.stderr, flush=True)
    if status < 0:  # Die as the program did, so that a shell or a scheduler sees the same.
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
        return 128 - status
    return MISSED if has_missed else status


def _new_tally(scratch: contextlib.ExitStack) -> str:
    try:
        folder = tempfile.TemporaryDirectory(prefix="jaxcache-", ignore_cleanup_errors=True)
        tally = os.path.join(scratch.enter_context(folder), "tally")
        open(tally, "x").close()
    except OSError:
        return ""
    return tally


def _environment(cache: Cache, options: Namespace, tally: str) -> dict[str, str]:
    search = [os.path.dirname(autostart.__file__), os.environ.get("PYTHONPATH", "")]
    added = runs.variables(tally) | {"PYTHONPATH": os.pathsep.join(filter(None, search))}
    if "directory" in cache.settings.sources and "://" not in os.environ.get("JAXCACHE_DIR", ""):
        added["JAXCACHE_DIR"] = str(cache.settings.directory)  # Children may change directory.
    if options.skip_tracing and cache.settings.skip_tracing is None:
        added["JAXCACHE_SKIP_TRACING"] = "1"
    if options.hoist_constants and "hoist_constants" not in cache.settings.sources:
        added["JAXCACHE_HOIST_CONSTANTS"] = "1"
    return os.environ | added
