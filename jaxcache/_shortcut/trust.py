"""The setting `trust`: the packages and functions that the user vouches for."""

import functools
import sys

from jaxcache._base.at_exit import run_at_exit
from jaxcache._guards import objects
from jaxcache._guards.policy import tiers
from jaxcache._store.store import Store


def apply(store: Store) -> None:
    if (names := store.settings.trust) != tiers.vouched_names():
        tiers.vouch_for(names)
        run_at_exit(functools.partial(_warn_of_unmatched, store))  # A module may be imported late.


def _warn_of_unmatched(store: Store) -> None:
    for name in store.settings.trust:
        if not _is_defined(name):
            message = f"{name!r} is to be trusted, but no loaded module or function has that name."
            store.report(("trust", name), message)


def _is_defined(name: str) -> bool:
    words = name.partition(".<locals>")[0].split(".")
    splits = ((".".join(words[:count]), ".".join(words[count:])) for count in range(1, len(words)))
    return name in sys.modules or any(objects.find(*split) is not None for split in splits)
