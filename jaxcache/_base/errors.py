"""What happens when the cache itself goes wrong: one warning for each cause, or an error."""

import logging
import warnings
from collections.abc import Hashable

from jaxcache._base.objections import Cause, Objection

logger = logging.getLogger("jaxcache")
# A program that logs at INFO has not asked for our records. One that sets this logger's level has.
logger.setLevel(logger.level or logging.WARNING)

_reported: dict[Hashable, object] = {}


class CacheWarning(UserWarning):
    """The cache met a fault, and the program went on without it."""


class CacheError(RuntimeError):
    """A cache fault under `JAXCACHE_STRICT`, or a wrong shortcut under `JAXCACHE_VERIFY`."""


class Declined(Exception):
    """This level cannot serve the call. The message says why, and names the culprit."""

    def __init__(self, text: str, cause: Cause = Cause.OTHER) -> None:
        super().__init__(text)
        self.cause = cause


class Unguardable(Declined):
    """No guard can stand for a value. The message continues a sentence that names the value."""

    def __init__(self, text: str, cause: Cause = Cause.UNSUPPORTED) -> None:
        super().__init__(text, cause)


def objection_for(error: Exception, level: str = "the shortcut") -> Objection:
    """Whatever goes wrong at a level costs the next one's work, and no more, but in strict mode."""
    if isinstance(error, CacheError):
        raise error
    if isinstance(error, Declined):
        return Objection(str(error), error.cause)
    return Objection(f"{level} failed ({describe_error(error)})")


def reason_for(error: Exception, level: str = "the shortcut") -> str:
    return objection_for(error, level).text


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
