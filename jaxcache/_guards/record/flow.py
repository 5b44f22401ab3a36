"""Rule 2: follows an old object from where it is loaded, and guards what is done with it.

`cfg.model["depth"]` needs three small guards. Where we lose sight of an object, it escapes.
"""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from jaxcache._base.objections import Cause
from jaxcache._guards import objects, patches
from jaxcache._guards.digest import code as code_facts
from jaxcache._guards.digest import definitions
from jaxcache._guards.digest.describer import is_opaque
from jaxcache._guards.digest.standard import DESCRIPTORS
from jaxcache._guards.effects.library_ledgers import LibraryLedgers
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model import outside_reads as outside
from jaxcache._guards.objects import Absent
from jaxcache._guards.observe import bytecode, outside_hooks
from jaxcache._guards.observe.bytecode import Call, Origin, Use, Value
from jaxcache._guards.policy import libraries, natives, tiers
from jaxcache._guards.policy.libraries import Kind
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.memos import Memos
from jaxcache._guards.record.progress import Progress
from jaxcache._guards.record.tasks import FrameReached, MembersListed, Searched, Tested

TAKE_ALL = ("__dict__", "__reduce_ex__", "__reduce__", "__getstate__", "__dir__", "__sizeof__")
"""The attributes through which code gets at all the others."""
_MAX_KEYS, _MAX_DEPTH = 256, 12
_ARRAY_FACTS = ("shape", "dtype", "ndim", "size")
_NAMES_OF_A_CLASS = ("__name__", "__qualname__", "__module__")
_STREAM_MEMBERS = ("write", "flush", "isatty", "encoding", "errors")


class Site(NamedTuple):
    code: CodeType
    namespace: dict[str, Any]
    function: object = None
    """The old function that the code is part of, if known."""
    frame: FrameType | None = None
    """Given just before the instruction runs, when its local variables can be read."""


NO_SITE = Site((lambda: None).__code__, {})


