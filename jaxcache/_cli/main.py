"""The command line's grammar, and how a command ends."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxcache._base import settings
from jaxcache._base.redaction import printable
from jaxcache._base.spelling import parse_duration, parse_moment, parse_size
from jaxcache._base.version import __version__
from jaxcache._cli.context import BAD_USAGE, FAILED, Cache, Failure

_EPILOG = """\
examples:
  jaxcache run -- python train.py     cache a program without editing it
  jaxcache explain                    see why it compiled
  jaxcache prune --older-than 30d     free some space

exit status: 0 done, 1 failed or found a problem, 2 bad usage or setting.
Settings come from the JAXCACHE_* variables; `jaxcache doctor` lists them."""


def main(arguments: Sequence[str] | None = None) -> int:
    # Python has None for a stream that is closed, as by `>&-`. No child inherits these.
    sys.stdout, sys.stderr = (each or open(os.devnull, "w") for each in (sys.stdout, sys.stderr))  # noqa: SIM115
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    module, _, function = options.action.partition(".")
    try:
        command = getattr(importlib.import_module(f"jaxcache._cli.{module}"), function)
        status = command(_open_cache(options), options)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # As in `jaxcache list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        from jaxcache._store.bundle import BundleError
        from jaxcache._store.remote import RemoteError

        if not isinstance(error, Failure | BundleError | RemoteError | OSError):
            raise
        subject = "the remote failed: " if isinstance(error, RemoteError) else ""
        print(printable(f"jaxcache: {subject}{error}"), file=sys.stderr)
        return getattr(error, "status", FAILED)


def _open_cache(options: argparse.Namespace) -> Cache:
    try:
        return Cache(settings.resolve({"path": getattr(options, "dir", None)}))
    except ValueError as error:
        raise Failure(str(error), BAD_USAGE) from None


def _spelled(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as accepted:
            raise argparse.ArgumentTypeError(f"{text!r} is not valid. Use {accepted}.") from None

    return convert


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ValueError("a whole number from 1")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    # No abbreviations: a later option must not make a script's spelling ambiguous.
    style: Any = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    directory: Any = {"default": argparse.SUPPRESS, "help": "the cache directory (JAXCACHE_DIR)"}
    about = "A persistent compilation cache for JAX."
    parser = argparse.ArgumentParser("jaxcache", description=about, epilog=_EPILOG, **style)
    parser.add_argument("--version", action="version", version=f"jaxcache {__version__}")
    parser.add_argument("--dir", **directory)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", title="commands")

    def command(name: str, action: str, purpose: str, *examples: str) -> Callable[..., object]:
        epilog = "examples:\n" + "\n".join(f"  jaxcache {name} {e}".rstrip() for e in examples)
        sub = commands.add_parser(name, help=purpose, description=purpose, epilog=epilog, **style)
        sub.set_defaults(action=action)
        sub.add_argument("--dir", **directory)
        if name != "run":
            sub.add_argument("--json", action="store_true", help="print JSON, for scripts")
        return sub.add_argument

    _add_program_commands(command)
    _add_upkeep_commands(command)
    _add_file_commands(command)
    return parser


def _add_program_commands(command: Callable[..., Callable[..., object]]) -> None:
    purpose = "cache an unedited program and its Python children"
    add = command("run", "run.run", purpose, "-- python train.py", "--fail-on-miss -- ./serve")
    add("--fail-on-miss", action="store_true", help="exit with 3 if it succeeds but had a miss")
    add("--skip-tracing", action="store_true", help="let every jit skip its trace when it can")
    add("--hoist-constants", action="store_true", help="compile once for all values of a constant")
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")

    command("stats", "listings.show_stats", "size, hit rate and time saved", "", "--json")

    add = command("list", "listings.show_programs", "the stored programs", "", "step --sort size")
    add("function", nargs="?", default="", help="only names that contain this")
    add("--sort", choices=["use", "size", "time"], default="use", help="latest or largest first")

    add = command("explain", "listings.explain", "the last run's misses, and why", "", "--all")
    add("function", nargs="?", default="", help="only this function")
    add("--all", action="store_true", help="those of earlier runs too")
    add("-n", "--limit", type=_spelled(_positive), default=20, help="how many (default: 20)")

    add = command("report", "report.report", "the last run as an HTML page", "", "start-up.html")
    add("file", nargs="?", type=Path, default=Path("jaxcache-report.html"))


def _add_upkeep_commands(command: Callable[..., Callable[..., object]]) -> None:
    examples = ("--max-size 2GB", "--older-than 30d --other-jax", '--unused-since "$JOB_START"')
    prune = command("prune", "upkeep.prune", "remove some entries", *examples)
    prune("--max-size", type=_spelled(parse_size), metavar="SIZE", help="the oldest, down to SIZE")
    prune("--older-than", type=_spelled(parse_duration), metavar="AGE", help="unused for this long")
    prune(
        "--unused-since",
        type=_spelled(parse_moment),
        metavar="WHEN",
        help="unused since a date, a Unix time or a file's modification time",
    )
    prune("--other-jax", action="store_true", help="compiled by another jax than is installed")
    clear = command("clear", "upkeep.clear", "remove all entries and statistics", "", "--dry-run")
    for add in (prune, clear):
        add("--dry-run", action="store_true", help="only say what would go")
        add("--remote", action="store_true", help="work on JAXCACHE_REMOTE, not the directory")

    add = command("verify", "upkeep.verify", "check every entry", "", "--repair")
    add("--repair", action="store_true", help="remove what is damaged or dead, and count anew")

    add = command("pack", "bundles.pack", "write a bundle", "all.zip", "--last-run serve.zip")
    add("file", type=Path)
    add("--last-run", action="store_true", help="only what was used since the last run began")
    add = command("unpack", "bundles.unpack", "verify a bundle and add it", "serve.zip")
    add("file", type=Path)

    command("dir", "listings.show_directory", "print the cache directory", "")
    command("key", "doctor.show_key", "a fingerprint of this environment, for CI", "", "--json")
    command("doctor", "doctor.doctor", "show the settings and prove a round trip", "")


def _add_file_commands(command: Callable[..., Callable[..., object]]) -> None:
    purpose = "describe a file written by jaxcache.save, without running it"
    add = command("inspect", "saved_file.inspect", purpose, "model.jaxfn")
    add("file", type=Path)

    purpose = "turn a file written by jaxcache.save into a C library"
    examples = ("model.jaxfn", "model.jaxfn --name policy --target x86-64-v3")
    add = command("export-native", "native.export_native", purpose, *examples)
    add("file", type=Path)
    add("--name", default="model", help="of the C function and the files (default: model)")
    add("--directory", type=Path, default=Path("out"), help="where they go (default: out)")
    add("--target", default="native", help="native (the default), x86-64-v3 or x86-64-v2")
    add("--signature", type=_spelled(_positive), metavar="N", help="which, if it has several")
