"""Rule 6: an import fills a memo. A check repeats it, so it must not depend on when it is made."""

import importlib.util
import sys
from types import FrameType

from jaxcache._base.objections import Cause
from jaxcache._guards.effects.capture import Capture
from jaxcache._guards.effects.overrides import Finder
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model import outside_reads as outside
from jaxcache._guards.observe.bytecode import Value
from jaxcache._guards.observe.events import ImportEnded, ImportStarted
from jaxcache._guards.policy.tiers import Tier
from jaxcache._guards.record import actor
from jaxcache._guards.record.flow import Flow, Site
from jaxcache._guards.record.ledger import Ledger


class Imports:
    def __init__(self, ledger: Ledger, flow: Flow, overrides: Finder, capture: Capture) -> None:
        self._ledger, self._flow, self._overrides, self._capture = ledger, flow, overrides, capture
        self._setting = _setting()
        self._writes_before, self._was_loaded = 0, False
        self._awaited: set[str] = set()
        """The modules that a line imports, and that were not loaded as it began."""
        self.made: set[str] = set()
        """Those that the call has imported, or tried to."""

    def statement(self, value: Value, site: Site) -> None:
        name, level, has_list = value.name
        try:
            name = importlib.util.resolve_name(
                "." * level + name, site.namespace.get("__package__")
            )
        except ImportError:  # The line will raise that too.
            return
        if name not in sys.modules:
            self._awaited.add(name)
            return
        found = self._ledger.read(outside.Import, None, name, site.function)
        if not has_list:
            found = self._ledger.read(outside.Import, None, name.partition(".")[0], site.function)
        self._flow.found(found[0] if found else None, found, value, site)

    def started(self, event: ImportStarted) -> None:
        self._was_loaded = event.module in sys.modules  # As when `import_module` only finds it.
        self._writes_before = self._capture.writes_unwatched

    def ended(self, event: ImportEnded) -> None:
        frame, name, error = event
        if self._is_the_programs(frame):
            if not self._was_loaded and (problem := self._problem(name, error)):
                self._ledger.object_to(problem, Cause.SIDE_EFFECT)
            self.found(name)
        # In `import a, b`, the first may load the second, whose own import we then never see.
        for other in sorted(self._awaited & sys.modules.keys()):
            self._awaited.remove(other)
            self.found(other)

    def _is_the_programs(self, frame: FrameType) -> bool:
        """Trusted code imports more trusted code, unless it is asked for a module by name."""
        is_by_name = "importlib" in actor.module_of(frame) or frame.f_code.co_name == "__getattr__"
        counts = actor.can_reach_a_result(actor.behind(frame), self._ledger.framework)
        return counts and (is_by_name or actor.tier_of(frame) is Tier.WATCHED)

    def _problem(self, name: str, error: BaseException | None) -> str:
        is_loaded_anew = name not in self.made and error is None
        self.made.add(name)
        if error is not None and not isinstance(error, ImportError):
            return f"importing {name} raises"
        if is_loaded_anew and self._capture.writes_unwatched > self._writes_before:
            return f"importing {name} prints"
        if _setting() != self._setting:
            return f"it imports {name} while it has changed sys.path or a standard stream"
        kinds = (self._ledger.found.guards[index].kind for index in self._overrides.now())
        if any(kind in (reads.Global, reads.ModuleName) for kind in kinds):
            return f"it imports {name} while it has changed a global"
        return ""

    def found(self, name: str) -> None:
        parts = name.split(".")
        for count in range(1, len(parts) + 1):
            self._ledger.escape(*self._ledger.read(outside.Import, None, ".".join(parts[:count])))

    def finish(self) -> None:
        for name in sorted(self._awaited & sys.modules.keys()):
            self._ledger.object_to(f"{name} was imported where we could not see it", Cause.OTHER)


def _setting() -> tuple[object, ...]:
    return list(sys.path), id(sys.stdout), id(sys.stderr)