class Flow:
    def __init__(
        self,
        ledger: Ledger,
        progress: Progress,
        memos: Memos,
        library_ledgers: LibraryLedgers,
        applied: patches.Patches,
    ) -> None:
        self._ledger, self._progress, self._memos = ledger, progress, memos
        self._library_ledgers, self._patches = library_ledgers, applied
        self._read, self._escape = ledger.read, ledger.escape
        self._followed: set[tuple[int, int, str]] = set()
        self._given: dict[str, dict[int, Any]] = {}
        """By the name of a function, or of a module that has it: what we followed into it."""
        self._rebound: set[str] = set()
        self._keys: dict[int, set[Any]] = {}
        """By the address of a container: the keys that came from local variables."""
        self._registries: set[int] = set()
        """The addresses of the dicts whose keys are classes."""
        self._shown: set[int] = set()
        """The addresses of the code whose frames' variables have been asked for."""
        self._depth = 0
        self.locals_read = 0
        """A site that adds to it must be followed again each time that it runs."""

    def found(self, result: object, children: list[Any], value: Value | None, site: Site) -> None:
        """Go on with the result of a read. It may be a plain value that holds objects."""
        if value is not None and len(children) == 1 and children[0] is patches.plain(result):
            self.follow(children[0], value, site)
        elif value is None or value.uses:
            self._escape(*children)

    def follow(self, old: Any, value: Value, site: Site) -> None:
        if self._depth >= _MAX_DEPTH:  # As along a linked list.
            return self._escape(old)
        self._depth += 1
        for use in value.uses:
            is_whole = type(old) in (dict, list) and self._ledger.has_escaped(old)
            if not is_whole and not _USES[use[0]](self, old, site, *use[1:]):
                self._escape(old)
        self._depth -= 1

    def name(self, owner: Any, name: str, value: Value | None, site: Site) -> None:
        """A global of these globals, or a name in this module."""
        is_module = type(owner) is not dict
        namespace = objects.own_dict(owner) if is_module else owner
        module = namespace.get("__name__")
        entry = libraries.entry(module, name) if name in libraries.LAST_WORDS else None
        if entry and entry.kind in (Kind.UNREAD, Kind.LEDGER):
            if entry.kind is Kind.LEDGER:
                self._library_ledgers.open(namespace, name)
            return self._ledger.rely_on(module)
        children = self._read(
            reads.ModuleName if is_module else reads.Global, owner, name, site.function
        )
        if is_module and children and children[0] is Absent and _is_probe(namespace, value, site):
            self._read(reads.IsBound, owner, name)
        if is_module and name not in namespace:
            return self._absent(owner, name, site)
        if is_module and reads.is_submodule(namespace, name):
            children = self._read(outside.Import, None, f"{module}.{name}", owner)
        if name not in namespace:
            namespace = objects.loaded("builtins") or {}
        if entry and entry.kind is Kind.SCOPES and children:
            if tiers.is_watched_class(type(children[0])):
                self._escape(*self._read(reads.ClassOf, children[0]))
            return self._escape(*self._read(reads.Scopes, children[0], entry.details))
        if children and not self._needs_no_following(namespace, name, children[0], site):
            self.found(namespace.get(name), children, value, site)

    def _needs_no_following(self, namespace: Any, name: str, first: Any, site: Site) -> bool:
        if site.code.co_name == "__hash__" and first is hash:
            return True  # Only dicts and sets ask for it, so the hash seed needs no guard.
        is_label = libraries.kind_of_code(site.code, site.namespace) is Kind.LABELS
        if is_label and natives.name_of(first) and natives.objection(first):
            return True
        found = patches.plain(namespace.get(name))
        owner = found.__self__ if type(found) in (MethodType, BuiltinFunctionType) else found
        if natives.is_global_generator(owner):
            text = f"it uses a global random generator ({namespace.get('__name__')}.{name})"
            self._ledger.object_to(text, Cause.IMPURE, first)
            return True
        if is_observed := natives.is_observed(found):
            outside_hooks.intercept(self._patches, namespace, name)
        return is_observed

    def rebound(self, name: str) -> None:
        """A line that we followed into one function may now call another."""
        self._rebound.add(name)
        self._escape(*self._given.pop(name, {}).values())

    def _absent(self, module: Any, name: str, site: Site) -> None:
        """The module may yet import it, or make it up. Or its class has it."""
        namespace = objects.own_dict(module)
        if "__getattr__" in namespace:
            self.name(module, "__getattr__", None, site)
        is_method = objects.class_member(objects.class_of(module), name)[0] is not None
        if is_method and tiers.of_module(namespace.get("__name__")) is tiers.Tier.WATCHED:
            self._escape(*self._read(reads.Namespace, module))
        if "__path__" in namespace or "__getattr__" in namespace:
            self._escape(module)
        if (submodule := f"{namespace.get('__name__')}.{name}") in sys.modules:
            self._escape(*self._read(outside.Import, None, submodule, module))

    def hooked_attribute(self, old: Any, name: str, value: Value | None, site: Site) -> None:
        """A read from an object that has escaped. `value` is its result, if we can follow that."""
        if objects.is_module(old):
            if value is None:  # It may be a write.
                self.rebound(name)
                self._before_a_write(old, name)
        elif name == "__class__":
            return self._escape(*self._read(reads.ClassOf, old))
        elif name in TAKE_ALL:
            if name == "__dict__" and value and self._read_by_key(old, value, site):
                return None
            self._escape(*self._read(reads.Attributes, old))
            for each in definitions.cached_properties(type(old)):
                self._memos.property_read(old, each)
            if name == "__dict__":
                return None
            self._escape(*self._read(reads.ClassOf, old))
        self.attribute(old, name, value, site)

    def _before_a_write(self, module: Any, name: str) -> None:
        """The module's own code may read it as a global, before the write is undone."""
        namespace = objects.own_dict(module)
        is_watched = tiers.of_module(namespace.get("__name__")) is tiers.Tier.WATCHED
        if is_watched and name in namespace and not libraries.entry(namespace["__name__"], name):
            self._read(reads.Namespace, module)
            self._read(reads.Global, namespace, name, module)

    def _read_by_key(self, old: Any, namespace: Value, site: Site) -> bool:
        """As in `self.__dict__["k"]`."""
        wanted = []
        for use, *rest in namespace.uses:
            name = self.key(rest[0], rest[-1], site) if use in (Use.ITEM, Use.CONTAINS) else None
            if type(name) is not str:
                return False
            wanted.append((name, rest[1] if use is Use.ITEM else Value()))
        for name, result in wanted:
            self.hooked_attribute(old, name, result, site)
        return True

    def attribute(self, old: Any, name: str, value: Value | None, site: Site) -> bool:
        """Guard `old.name`. False if the look-up may hand `old` to other code: it escapes."""
        cls = objects.class_of(old)
        if objects.is_module(old):
            if name == "__dict__":
                self.found(objects.own_dict(old), self._read(reads.Namespace, old), value, site)
            else:
                self.name(old, name, value, site)
            return cls is ModuleType
        is_class = objects.is_class(old)
        if is_class and name in _NAMES_OF_A_CLASS:
            return True
        if is_class and name == "__dict__" and value:
            self.members_taken(old, value)
        entry = libraries.entry_of_attribute(old if is_class else cls, name)
        if entry and entry.kind is Kind.UNREAD:
            for repeated in entry.details:
                self.attribute(old, repeated, None, site)
            self._ledger.rely_on(objects.class_name(old if is_class else cls)[0])
            return True
        if not is_class and name in definitions.cached_properties(cls):
            self._escape(*self._read(reads.Member, old, name))
            self._memos.property_read(old, name)
            return False
        children = [each for each in self._read(reads.Attribute, old, name) if each is not Absent]
        own, member = reads.attribute_parts(old, name)
        result = member if own is Absent else own
        binds = (is_class or own is Absent) and _is_descriptor(result, is_class)
        is_shadowed = own is not Absent and member is not Absent
        if (
            binds
            and not (is_class or is_shadowed)
            and type(result) in DESCRIPTORS
            and is_opaque(cls)
        ):
            children = []  # They are its native class, whose members have traps once it escapes.
        if binds or is_shadowed or reads.has_own_look_up(old, result is Absent):
            self._escape(*children)
            if binds and not is_class and type(result) not in _BLIND_TO_THE_CLASS:
                self._escape(*self._read(reads.ClassOf, old))
            return False
        self.found(result, children, value, site)
        return result is not Absent or not objects.is_native(cls) or cls in _TRANSPARENT

    def members_taken(self, cls: type | None, members: Value) -> None:
        is_by_key = all(
            use[0] in (Use.ITEM, Use.CONTAINS) or use[:2] == (Use.ATTRIBUTE, "get")
            for use in members.uses
        )
        if not is_by_key:
            self._ledger.ask(MembersListed(cls))

    def local(self, variable: Value, line: int, site: Site) -> object:
        """What a local variable is about to give on this line, or Absent if we cannot tell."""
        code, analysis = site.code, bytecode.analyse(site.code)
        if variable.origin is not Origin.LOCAL or not site.frame or site.frame.f_lineno != line:
            return Absent
        is_steady = line not in analysis.stores.get(variable.name, ())
        # Before Python 3.13, to read a frame's variables rewrites the dict that `locals` gave out.
        if not is_steady or self.shows_its_locals(code):
            return Absent
        if variable.name in code.co_cellvars or variable.name in code.co_freevars:
            return Absent
        self.locals_read += 1
        return site.frame.f_locals.get(variable.name, Absent)

    def key(self, key: Value, line: int, site: Site) -> object:
        """What the key is about to be, or Absent if we cannot tell, or could not store it."""
        if key.origin is Origin.CONSTANT:
            found = key.name
        elif key.origin is Origin.GLOBAL and key.name == "__name__":
            found = site.namespace.get("__name__", Absent)
        else:
            found = self.local(key, line, site)
        parts = found if type(found) is tuple else (found,)
        is_plain = all(type(part) in (str, int, bool, type(None)) for part in parts)
        return found if is_plain else Absent

    def _by_key(self, old: Any, site: Site, key: Value, result: Value | None, line: int) -> bool:
        """With no result, it is only asked whether the key is there."""
        if type(old) is not dict and not (type(old) is list and result):
            return False
        found: Any = self.key(key, line, site)
        self._note_local_key(old, key, site)
        if found is Absent and type(old) is dict:
            return self._by_class(old, self.local(key, line, site), result)
        known = self._keys.setdefault(id(old), set())
        if (
            found is Absent
            or len(known) > _MAX_KEYS
            or (type(old) is list and type(found) is not int)
        ):
            return False
        if key.origin is Origin.LOCAL:
            known.add(found)
        is_global = type(old) is dict and type(found) is str and objects.module_name_of(old)
        if result and is_global and found in old:
            self.name(old, str(found), result, site)
            return True
        children = self._read(reads.Item if result else reads.Contains, old, found)
        if children and children[0] is not Absent:
            self.found(old[found], children, result, site)
        return True

    def _note_local_key(self, old: Any, key: Value, site: Site) -> None:
        """`show_locals` must know, since a write through the frame can change the key."""
        if key.origin is Origin.LOCAL:
            self._followed.add((id(old), id(site.code), ""))

    def _by_class(self, table: dict[Any, Any], key: object, result: Value | None) -> bool:
        """In a registry of classes. Its rows count, but what the other rows hold does not."""
        if not reads.is_plain_class(key) or key is Absent or objects.module_name_of(table):
            return False
        if id(table) not in self._registries:
            if not reads.IsRegistry.fetch(table, None, self._ledger.found.context):
                return False
            self._registries.add(id(table))
        self._read(reads.IsRegistry, table)
        self._read(reads.Contents, table)
        found = [table[key]] if result and key in table else []
        self._ledger.found.context.describer.inline(tuple(found), children := list[Any]())
        if is_guarded := all(map(self._ledger.has_reached, children)):
            self._escape(*children)
        return is_guarded

    def _use_attribute(self, old: Any, site: Site, name: str, result: Value) -> bool:
        cls = type(old)
        calls = [use[1] for use in result.uses if use[0] is Use.CALL]
        if cls is dict and name == "get" and len(calls) == len(result.uses) == 1:
            call, line = calls[0], _line_of(site)
            # Where the call spans lines, its key may be assigned before it is loaded.
            keys = call.arguments
            return bool(keys) and self._by_key(old, site, keys[0], call.result, line)
        if name in _ARRAY_FACTS and _is_array(old):
            self._read(reads.ArrayFact, old, name)
            return True
        if natives.is_standard_stream(old):
            if name not in _STREAM_MEMBERS:
                self._ledger.object_to(f"it uses {name} of a standard stream", Cause.IMPURE, old)
            return False
        has_attributes = objects.native_base(cls) in _TRANSPARENT or objects.is_module(old)
        has_attributes |= objects.is_class(old) or issubclass(cls, tuple)
        return has_attributes and self.attribute(old, name, result, site)

    def _use_item(self, old: Any, site: Site, key: Value, result: Value, line: int) -> bool:
        return self._by_key(old, site, key, result, line)

    def _use_contains(self, old: Any, site: Site, key: Value, line: int) -> bool:
        if type(old) in (set, frozenset):
            return self._without_order(old)
        return self._by_key(old, site, key, None, line)

    def _without_order(self, items: Any) -> bool:
        self._ledger.ask(Searched(items))
        return True

    def _use_truth(self, old: Any, site: Site) -> bool:
        if type(old) in (dict, list, set, frozenset):
            self._read(reads.Truth, old)
            return True
        return type(old) in (FunctionType, BuiltinFunctionType, ModuleType, type)

    def _use_variable(self, old: Any, site: Site, name: str) -> bool:
        """Follow `old` to each load of the variable, once its line has run. False if it escapes."""
        code = site.code
        if not self._is_worth_following(old) or self.shows_its_locals(code):
            return False
        if (mark := (id(old), id(code), name)) not in self._followed:
            self._followed.add(mark)
            later = site._replace(frame=None)
            for line, value in bytecode.analyse(code).loads.get(name, ()):
                self._progress.when_run(
                    code, line, functools.partial(self.follow, old, value, later)
                )
            if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
                self._ledger.note_captured(old)
            for inner in (each for each in code_facts.inner(code) if name in each.co_freevars):
                self._ledger.note_captured(old)
                if not self._use_variable(old, later._replace(code=inner), name):
                    self._escape(old)
        return True

    def _is_worth_following(self, old: Any) -> bool:
        """An instance of a watched class loses nothing by escaping."""
        cls = type(old)
        is_hooked = tiers.is_hookable(cls) and not issubclass(cls, tuple)
        return cls is not FunctionType and not is_hooked

    def _use_call(self, old: Any, site: Site, call: Call) -> bool:
        if old is globals:
            self.follow(site.namespace, call.result, site)
            return True
        if old is type and len(call.arguments) == 1:
            return self._use_type(call, site)
        if any(old is each for each in natives.FRAME_GETTERS):
            return self._use_frame_getter(old, call)
        if old is hash:
            return not call.result.uses
        if old is np.datetime64:
            return all(_is_constant_date(argument) for argument in call.arguments)
        # It may have escaped already, as a part of a type hint, with no objection.
        is_native_class = objects.is_class(old) and objects.is_native(old)
        if is_native_class and self._ledger.has_escaped(old) and (why := natives.objection(old)):
            self._ledger.object_to(why.text, why.cause, old)
        # No guard leads from the code that `eval` runs to globals that are no module's.
        has_globals = len(call.arguments) > 1 and call.arguments[1].origin is not Origin.CONSTANT
        if (old is eval or old is exec) and not (
            has_globals or objects.module_name_of(site.namespace)
        ):
            return False
        shows_locals = any(old is each for each in (locals, vars, eval, exec))
        return shows_locals and old.__name__ in site.code.co_names

    def _use_frame_getter(self, getter: Any, call: Call) -> bool:
        is_shallow = all(
            each.origin is Origin.CONSTANT and each.name in range(natives.MAX_FRAME_DEPTH + 1)
            for each in call.arguments
        )
        if is_shallow:
            self._ledger.ask(FrameReached())
        return is_shallow

    def show_locals(self, code: CodeType) -> None:
        """Other code can read its variables from now on, so we lose sight of what they hold."""
        self._shown.add(id(code))
        held = {address for address, owner, _ in self._followed if owner == id(code)}
        numbers = self._ledger.found.numbers
        self._escape(*map(self._ledger.at_address, sorted(held, key=numbers.__getitem__)))

    def shows_its_locals(self, code: CodeType) -> bool:
        return bytecode.analyse(code).shows_its_locals or id(code) in self._shown

    def _use_type(self, call: Call, site: Site) -> bool:
        for use, *rest in call.result.uses:
            is_dict = use is Use.ATTRIBUTE and rest[0] == "__dict__"
            if is_dict or (use is Use.ARGUMENT and _peek(rest[0].callee, site.namespace) is vars):
                instance = self.local(call.arguments[0], _line_of(site), site)
                cls = None if instance is Absent else type(instance)
                self.members_taken(cls, rest[1] if is_dict else rest[0].result)
        uses = call.result.uses
        return all(use[0] is Use.ATTRIBUTE and use[1] in _NAMES_OF_A_CLASS for use in uses)

    def _callee(self, call: Call, given: Any, site: Site) -> object:
        """What it calls, for as long as none of the names that lead there is assigned to."""
        names = []
        value: Value | None = call.callee
        while value is not None and value.origin in (Origin.GLOBAL, Origin.ATTRIBUTE):
            names.append(value.name)
            value = value.parent
        if not self._rebound.isdisjoint(names):
            return None
        for name in names:
            self._given.setdefault(name, {})[id(given)] = given
        return _peek(call.callee, site.namespace)

    def _use_argument(self, old: Any, site: Site, call: Call, index: int) -> bool:
        callee = self._callee(call, old, site)
        if type(callee) is FunctionType and tiers.is_watched_function(callee):
            return self._use_parameter(old, site, call, index, callee)
        if call.keywords:
            return False
        is_plain = type(old) in (dict, list, set, frozenset) or _is_array(old)
        if callee is vars and objects.is_class(old):
            self.members_taken(old, call.result)
        if callee is len and is_plain:
            self._read(reads.Length, old)
            return True
        if callee is isinstance or callee is issubclass:
            metaclass = type(_peek(call.arguments[-1], site.namespace))
            if is_plain and (not issubclass(metaclass, type) or tiers.is_watched_class(metaclass)):
                self._ledger.ask(Tested(old))
            return is_plain or natives.name_of(old) is not None
        if callee is sorted and type(old) in (set, frozenset):
            return self._without_order(old)
        if (callee is getattr or callee is hasattr) and index == 0 and len(call.arguments) > 1:
            word = self.key(call.arguments[1], _line_of(site), site)
            self._note_local_key(old, call.arguments[1], site)
            result = call.result if callee is getattr else Value()
            return type(word) is str and self._use_attribute(old, site, word, result)
        return False

    def _use_parameter(
        self, old: Any, site: Site, call: Call, index: int, callee: FunctionType
    ) -> bool:
        # In a class body the name may be a local one.
        if not site.code.co_flags & inspect.CO_OPTIMIZED:
            return False
        code, namespace = callee.__code__, objects.globals_of(callee)
        count = len(call.arguments) - len(call.keywords)
        named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        name = call.keywords[index - count] if index >= count else None
        name = None if name in named[: code.co_posonlyargcount] else name  # It goes to `**`.
        name = named[index] if index < min(count, code.co_argcount) else name
        is_followable = name in named and libraries.kind_of_code(code, namespace) is not Kind.PURE
        return is_followable and self._use_variable(old, Site(code, namespace, callee), str(name))

    def _use_element(self, old: Any, site: Site, whole: Value) -> bool:
        """A native class may be named in `isinstance(x, (A, B))` and never be called."""
        return natives.name_of(old) is not None and all(
            use[0] is Use.ARGUMENT and self._callee(use[1], old, site) is isinstance
            for use in whole.uses
        )


