"""What happens when the cache itself goes wrong: one warning for each cause, or an error."""

import logging
import warnings
from collections.abc import Hashable

logger = logging.getLogger("jaxcache")

_reported: dict[Hashable, object] = {}


class CacheWarning(UserWarning):
    """The cache met a fault, and the program went on without it."""


class CacheError(RuntimeError):
    """A cache fault under `JAXCACHE_STRICT`, or a wrong shortcut under `JAXCACHE_VERIFY`."""


class Declined(Exception):
    """This level cannot serve the call. The message says why, and names the culprit."""


def reason_for(error: Exception, level: str = "the shortcut") -> str:
    """Whatever goes wrong at a level costs the next one's work, and no more, but in strict mode."""
    if isinstance(error, CacheError):
        raise error
    is_meant = isinstance(error, Declined)
    return str(error) if is_meant else f"{level} failed ({describe_error(error)})"


def report_fault(cause: Hashable, message: str, *, strict: bool) -> None:
    """Warn, unless this process has warned of `cause` before. In strict mode, raise."""
    if strict:
        raise CacheError(message)
    mine = object()
    if _reported.setdefault(cause, mine) is not mine:
        return
    try:
        warnings.warn(f"jaxcache: {message}", CacheWarning, stacklevel=2)
    except CacheWarning:
        # `-W error` is common in test suites, and must not turn a full disk into a failure.
        logger.warning("jaxcache: %s", message)


def describe_error(error: BaseException) -> str:
    """One line, since XLA's errors can hold a whole program."""
    first_line = next(iter(str(error).splitlines()), "")
    return f"{type(error).__name__}: {first_line[:300]}"
