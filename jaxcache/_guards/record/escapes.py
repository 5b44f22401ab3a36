"""Rule 2: old objects that the call holds where we cannot follow them.

An instance or a module is hooked, so that its reads are still seen one by one. All else is guarded
whole, and what is in it escapes too.
"""

import collections
import enum
import functools
import logging
import operator
import os
import weakref
from types import (
    BuiltinFunctionType,
    FunctionType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np

from jaxcache._base.objections import Cause
from jaxcache._guards import objects
from jaxcache._guards.digest import code as code_facts
from jaxcache._guards.digest import definitions, plum_functions, tokens, whole
from jaxcache._guards.digest.describer import Describer, is_opaque
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model import outside_reads as outside
from jaxcache._guards.objects import Absent
from jaxcache._guards.observe import attribute_hooks, bytecode, memo_hooks
from jaxcache._guards.observe.events import AttributeUsed
from jaxcache._guards.patches import Patches
from jaxcache._guards.policy import libraries, natives, tiers
from jaxcache._guards.policy.tiers import Tier
from jaxcache._guards.record import actor, flow, tasks
from jaxcache._guards.record.flow import NO_SITE, Flow, Site
from jaxcache._guards.record.frames import Frames
from jaxcache._guards.record.impurities import Impurities
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.lines import MAX_REPEATS, Lines
from jaxcache._guards.record.tasks import Extra, Task

_WIDENED_BY_FUNCTION = {
    **dict.fromkeys(["get_type_hints", "get_annotations", "getfullargspec"], Extra.ANNOTATIONS),
    **dict.fromkeys(["getattr_static", "getmembers_static"], Extra.ATTRIBUTES),
    **dict.fromkeys(["type", "super", "dir"], Extra.CLASS),
    "getdoc": Extra.DOCSTRING,
}
"""By the names of trusted functions."""
_OPERATORS = {
    *(name for cls in (int, dict, list) for name in vars(cls) if name.startswith("__")),
    *("__call__", "__getattr__", "__enter__", "__exit__", "__next__", "__get__", "__matmul__"),
} - {"__class_getitem__"}


class Hooked(NamedTuple):
    instance: Any
    attributes: dict[Any, Any]
    """As they were when it escaped."""
    settled: set[str]
    """The names that need no more reports."""


class Escapes:
    def __init__(
        self,
        ledger: Ledger,
        flow: Flow,
        lines: Lines,
        impurities: Impurities,
        frames: Frames,
        applied: Patches,
    ) -> None:
        self._ledger, self._flow, self._lines = ledger, flow, lines
        self._impurities, self._frames, self._patches = impurities, frames, applied
        self._read, self._escape = ledger.read, ledger.escape
        self.instances: dict[int, Hooked] = {}
        self._definitions: list[Any] = []
        self._arrays: list[Any] = []
        self._tested: list[Any] = []
        self._extras: dict[Extra, None] = {}
        self._names_of_all: dict[str, None] = {}
        self._iterated: set[str] = set()
        self._unordered: dict[str, list[Any]] = {}
        """By name, the sets among the members of classes whose order does not count so far."""
        self._classes: set[int] = set()
        self._listed: set[int] = set()
        self._keys: set[int] = set()
        self._uses = collections.Counter[tuple[int, str]]()

    def do(self, task: Task) -> None:
        match task:
            case tasks.Escape(old):
                self._open(old)
            case tasks.Widen(extra):
                self._widen(extra)
            case tasks.ReadFromAll(name):
                self._read_from_all(name)
            case tasks.MayIterate(name):
                self._iterated.add(name)
                self._escape(*self._unordered.pop(name, ()))
            case tasks.Tested(old):
                (self._escape if Extra.INSTANCE_TEST in self._extras else self._tested.append)(old)
            case tasks.Searched(old):
                self._add_contents(old)
            case tasks.MembersListed(cls):
                self._unhook(cls)
            case tasks.DispatcherReached(old):
                self._dispatcher(old)
            case tasks.FrameReached():
                self._frames.reached()
            case tasks.InnerCodeMayRun(function):
                self._lines.own(function, with_all_inside=True)

    def attribute_used(self, event: AttributeUsed) -> None:
        frame, old, name = event
        tier, is_module = actor.tier_of(frame), objects.is_module(old)
        if tier is not Tier.WATCHED and _is_trusted_codes_own(old, actor.module_of(frame)):
            return
        if actor.is_hashing_for_jax(frame):
            return
        value = flow.result_of_read(frame, name) if tier is not Tier.CORE else None
        if name == "__class__" and value is None:  # `isinstance` asks for it too.
            return
        self._uses[id(old), name] += 1
        is_followed = tier is Tier.WATCHED and self._uses[id(old), name] < MAX_REPEATS
        site = Site(frame.f_code, frame.f_globals, old if is_module else None, frame)
        self._flow.hooked_attribute(old, name, value if is_followed else None, site)
        index = self._ledger.slots.get((reads.Attribute, id(old), name))
        found = [] if index is None else self._ledger.found.values[index][1]
        if (
            not is_module
            and all(each is Absent or self._ledger.has_escaped(each) for each in found)
            and (name != "__dict__" or not is_followed)
        ):
            self.instances[id(old)].settled.add(name)

    def add_copies(self, found: list[Any], twin: object) -> None:
        """The call will read from objects like these, which we cannot hook. So all in them counts.

        `twin` is another such copy of what holds them. What the two share is no copy.
        """
        describer, seen = Describer(self._ledger.framework), set()

        def inside(value: object) -> list[Any]:
            describer.inline(value, children := list[Any]())
            return children

        pending = [(found, inside(twin))]
        for ours, theirs in pending:
            if list(map(type, ours)) != list(map(type, theirs)):
                text = "the static data of its arguments differs each time it is taken"
                return self._ledger.object_to(text, Cause.OTHER)
            self._escape(*ours)
            for old, other in zip(ours, theirs, strict=True):
                if old is not other and id(old) not in seen:
                    seen.add(id(old))
                    pending.append(
                        (self._read(reads.Contents, old), inside(describer.contents(other)))
                    )
                    pending.append(
                        (self._read(reads.Remainder, old), inside(whole.remainder(other)))
                    )
                    self._escape(*self._read(reads.ClassOf, old) * tiers.is_hookable(type(old)))

    def _add_contents(self, container: Any) -> None:
        """All in a set, but for its order."""
        self._escape(*self._read(reads.Contents, container))
        self._add_keys(container)

    def _add_keys(self, container: Any) -> None:
        """A table compares by hashes that it took earlier, so a miss reads nothing from a key."""
        pending = objects.keys_of(container)
        if issubclass(type(container), set | frozenset | weakref.WeakSet):
            pending.sort(key=tokens.sort_key)
        for key in pending:
            cls = type(key)
            if issubclass(cls, tuple):
                pending += tuple.__iter__(key)
            elif cls is frozenset:
                pending += sorted(key, key=tokens.sort_key)
            is_new = self._ledger.has_reached(key) and id(key) not in self._keys
            if is_new and _hashes_by_value(cls):
                self._keys.add(id(key))
                self._escape(*(children := self._read(reads.Attributes, key)))
                pending += children

    def _open(self, old: Any) -> None:
        cls = type(old)
        kind = old if issubclass(cls, type) else cls
        if kind is not FunctionType and (id(kind) not in self._classes or kind is old):
            self._classes.add(id(kind))
            self._read(reads.IsPytree, old)
        if kind is old:
            self._open_test(old)
        if name := natives.name_of(old):
            self._native(old, *name)
        elif cls is FunctionType or kind is old:
            self._definition(old)
        elif issubclass(cls, ModuleType):
            self._module(old)
        elif natives.is_standard_stream(old):
            self._read(reads.Stream, old)
        elif natives.is_global_generator(old):
            self._impurities.generator_reached()
        elif cls is not os._Environ:
            self._instance(old, cls)

    def _open_test(self, cls: type) -> None:
        """What `isinstance(value, cls)` reads where no hook sees it."""
        for name in definitions.protocol_names(cls):
            self._read_from_all(name)
        for check in _watched_methods(cls, "__subclasshook__"):
            self._widen(Extra.CLASS)
            for function in _with_helpers(check, cls):  # Its answers are cached.
                self._lines.count_as_run(function)
        if _watched_methods(type(cls), "__instancecheck__"):
            self._widen(Extra.INSTANCE_TEST)

    def _native(self, old: Any, module: str, name: str) -> None:
        self._impurities.native_reached(old, name)
        self._ledger.rely_on(module)
        self._widen(_WIDENED_BY_FUNCTION.get(name))
        if old is hash:
            self._read(outside.HashSeed, None, "")
        entry = libraries.entry(module, name) or libraries.entry(module, "")
        for place in entry.details if entry else ():
            home, _, variable = place.rpartition(".")
            for each in self._read(outside.Import, None, home, old):
                self._flow.name(each, variable, None, NO_SITE)

    def _module(self, old: Any) -> None:
        cls = objects.class_of(old)
        if type(objects.class_member(cls, "__getattribute__")[1]) is not WrapperDescriptorType:
            text = f"{self._ledger.label(old)} is a module that loads itself on first use"
            return self._ledger.object_to(text, Cause.UNREACHED_CODE, old)
        attribute_hooks.hook(old, self._patches)
        if tiers.is_watched_class(cls):
            self._escape(*self._read(reads.ClassOf, old))

    def _definition(self, old: Any) -> None:
        is_class = objects.is_class(old)
        children = self._read(reads.Contents, old)
        if not (tiers.is_watched_class if is_class else tiers.is_watched_function)(old):
            module = (
                objects.class_name(old)[0] if is_class else objects.globals_of(old).get("__name__")
            )
            self._ledger.rely_on(module)
            self._impurities.trusted_reached(old)
            self._widen(None if is_class else _WIDENED_BY_FUNCTION.get(old.__name__))
            return self._escape(*children)
        if is_class:
            children = self._but_for_sets(old, children)
            trapped = self._impurities.trap_bases(old)
            children = [child for child in children if id(child) not in trapped]
            if "__slots__" in objects.members(old):
                self._read_slots(old)
        else:
            self._lines.own(old)
        self._escape(*children)
        self._definitions.append(old)
        for extra in list(self._extras):
            self._widen_definition(extra, old)

    def _read_slots(self, cls: type) -> None:
        """The call has their descriptors, which read past the hook."""
        for each in list(self.instances.values()):
            if any(cls is base for base in objects.mro(type(each.instance))):
                self._escape(*self._read(reads.Slots, each.instance))

    def _but_for_sets(self, cls: type, children: list[Any]) -> list[Any]:
        """The order of a class's set of names counts only if some code asks for that member."""
        apart = set()
        for name, member in objects.members(cls).items():
            is_set = type(member) in (set, frozenset) and self._ledger.has_reached(member)
            if is_set and name not in self._iterated:
                self._add_contents(member)
                self._unordered.setdefault(name, []).append(member)
                apart.add(id(member))
        return [child for child in children if id(child) not in apart]

    def _instance(self, old: Any, cls: type) -> None:
        if cls is operator.attrgetter and "__class__" in str(old.__reduce__()):
            self._widen(Extra.CLASS)  # The hook ignores native reads of `__class__`.
        elif issubclass(cls, np.ndarray):
            self._arrays.append(old)
            self._add_bases()
        elif cls is functools._lru_cache_wrapper and not tokens.published_name(old):
            memo_hooks.hook_functions(self._patches)
        elif cls is natives.LOCK:
            self._impurities.lock_reached()
        elif cls is BuiltinFunctionType:
            self._impurities.method_reached(old)
        if is_opaque(cls):
            self._impurities.opaque_reached(old)
        children = self._read(reads.Contents, old)
        self._add_keys(old)
        if issubclass(cls, set | frozenset):
            self._read(reads.SetOrder, old)
        if tiers.is_hookable(cls):
            return self._hookable(old, cls, children)
        self._ledger.rely_on(objects.class_name(cls)[0])
        # One that counts by its name, such as `scipy.stats.norm`, shows no children.
        if any(map(natives.is_global_generator, list(objects.own_dict(old).values()))):
            self._impurities.generator_reached()
        self._escape(*children)
        if plum_functions.is_plum_function(cls):
            self._ledger.ask(tasks.DispatcherReached(old))

    def _dispatcher(self, old: Any) -> None:
        """It may have made its choice before the call, from what we guard here."""
        self._ledger.note_dispatcher()
        self._widen(Extra.CLASS)
        for function in plum_functions.annotated(old):
            if type(function) is FunctionType and self._ledger.has_reached(function):
                self.add_annotations(function)
            else:
                text = f"{self._ledger.label(old)} has a method whose signature cannot be read"
                self._ledger.object_to(text, Cause.UNREACHED_CODE, old)

    def _hookable(self, old: Any, cls: type, children: list[Any]) -> None:
        is_whole_class = (
            objects.native_base(cls) is not object
            or self._ledger.framework.pytree_rules(cls)
            or libraries.kind_of_class(cls) is libraries.Kind.REGISTERS_ITSELF
            or _hands_on_its_class(cls)
        )
        self._escape(*children[not is_whole_class :])
        for owner in self._read(reads.Bases, cls) if children else ():
            if tiers.is_watched_class(owner):
                self._escape(*self._read(reads.Outline, owner))
                if self._ledger.has_escaped(owner) and objects.slots(owner):
                    self._escape(*self._read(reads.Slots, old))
        if issubclass(cls, SimpleNamespace):  # Its `==` and `repr` go past the hook.
            self._escape(*self._read(reads.Attributes, old))
        is_listed = id(cls) in self._listed or (0 in self._listed and _is_users(cls))
        settled = set() if is_listed else attribute_hooks.hook(old, self._patches)
        self.instances[id(old)] = Hooked(old, objects.attributes(old), settled)
        if is_listed:
            self._without_hook(old)
        for extra in list(self._extras):
            self._widen_instance(extra, old)
        for name in list(self._names_of_all):
            self._flow.hooked_attribute(old, name, None, NO_SITE)

    def _unhook(self, listed: type | None) -> None:
        """With None, all the user's own classes."""
        if (mark := 0 if listed is None else id(listed)) in self._listed:
            return
        self._listed.add(mark)
        for each in list(self.instances.values()):
            cls = type(each.instance)
            if tiers.is_watched_class(cls) and (cls is listed or (not mark and _is_users(cls))):
                self._without_hook(each.instance)
                self._patches.undo(cls)

    def _without_hook(self, old: Any) -> None:
        self._escape(*self._read(reads.ClassOf, old))
        self._flow.hooked_attribute(old, "__dict__", None, NO_SITE)

    def _read_from_all(self, name: str) -> None:
        if name not in self._names_of_all:
            self._names_of_all[name] = None
            for each in list(self.instances.values()):
                self._flow.hooked_attribute(each.instance, name, None, NO_SITE)

    def _add_bases(self) -> None:
        while Extra.ARRAY_BASE in self._extras and self._arrays:
            self._escape(*self._read(reads.ArrayBase, self._arrays.pop()))

    def _widen(self, extra: Extra | None) -> None:
        if extra is None or extra in self._extras:
            return
        self._extras[extra] = None
        self._add_bases()
        if extra is Extra.INSTANCE_TEST:
            self._escape(*self._tested)
        for old in list(self._definitions):
            self._widen_definition(extra, old)
        for each in list(self.instances.values()):
            self._widen_instance(extra, each.instance)

    def _widen_instance(self, extra: Extra, old: Any) -> None:
        if extra in (Extra.CLASS, Extra.ATTRIBUTES):
            self._escape(*self._read(reads.Contents, old)[:1])
        if extra is Extra.ATTRIBUTES:
            self._escape(*self._read(reads.Attributes, old))

    def _widen_definition(self, extra: Extra, old: Any) -> None:
        """An installed docstring is in `Contents`, and a trap sees to a function's annotations."""
        is_function = type(old) is FunctionType
        if extra is Extra.DOCSTRING and not definitions.is_installed(old):
            self._escape(*self._read(reads.Docstring, old))
        elif extra is Extra.ANNOTATIONS and not (is_function and definitions.is_installed(old)):
            self.add_annotations(old)
        elif extra is Extra.CODE and is_function:
            self._read(reads.Code, old)
            for name in old.__code__.co_freevars:
                if definitions.kind_of_cell(old, name) is not libraries.Kind.UNREAD:
                    self._escape(*self._read(reads.Cell, old, name))

    def add_annotations(self, old: Any) -> None:
        for child in self._read(reads.Annotations, old):
            if not self._impurities.is_trapped_annotation(child):
                self._escape(child)
            if type(child) is FunctionType and child.__name__ == "__annotate__":
                # Its result may be cached, and then we see nothing of what it called.
                if bytecode.analyse(child.__code__).calls:
                    text = f"an annotation of {tokens.short_name(old)} makes a call"
                    self._ledger.object_to(text, Cause.OTHER, old)
                self._lines.count_as_run(child)


def _is_trusted_codes_own(old: object, reader: str) -> bool:
    """What trusted code reads from a trusted module, or `logging` from a logger."""
    if objects.is_module(old):
        return tiers.of_module(objects.own_dict(old).get("__name__")) is not Tier.WATCHED
    return reader == "logging" and issubclass(type(old), logging.Logger)


def _is_users(cls: type) -> bool:
    return tiers.is_watched_class(cls) and not definitions.is_installed(cls)


def _hashes_by_value(cls: type) -> bool:
    if not tiers.is_hookable(cls) or issubclass(cls, enum.Enum | type):
        return False
    return type(objects.class_member(cls, "__hash__")[1]) is not WrapperDescriptorType


@objects.cached_by_address
def _hands_on_its_class(cls: type) -> bool:
    """The interpreter finds an operator without the hook, and gives a descriptor the class.
    A base in the standard library may call `type(self)`, as `Path` does."""
    bases = (base for base in objects.mro(cls) if not tiers.is_watched_class(base))
    inherited = (member for base in bases for member in objects.members(base).values())
    kinds = (type(objects.class_member(cls, name)[1]) for name in _OPERATORS)
    return any(kind is classmethod or _watched_methods(kind, "__get__") for kind in kinds) or any(
        type(each) is FunctionType
        and "type" in each.__code__.co_names
        and tiers.of_code(each.__code__, objects.globals_of(each)) is tiers.Tier.SUPPORT
        for each in inherited
    )


def _watched_methods(cls: type, name: str) -> list[FunctionType]:
    functions = objects.functions_in(objects.class_member(cls, name)[1])
    return list(filter(tiers.is_watched_function, functions))


def _with_helpers(method: FunctionType, cls: type) -> list[FunctionType]:
    """It, and the watched functions that it names among its globals, its closure or its class."""
    found = [method]
    for function in found:
        named = [*map(objects.cell_content, function.__closure__ or ())]
        for code in (codes := [function.__code__]):
            codes += code_facts.inner(code)
            named += map(objects.globals_of(function).get, code.co_names)
            named += (objects.class_member(cls, name)[1] for name in code.co_names)
        helpers = (each for value in named for each in objects.functions_in(value))
        found += (each for each in helpers if tiers.is_watched_function(each) and each not in found)
    return found
