"""How people write sizes, switches, durations and paths. Each parser raises ValueError."""

import math
import numbers
import os
import re
import time
from decimal import Decimal
from pathlib import Path
from typing import Any

_NUMBER = r"\+?((?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,2})?)"
_SIZE = re.compile(_NUMBER + r"\s*(?:([kmgt])(i?))?b?", re.ASCII)
_DURATION = re.compile(_NUMBER + r"\s*([smhdw]?)", re.ASCII)
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SWITCHES = dict.fromkeys(["1", "true", "yes", "on"], True) | dict.fromkeys(
    ["0", "false", "no", "off"], False
)


def clean(text: str) -> str:
    """Drop what shells, `.env` files and Windows line ends leave around a value."""
    text = text.strip()
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1].strip()
    return text


def _words(value: object) -> str:
    # `split` also folds the no-break spaces that come with text pasted from a page.
    is_spelled = isinstance(value, str | numbers.Real) and not isinstance(value, bool)
    return " ".join(clean(str(value)).lower().split()) if is_spelled else ""


def parse_size(value: object) -> float:
    """Bytes, or infinity for no bound."""
    text = _words(value)
    if text in ("-1", "-1.0", "unlimited"):
        return math.inf
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(
            "a number of bytes (1000000, 1e9), a number with a unit (500MB, 1.5 GiB, 2G), "
            "0 to store nothing, or -1 or 'unlimited' for no bound"
        )
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def parse_switch(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if _words(value) not in _SWITCHES:
        raise ValueError("1, true, yes or on; or 0, false, no or off")
    return _SWITCHES[_words(value)]


def parse_duration(value: object) -> float:
    """Seconds."""
    match = _DURATION.fullmatch(_words(value))
    if not match:
        raise ValueError("a number of seconds (90, 0.5), or one with a unit (30s, 10m, 2h, 7d, 4w)")
    return float(match[1]) * _SECONDS_IN[match[2]]


def parse_timeout(value: object) -> float:
    if seconds := parse_duration(value):
        return seconds
    raise ValueError("a time longer than 0")


def parse_moment(text: str) -> float:
    import datetime  # Which only this one option needs.

    if os.path.exists(text):
        return os.stat(text).st_mtime
    text = clean(text)
    # Ten digits, so that a duration or a time in milliseconds is not taken for a moment.
    if re.fullmatch(r"@?\d{10}(\.\d+)?", text):
        moment = float(text.lstrip("@"))
    else:
        try:
            moment = datetime.datetime.fromisoformat(text).timestamp()
        except ValueError:
            moment = math.inf
    if moment > time.time() + 60:
        raise ValueError(
            "a time in the past: a file that was touched then, seconds since 1970 (date +%s), "
            "or a date such as 2026-01-31T12:00:00Z"
        )
    return moment


def parse_path(value: object) -> Path:
    """An absolute path, so that a later `chdir` does not move the cache."""
    text = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not text or "\0" in text or is_url(text):
        raise ValueError("the path of a directory")
    return Path(os.path.expanduser(text)).absolute()


def parse_paths(value: object) -> tuple[Path, ...]:
    try:
        if isinstance(value, str) and "://" not in value:
            value = [clean(part) for part in value.split(os.pathsep) if clean(part)]
        return tuple(map(parse_path, value if isinstance(value, list | tuple) else [value]))
    except ValueError:
        raise ValueError(f"paths of directories, separated by {os.pathsep!r}") from None


def parse_names(value: object) -> tuple[str, ...]:
    """Sorted. A distribution's hyphens become underscores, and "module:name" is "module.name"."""
    items: Any = value if isinstance(value, list | tuple | set | frozenset) else [value]
    text = " ".join(items) if all(isinstance(item, str) for item in items) else "?"
    words = re.split(r"""[\s,;"'\[\]]+""", clean(text).replace("-", "_").replace(":", "."))
    names = {word.removesuffix(".*") for word in words if word}
    if not all(part.isidentifier() or part == "<locals>" for n in names for part in n.split(".")):
        raise ValueError("names of packages, modules or functions, such as plum,mylib.io.read")
    return tuple(sorted(names))


def parse_url(value: object) -> str:
    if is_url(value):
        return str(value)
    # "s3:/bucket" is a slip, and must not become a folder named "s3:".
    if not isinstance(value, str | os.PathLike) or re.match(r"\w{2,}:|$", str(value)):
        raise ValueError("a URL such as s3://bucket/prefix, or the path of a directory")
    return str(parse_path(value))


def is_url(value: object) -> bool:
    return isinstance(value, str) and re.match(r"[a-zA-Z][\w+.:-]+://", value) is not None


def format_size(size: float) -> str:
    if size == math.inf:
        return "unlimited"
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
