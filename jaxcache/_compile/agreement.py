"""A program that spans hosts is loaded by all of them or by none.

GPU hosts autotune together while they compile, so one that loads while the others compile can hang
the job.
"""

from jaxcache._adapter import hosts
from jaxcache._adapter.hooks import Request
from jaxcache._store.store import Store

_FIRST_WAIT, _LATER_WAIT = 30.0, 1.0
_has_timed_out = False


def reason_not_to_load(
    store: Store, request: Request, question: str, can_load: bool, compile_seconds: float = 0.0
) -> str:
    """Empty if every host can load."""
    global _has_timed_out
    # A host may lower a program that the others never do. Compiling is then the shorter wait.
    patience = max(_LATER_WAIT if _has_timed_out else _FIRST_WAIT, compile_seconds)
    timeout = min(store.settings.lock_timeout, patience)
    verdict = hosts.all_say_yes(question, request.devices, can_load, timeout)
    if verdict is None:
        _has_timed_out = True
        return f"another host did not say within {timeout:g} s whether it has the program"
    return "" if verdict else "another host could not load it, and hosts must compile together"
