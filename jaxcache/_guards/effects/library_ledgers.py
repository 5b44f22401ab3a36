"""The globals of `libraries.Kind.LEDGER`. The call gets empty ones, so we see all that it adds."""

from typing import Any

from jaxcache._guards.effects.output import LedgerRows
from jaxcache._guards.patches import Patches


class LibraryLedgers:
    def __init__(self, applied: Patches) -> None:
        self._patches = applied
        self.rows: dict[tuple[str, str], LedgerRows] = {}

    def open(self, namespace: dict[str, Any], name: str) -> None:
        self._patches.apply(namespace, name, lambda _: {})
        module = namespace["__name__"]
        self.rows[module, name] = LedgerRows(module, name, namespace[name])

    def merge(self) -> None:
        """Into the real ones, once those are back."""
        for added in self.rows.values():
            added.replay()
