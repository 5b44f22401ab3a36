"""From an exact key to a running executable."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxcache import _background
from jaxcache._adapter import executables
from jaxcache._compile.key import entry_name
from jaxcache._faults import describe_error
from jaxcache._store.store import Store


class Loaded(NamedTuple):
    executable: Any
    compile_seconds: float
    load_seconds: float


def begin_loading(
    store: Store,
    key: str,
    backend: Any,
    devices: Sequence[Any],
    options: Any,
    host_callbacks: Sequence[Any],
    remote: bool = True,
    in_background: bool = False,
) -> Callable[[], Loaded | str]:
    """Read the entry. The result gives the executable, or what was wrong ("" if there was none).

    Only the part that needs no GIL goes `in_background`. Each system call would wait for it.
    """
    start = time.perf_counter()
    entry, problem = store.get(entry_name(key), remote=remote)
    if entry is None:
        return lambda: problem

    def load() -> Any:
        return executables.load(backend, entry.payload(), devices, options, host_callbacks)

    result = _background.begin(load) if in_background else load

    def finish() -> Loaded | str:
        try:
            executable = result()
            compile_seconds = float(entry.header["compile_seconds"])
        except Exception as error:
            return store.drop(entry_name(key), f"failed to load ({describe_error(error)})")
        # Kept compressed in memory, since the file may be evicted before anyone asks for the bytes.
        executables.set_origin(executable, executables.Origin(key, entry.payload))
        return Loaded(executable, compile_seconds, time.perf_counter() - start)

    return finish
