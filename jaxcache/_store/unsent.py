"""The uploads that a directory owes a remote: an empty file `unsent/<remote>.<name>` for each."""

import hashlib
import os

from jaxcache._base.signals import suppress
from jaxcache._store.entry import NAME
from jaxcache._store.layout import Layout


class Unsent:
    def __init__(self, layout: Layout, remote: str) -> None:
        self._layout = layout
        self._prefix = hashlib.sha256(ascii(remote).encode()).hexdigest()[:16] + "."

    def add(self, name: str) -> None:
        with suppress(OSError):
            self._layout.mark(os.path.join(self._layout.unsent, self._prefix + name))

    def discard(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(os.path.join(self._layout.unsent, self._prefix + name))

    def names(self) -> list[str]:
        """Programs first, since the rest is of no use without them."""
        with suppress(OSError):
            self._layout.inspect()
            found = (each.removeprefix(self._prefix) for each in os.listdir(self._layout.unsent))
            return sorted(filter(NAME.fullmatch, found), key=lambda n: not n.endswith(".program"))
        return []
