"""The commands that start a backend: key and doctor."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxcache._base.redaction import without_credentials
from jaxcache._base.settings import OPTIONS, Settings
from jaxcache._base.spelling import format_size
from jaxcache._base.version import __version__
from jaxcache._cli import output
from jaxcache._cli.context import FAILED, OK, Cache, Failure
from jaxcache._store import entry, journal
from jaxcache._store.layout import Layout
from jaxcache._store.remote import Remote, RemoteError

_PROGRAM = """
import json, jax, jaxcache, numpy
result = jaxcache.cached_jit(lambda x: jax.numpy.sin(x) @ x)(numpy.arange(8.0))
if not jaxcache.stats().events:
    raise SystemExit("JAX's jax_enable_compilation_cache is off, so nothing is cached")
event = jaxcache.stats().events[-1]
place = f"jax {jax.__version__} on {jax.default_backend()}"
print(json.dumps(vars(event) | {"result": float(result), "place": place}))
"""


def show_key(cache: Cache, options: Namespace) -> int:
    from jaxcache._adapter import features

    if problem := features.COMPILE_CACHE.problem:
        raise Failure(f"{problem}.")
    from jaxcache._adapter import toolchain

    parts = toolchain.default_parts() | {
        "python": "{}.{}".format(*sys.version_info),
        "format": str(entry.FORMAT_VERSION),
    }
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
    key = f"{parts['backend']}-{digest[:16]}"
    if options.json:
        output.as_json({"key": key, "parts": parts})
    else:
        print(key)
    return OK


def doctor(cache: Cache, options: Namespace) -> int:
    settings = [
        {
            "variable": option.variable,
            "value": _shown(field, getattr(cache.settings, field)),
            "source": cache.settings.sources.get(field, "default").replace("path", "--dir"),
        }
        for field, option in OPTIONS.items()
    ]
    if not options.json:
        print(f"jaxcache {__version__}, Python {sys.version.split()[0]}\n")
        output.table(("Setting", "Value", "Source"), [list(row.values()) for row in settings])
        print(flush=True)
    found = _features()
    if not options.json:
        rows = [(row["feature"], row["problem"] or "yes") for row in found]
        output.table(("Feature", "With this JAX and Python"), rows)
        print(flush=True)
    checks = []
    for name, check in _checks(cache.settings):
        try:
            is_ok, detail = True, check()
        except (Failure, OSError, RemoteError, subprocess.TimeoutExpired) as error:
            is_ok, detail = False, str(error)
        checks.append({"check": name, "ok": is_ok, "detail": detail})
        if not options.json:
            output.line(f"{'ok' if is_ok else 'FAILED'}: {name}: {detail}")
    if options.json:
        output.as_json(
            {"version": __version__, "settings": settings, "features": found, "checks": checks}
        )
    return OK if all(check["ok"] for check in checks) else FAILED


def _features() -> list[dict[str, Any]]:
    from jaxcache._adapter.features import FEATURES

    return [{"feature": f.name, "ok": not f.problem, "problem": f.problem} for f in FEATURES]


def _shown(field: str, value: Any) -> str:
    if field == "skip_tracing" and value is None:
        return "cached_jit only"
    if isinstance(value, bool):
        return "on" if value else "off"
    if field == "max_size":
        return format_size(value)
    if isinstance(value, float):
        return f"{value:g} s"
    if field == "secret":
        return "set" if value else "none"
    if field == "trust":
        return ", ".join(value) or "none"
    if field == "layers":
        return os.pathsep.join(map(str, value)) or "none"
    return without_credentials(value) or "none" if field == "remote" else str(value)


def _checks(settings: Settings) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "round trip", lambda: _round_trip(settings)
    for layer in settings.layers:
        yield f"layer {layer}", lambda layer=layer: _layer(layer)  # type: ignore[misc]
    if settings.remote:
        yield "remote", lambda: _remote(settings)


def _layer(path: Path) -> str:
    layout = Layout(path)
    layout.inspect()
    return output.count(len(os.listdir(layout.entries)), "entry", "entries")


def _remote(settings: Settings) -> str:
    remote = Remote(settings.remote, settings.remote_timeout)
    remote.has(journal.NAME)
    if settings.readonly or settings.remote_readonly:
        return "it answers"
    name = f"{os.urandom(32).hex()}.probe"
    data = b"".join(entry.encode(name, {}, b""))
    remote.write(name, data)
    is_intact = remote.read(name) == data
    remote.remove(name)
    if not is_intact:
        raise Failure("it gave back other bytes than it was sent")
    return "wrote, read and removed an entry"


def _round_trip(settings: Settings) -> str:
    """In a scratch cache on the same disk, so that the real one and its statistics stay as is."""
    if settings.disable:
        raise Failure("JAXCACHE_DISABLE is on, so nothing is cached")
    if not settings.readonly:
        os.makedirs(settings.directory, mode=0o700, exist_ok=True)
    disk = None if settings.readonly else settings.directory
    with tempfile.TemporaryDirectory(prefix="jaxcache-doctor-", dir=disk) as scratch:
        cold, warm = _first_call(scratch), _first_call(scratch)
    if warm["outcome"] not in ("hit", "skipped"):
        raise Failure(f"the second process compiled again: {warm['reason']}")
    if cold["result"] != warm["result"]:
        raise Failure("the two processes got different results")
    why = f" ({warm['trace_reason']})" if warm["trace_reason"] else ""
    how = "without tracing" if warm["outcome"] == "skipped" else f"after tracing{why}"
    return (
        f"{cold['place']} compiled in {output.duration(cold['compile_seconds'])}, and a second "
        f"process loaded it in {output.duration(warm['load_seconds'])}, {how}"
    )


def _first_call(directory: str) -> dict[str, Any]:
    environment = os.environ | {"JAXCACHE_DIR": directory, "JAXCACHE_STRICT": "1"}
    for name in ("READONLY", "LAYERS", "REMOTE", "MIN_COMPILE_TIME"):
        environment.pop(f"JAXCACHE_{name}", None)
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, "-c", _PROGRAM]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise Failure((done.stderr.splitlines() or [f"status {done.returncode}"])[-1])
    return json.loads(done.stdout.splitlines()[-1])
