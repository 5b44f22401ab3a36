"""A program's entry on its way into XLA. Like devices share one entry."""

from collections.abc import Sequence
from typing import Any

from jaxcache._adapter import executables, toolchain
from jaxcache._store.entry import Entry
from jaxcache._store.store import Store


class StoredProgram:
    """Let go of the entry once this is made: XLA makes several copies of its own."""

    def __init__(self, store: Store, name: str, entry: Entry) -> None:
        self._store, self._name, self._header = store, name, entry.header
        self.size = entry.size
        self.payload = store.payload_later(name, entry)
        self._unloaded = [entry.payload()]

    @property
    def compile_seconds(self) -> float:
        seconds = self._header.get("compile_seconds")
        return seconds if type(seconds) is float else 0.0

    def is_borrowed(self, devices: Sequence[Any]) -> bool:
        """Whether it was compiled for other devices."""
        ids = [device.id for device in devices]
        return self._header.get("device_ids", ids) != ids

    def load(
        self, backend: Any, devices: Sequence[Any], options: Any, callbacks: Sequence[Any]
    ) -> Any:
        """Once. Without `options`, those of the compile hold, but for what XLA dumps."""
        if options is None and "options" in self._header:
            stored = toolchain.with_our_dump_options(self._header["options"])
            ids = [each.id for each in devices] if self.is_borrowed(devices) else None
            options = executables.options_for(stored, ids)
        with self._store.crashes.loading(self._name):
            return executables.load(backend, self._unloaded.pop(), devices, options, callbacks)
