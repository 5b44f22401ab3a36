"""From a shortcut to a program that can be called."""

from collections.abc import Callable

from jaxcache._adapter import programs, toolchain
from jaxcache._adapter.programs import Program, Surroundings
from jaxcache._compile.key import digest_of
from jaxcache._compile.loading import Loaded, begin_loading
from jaxcache._declined import Declined
from jaxcache._faults import CacheError
from jaxcache._shortcut import pickling
from jaxcache._shortcut.records import Found
from jaxcache._store.store import Store

_Loading = tuple[Surroundings, Callable[[], Loaded | str]]


class Follower:
    """Loading is most of a warm call, so it starts while the last guards are still being read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._begun: dict[str, _Loading] = {}

    def expect(self, likely: Found) -> None:
        try:
            self._begun[likely.name] = self._begin(likely, in_background=True)
        except CacheError:
            raise
        except Exception:
            pass  # It may need what the last guards import or meet. `follow` tries again.

    def follow(self, found: Found) -> tuple[Program, float]:
        """The program, and the seconds that it took to compile."""
        around, finish_loading = self._begun.get(found.name) or self._begin(found)
        programs.prepare_targets(around)
        loaded = finish_loading()
        if isinstance(loaded, str):
            self._store.remove(found.name)
            raise Declined(loaded or "its program was evicted")
        return Program(around, loaded.executable), loaded.compile_seconds

    def _begin(self, found: Found, in_background: bool = False) -> _Loading:
        around = pickling.loads(found.payload, found.fingerprinter)
        if hardware(around) != found.header["hardware"]:
            raise Declined("its shortcut is for other hardware")
        programs.require_targets(around)
        place = (around.backend, around.devices, None, around.host_callbacks)
        key = found.header["key"]
        return around, begin_loading(self._store, key, *place, in_background=in_background)


def hardware(around: Surroundings) -> str:
    return digest_of(toolchain.environment_parts(around.backend, around.devices))