_USES: dict[Use, Callable[..., bool]] = {
    Use.ESCAPE: lambda *_: False,
    Use.ATTRIBUTE: Flow._use_attribute,
    Use.ITEM: Flow._use_item,
    Use.CONTAINS: Flow._use_contains,
    Use.TRUTH: Flow._use_truth,
    Use.VARIABLE: Flow._use_variable,
    Use.CALL: Flow._use_call,
    Use.ARGUMENT: Flow._use_argument,
    Use.ELEMENT: Flow._use_element,
}
_TRANSPARENT = (object, SimpleNamespace, FunctionType, threading.local)
"""Native classes that keep attributes in the usual way."""
_BLIND_TO_THE_CLASS = (FunctionType, property, staticmethod)


def result_of_read(frame: FrameType, name: str) -> Value | None:
    """What the frame is about to get, if it asks for this attribute itself."""
    analysis = bytecode.analyse(frame.f_code)
    if (value := analysis.attributes.get(frame.f_lasti)) and value.name == name:
        return value
    call = analysis.calls.get(frame.f_lasti)
    return call.result if call and _peek(call.callee, frame.f_globals) is getattr else None


def may_iterate(value: Value, site: Site) -> bool:
    return value.origin is Origin.CONSTANT or not all(
        kind in (Use.TRUTH, Use.CONTAINS)
        or (kind is Use.ARGUMENT and _peek(rest[0].callee, site.namespace) is len)
        for kind, *rest in value.uses
    )


