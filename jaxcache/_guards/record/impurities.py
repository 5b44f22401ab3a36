"""Rule 3: native code, and the corners of trusted code, either get a guard or object."""

import importlib.util
import sys
from types import BuiltinFunctionType, FrameType, FunctionType
from typing import Any

from jaxcache._base.objections import Cause, Objection
from jaxcache._guards import objects
from jaxcache._guards.effects.capture import Capture
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model import outside_reads as outside
from jaxcache._guards.model.read import Read
from jaxcache._guards.observe import events, outside_hooks, traps
from jaxcache._guards.observe.monitor import Watch
from jaxcache._guards.policy import natives, tiers
from jaxcache._guards.policy.tiers import Tier
from jaxcache._guards.record import actor, corners
from jaxcache._guards.record.flow import NO_SITE, Flow
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.tasks import Extra, Widen

# These call `basicConfig` if the root logger has no handler.
_CONFIGURE_LOGGING = ("debug", "info", "warning", "error", "critical", "log")
# The interpreter uses these to make, find and free an object, and not to read its state.
_UNTRAPPED = objects.words(
    "__new__ __del__ __dict__ __weakref__ __class__ __doc__ __module__ __init_subclass__ "
    "__getattribute__ __setattr__ __delattr__ __hash__"
)


class Impurities:
    def __init__(self, ledger: Ledger, flow: Flow, capture: Capture, watch: Watch) -> None:
        self._ledger, self._flow, self._capture, self._watch = ledger, flow, capture, watch
        self._impure_members = natives.IMPURE_MEMBERS | ledger.framework.impure_members
        self._handed_on: set[int] = set()
        """The addresses of the trusted code that the call has let go of."""
        self._opaque: set[int] = set()
        self.holds_a_generator = False
        self.sees_exception = False

    def set_traps(self) -> None:
        for cls, name in (*self._impure_members, *natives.INTROSPECTION):
            traps.set_trap(self._watch.patches, cls, name)

    def counts(self, frame: FrameType | None) -> bool:
        return actor.can_reach_a_result(
            actor.behind(frame, self._handed_on), self._ledger.framework
        )

    def _object(self, objection: Objection | None, culprit: object = None) -> None:
        if objection:
            self._ledger.object_to(objection.text, objection.cause, culprit)

    # What the call gets hold of

    def native_reached(self, old: Any, name: str) -> None:
        if natives.is_observed(old) or any(old is each for each in (globals, locals, eval, exec)):
            text = f"it holds {name} where its calls cannot be seen"
            return self._ledger.object_to(text, Cause.NATIVE_STATE, old)
        self.sees_exception |= old is sys.exc_info or old is sys.exception
        is_hint = id(old) in self._ledger.found.context.describer.named_in_hints
        if (objection := natives.objection(old)) and not (
            is_hint and self.is_trapped_annotation(old)
        ):
            holder = self._ledger.holder_of(old)
            text = f"{objection.text}, which {holder} holds" if holder else objection.text
            self._ledger.object_to(text, objection.cause, old)

    def is_trapped_annotation(self, old: Any) -> bool:
        """A native class in an annotation is seldom used, so its verdict waits for that."""
        is_native_class = objects.is_class(old) and objects.is_native(old)
        return is_native_class and not natives.has_buffer(old) and id(old) in self.trap_bases(old)

    def method_reached(self, method: BuiltinFunctionType) -> None:
        self._object(natives.objection_to_method(method), method)
        if type(method.__self__) is natives.LOCK and method.__name__ in natives.LOCK_PROBES:
            for lock in self._ledger.read(reads.Contents, method):
                self._ledger.read(reads.IsLocked, lock)

    def trusted_reached(self, definition: Any) -> None:
        self._object(self._ledger.framework.objection(definition), definition)
        if type(definition) is FunctionType:
            self._handed_on.add(id(definition.__code__))

    def lock_reached(self) -> None:
        for name in natives.LOCK_PROBES:
            traps.set_trap(self._watch.patches, natives.LOCK, name)

    def generator_reached(self) -> None:
        self.holds_a_generator = True

    def opaque_reached(self, old: Any) -> None:
        """The call may never use this native object, so trap its uses and decide then."""
        if tiers.is_vouched(*objects.class_name(type(old))):
            return self._ledger.note_trusted_holder()
        if natives.is_usable_past_traps(old):
            label, kind = self._ledger.label(old), type(old).__name__
            text = f"{label} is a {kind}, whose state is in native code"
            return self._ledger.object_to(text, Cause.NATIVE_STATE, old)
        self.trap_bases(type(old))

    def trap_bases(self, derived: type) -> set[int]:
        """Trap the members of its impure native bases. Returns the addresses of all such so far."""
        for cls in objects.mro(derived)[:-1]:
            if objects.is_native(cls) and id(cls) not in self._opaque and natives.objection(cls):
                if tiers.is_standard(objects.class_name(cls)[0]):
                    continue  # The interpreter has its own ways into these.
                self._opaque.add(id(cls))
                for name, member in objects.members(cls).items():
                    is_bound = objects.class_member(type(member), "__get__")[0] is not None
                    if is_bound and name not in _UNTRAPPED:
                        traps.set_trap(self._watch.patches, cls, name)
        return self._opaque

    # What it does

    def member_used(self, event: events.NativeMemberUsed) -> None:
        frame, cls, name, instance, is_write = event
        if what := natives.INTROSPECTION.get((cls, name)):
            if actor.tier_of(frame) is Tier.WATCHED and self.counts(frame):
                self._ledger.object_to(f"it {what} ({name})", Cause.IMPURE)
        elif what := self._impure_members.get((cls, name)):
            if self.counts(frame):
                self._ledger.object_to(f"it {what} ({name})", Cause.IMPURE)
        elif cls is natives.LOCK:
            if self._ledger.has_reached(instance):
                self._ledger.read(reads.IsLocked, instance)
        elif id(cls) in self._opaque and actor.tier_of(frame) is not Tier.VOUCHED:
            is_field = natives.is_field(objects.members(cls)[name]) and not is_write
            if is_field and self._ledger.has_reached(instance):
                self._ledger.escape(*self._ledger.read(reads.NativeField, instance, name))
            elif not is_field or instance is not None:
                module, owner = objects.class_name(cls)
                text = "native code that is not known to be pure"
                self._object(natives.describe(module, f"{owner}.{name}", text), instance)

    def outside_read(self, event: events.OutsideRead) -> None:
        # JAX reads some variables while it traces.
        if event.kind is outside.Variable or self.counts(event.frame):
            self._ledger.read(event.kind, None, event.key)

    def file_opened(self, event: events.FileOpened) -> None:
        frame, file = event
        if file != natives.NULL_DEVICE and self.counts(frame):
            is_descriptor = isinstance(file, int)
            text = "reads from a file descriptor" if is_descriptor else f"writes to the file {file}"
            self._ledger.object_to(f"it {text}", Cause.SIDE_EFFECT)

    def level_asked(self, event: events.LevelAsked) -> None:
        if self._capture.keeps_text or actor.tier_of(event.frame) is Tier.WATCHED:
            self._ledger.read(outside.LoggerLevel, None, (event.logger, event.level))
        else:
            self._capture.lose_text()

    def unpickled(self, event: events.Unpickled) -> None:
        self._global_read(event.module, event.qualname.partition(".")[0])

    def _global_read(self, module: str, name: str) -> None:
        for each in self._ledger.read(outside.Import, None, module):
            self._flow.name(each, name, None, NO_SITE)

    def trusted_started(self, frame: FrameType) -> bool:
        """For a function of NumPy's or the standard library's. Whether to be told of it again."""
        if self._is_special(frame):
            return True
        if (found := corners.of(frame.f_code, frame.f_globals)) is None:
            return False
        for place in found.observed:
            outside_hooks.intercept(self._watch.patches, *place)
        self.holds_a_generator |= found.draws
        for module, name in found.shared:
            self._global_read(module, name)
        if found.objection and self.counts(frame):
            self._object(found.objection)
            self._watch.leave_unwatched(frame)  # All that it calls would object too.
        return found.objection is not None

    def _is_special(self, frame: FrameType) -> bool:
        """Deal with the functions that are pure or not by their arguments."""
        match actor.module_of(frame), frame.f_code.co_qualname:
            case "random", "Random.seed":
                if frame.f_locals.get("a") is None and self.counts(frame):
                    text = "it draws on the system's randomness (random.Random with no seed)"
                    self._ledger.object_to(text, Cause.IMPURE)
            case "inspect", "formatannotation":
                if self.counts(frame):
                    self._ledger.ask(Widen(Extra.ANNOTATIONS))
            case "pydoc", "Doc.document" if self._is_a_dispatchers_docstring(frame):
                self._watch.leave_unwatched(frame)
            case "importlib.util", "find_spec":
                name = importlib.util.resolve_name(
                    frame.f_locals["name"], frame.f_locals["package"]
                )
                self._read_for(frame, outside.Findable, name)
                self._watch.leave_unwatched(frame)
            case (
                "logging",
                "Logger._log",
            ):  # All that matters of it is the record, which is captured.
                self._watch.leave_unwatched(frame)
            case "logging", "getLogger":
                self._read_for(frame, outside.NamedLogger, frame.f_locals.get("name") or "root")
            case "logging", function if function in _CONFIGURE_LOGGING:
                self._read_for(frame.f_back, outside.RootHandlers, "")
                self._read_for(frame.f_back, outside.NamedLogger, "root")
            case _:
                return False
        return True

    def _is_a_dispatchers_docstring(self, frame: FrameType) -> bool:
        """It writes one when asked, and `jax.vmap` and its like ask, to copy it."""
        asker = actor.behind(frame)
        return bool(self._ledger.has_dispatcher and asker and actor.tier_of(asker) is Tier.CORE)

    def _read_for(self, frame: FrameType | None, kind: type[Read], key: str) -> None:
        if self.counts(frame):
            self._ledger.escape(*self._ledger.read(kind, None, key))
