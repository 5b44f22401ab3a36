"""Lets the hosts of one program agree, through JAX's coordination service."""

import contextlib
import time

import jax
from jax._src import distributed, xla_bridge

_YES, _NO = "yes", "no"


def is_one_of_several() -> bool:
    """A TPU pod is, with no coordinator. It is asked only once a backend runs."""
    return distributed.global_state.num_processes > 1 or (
        xla_bridge.backends_are_initialized() and jax.process_count() > 1
    )


def is_first_to(claim: str) -> bool:
    """True on one host of those that ask, and on any that cannot."""
    if (client := distributed.global_state.client) and is_one_of_several():
        with contextlib.suppress(jax.errors.JaxRuntimeError, AttributeError):
            return client.key_value_increment(f"jaxcache/{claim}", 1) == 1
    return True


def all_say_yes(poll: str, voters: int, answer: bool, timeout: float) -> bool | None:
    """The same verdict on every host that asks. None counts as no: some host did not answer.

    A key can be set only once, so whoever first knows a verdict fixes it for all: a host that says
    no, the last to say yes, or one that has waited long enough. A no never waits.
    """
    client = distributed.global_state.client
    if client is None:  # A TPU pod needs no coordinator. Its hosts compile, and so load, alone.
        return answer

    def propose(verdict: str) -> None:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            client.key_value_set(f"{poll}/verdict", verdict)

    if not answer:
        propose(_NO)
        return False
    try:
        if client.key_value_increment(f"{poll}/ayes", 1) == voters:
            propose(_YES)
    except jax.errors.JaxRuntimeError:
        propose(_NO)
    deadline = time.monotonic() + timeout
    while True:
        is_late = time.monotonic() >= deadline
        if is_late:
            propose(_NO)
        try:  # In short waits, so that Ctrl-C works.
            is_yes = client.blocking_key_value_get(f"{poll}/verdict", 1000) == _YES
        except jax.errors.JaxRuntimeError as error:
            if is_late or "DEADLINE_EXCEEDED" not in str(error):
                return None
        else:
            return is_yes or (None if is_late else False)


def first_proposal(topic: str, proposal: str) -> str | None:
    """What the first host to ask proposed, with no waiting. None if the hosts cannot talk."""
    if (client := distributed.global_state.client) is None:
        return proposal if not is_one_of_several() else None
    with contextlib.suppress(jax.errors.JaxRuntimeError):  # A key can be set only once.
        client.key_value_set(f"jaxcache/{topic}", proposal)
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        return client.blocking_key_value_get(f"jaxcache/{topic}", 10_000)
    return None