def _line_of(site: Site) -> int:
    return site.frame.f_lineno if site.frame else 0


def _is_array(old: object) -> bool:
    return type(old) in (np.ndarray, np.memmap) or objects.own_name(type(old)) == "ArrayImpl"


def _is_constant_date(argument: Value) -> bool:
    is_constant = argument.origin is Origin.CONSTANT
    return is_constant and str(argument.name).strip().lower() not in ("now", "today")


def _is_probe(package: dict[str, Any], value: Value | None, site: Site) -> bool:
    """Whether the answer shows if a submodule has been imported, as that of `hasattr` does."""
    return (
        "__path__" in package
        and "__getattr__" not in package
        and (value is None or value.origin is not Origin.ATTRIBUTE)
        and tiers.of_code(site.code, site.namespace) is tiers.Tier.WATCHED
    )


def _is_descriptor(value: object, is_on_class: bool) -> bool:
    if is_on_class and type(value) in (FunctionType, staticmethod):
        return False
    return objects.class_member(type(value), "__get__")[0] is not None


def _peek(value: Value, namespace: dict[str, Any]) -> object:
    """What `name.a.b` is, through modules. Its own instructions see to its guards."""
    if value.origin is Origin.GLOBAL:
        return namespace.get(value.name, (objects.loaded("builtins") or {}).get(value.name))
    owner = value.parent and _peek(value.parent, namespace)
    return objects.own_dict(owner).get(value.name) if objects.is_module(owner) else None
