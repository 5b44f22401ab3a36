"""Rule 2: the kinds of read from an object."""

import sys
from types import FunctionType, MemberDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from jaxcache._base.objections import Cause
from jaxcache._guards import objects
from jaxcache._guards.digest import code, definitions, tokens, whole
from jaxcache._guards.model.read import Context, Read
from jaxcache._guards.objects import Absent
from jaxcache._guards.policy import libraries

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__init_subclass__", "__class_getitem__")
# Taken now, since a watch puts traps in their places.
_ANNOTATION_FIELDS = [vars(FunctionType).get(name) for name in ("__annotate__", "__annotations__")]


class RootValue(Read):
    is_state = False

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        root = context.roots[key]
        return whole.digest(root.value, context.describer) if root.is_whole else root.value


class Contents(Read):
    """All in a container, a definition or a trusted object."""

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return context.describer.contents(subject)


class Remainder(Read):
    """All that `Contents` leaves out, for an object that cannot be hooked."""

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return whole.remainder(subject)


class Attributes(Read):
    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return definitions.attributes(subject)


class Attribute(Read):
    """What the object and its class have under a name, and whether code takes part."""

    template = "{path}.{key}"
    step = "{path}.{key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        own, member = attribute_parts(subject, key)
        return own, member, has_own_look_up(subject, own is Absent and member is Absent)


class Member(Read):
    """What an instance's class has under a name."""

    template = "{path}.{key}"
    step = "{path}.{key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return objects.class_member(type(subject), key)[1]


class Slots(Read):
    """The values of all slots, which their descriptors give out past any hook."""

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        found = dict(definitions.attributes(subject))
        names = (name for cls in objects.mro(type(subject)) for name, _ in objects.slots(cls))
        return tuple(found.get(name, Absent) for name in names)


class NativeField(Read):
    """A field of an object whose state is in native code."""

    template = "{path}.{key}"
    step = "{path}.{key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        try:
            return objects.class_member(type(subject), key)[1].__get__(subject, type(subject))
        except AttributeError:
            return Absent


class ModuleName(Read):
    """Anyone's import binds a submodule, so that counts as absent here, and by its own import."""

    template = "{path}.{key}"
    step = "{path}.{key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        namespace = objects.own_dict(subject)
        if is_submodule(namespace, key) or key not in namespace:
            return Absent, "__getattr__" in namespace
        return namespace[key]


class IsBound(Read):
    """Whether a package has a name, as `hasattr` shows of a submodule once it is imported."""

    template = "{path}.{key}"
    is_state = False

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return key in objects.own_dict(subject)


class Namespace(Read):
    step = "{path}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return objects.own_dict(subject)


class Global(Read):
    template = "global {key} in {module}"
    step = "{key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        if key in subject:
            return subject[key]
        builtins = subject.get("__builtins__", sys.modules["builtins"])
        return (builtins if type(builtins) is dict else objects.own_dict(builtins)).get(key, Absent)


class Cell(Read):
    template = "closure variable {key} of {function}"
    step = "{key}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return definitions.cell(subject, key)


class Closure(Read):
    """The cells themselves, which a callback may share with the function."""

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return subject.__closure__


class Code(Read):
    """The bytecode of a function that runs, and its globals."""

    template = "the function {function}"
    is_state = False

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return code.digest(subject.__code__), objects.globals_of(subject)


class Item(Read):
    template = "{path}[{key!r}]"
    step = "{path}[{key!r}]"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        if type(subject) is list:
            return subject[key] if -len(subject) <= key < len(subject) else Absent
        return subject.get(key, Absent)


class Contains(Read):
    template = "{path}[{key!r}]"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return key in subject


class IsRegistry(Read):
    """Whether a dict's keys are classes, or plain values that no class equals."""

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return all(map(is_plain_class, objects.keys_of(subject)))


class Length(Read):
    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return len(subject)


class Truth(Read):
    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return bool(subject)


class SetOrder(Read):
    template = "the order of the set {path} (set PYTHONHASHSEED, or sort it)"
    cause = Cause.SET_ORDER

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        base: Any = frozenset if issubclass(type(subject), frozenset) else set
        return b"".join(map(tokens.sort_key, base.__iter__(subject)))


class ArrayFact(Read):
    """The shape, dtype or the like, without the data."""

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return getattr(subject, key)


class ArrayBase(Read):
    """The base of a view, which holds more than the view shows."""

    template = "{path}.base"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return vars(np.ndarray)["base"].__get__(subject)


class ClassOf(Read):
    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return objects.class_of(subject)


class Bases(Read):
    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return objects.mro(subject)


class Outline(Read):
    """What decides how an instance answers to the interpreter: its class's special methods."""

    template = "the class {path}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        special = tuple(
            (name, member if _is_method(member) else member is None)
            for name, member in objects.members(subject).items()
            if name[:2] == "__"
            and name not in definitions.CLASS_NOISE
            and name not in _CONSTRUCTORS
        )
        return special, definitions.virtual_relatives(subject)


class IsPytree(Read):
    template = "the registration of {path} as a pytree"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        cls = subject if objects.is_class(subject) else type(subject)
        is_settled = libraries.kind_of_class(cls) is libraries.Kind.REGISTERS_ITSELF
        return is_settled or context.describer.framework.is_pytree(cls)


class Annotations(Read):
    """From Python 3.14 they are a function, which is watched if anyone asks for them."""

    template = "an annotation of {path}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        if type(subject) is FunctionType:
            lazy, eager = _ANNOTATION_FIELDS
            return (lazy and lazy.__get__(subject)) or tuple(eager.__get__(subject).items())  # type: ignore[union-attr]
        own = objects.members(subject)
        found = own.get("__annotations__") or own.get("__annotations_cache__")
        lazy = own.get("__annotate_func__") or own.get("__annotate__")
        return lazy or (tuple(found.items()) if type(found) is dict else ())


class Docstring(Read):
    template = "the docstring of {path}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return definitions.doc(subject)


class Scopes(Read):
    """The attributes that are set, of an object of `libraries.Kind.SCOPES`."""

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return tuple(
            (name, value)
            for name, value in sorted(objects.attributes(subject).items())
            if not (value is None or _is_empty_stack(value) or (value is False and name in key))
        )


class IsLocked(Read):
    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return subject.locked()


class Stream(Read):
    template = "the stream {path}"

    @staticmethod
    def fetch(subject: Any, key: Any, context: Context) -> object:
        return subject.encoding, subject.errors, subject.isatty()


def is_plain_class(value: object) -> bool:
    return objects.is_class(value) and objects.hashes_by_identity(type(value))


def is_submodule(namespace: dict[str, Any], name: str) -> bool:
    value = namespace.get(name)
    return (
        objects.is_module(value) and sys.modules.get(f"{namespace.get('__name__')}.{name}") is value
    )


def attribute_parts(owner: Any, name: str) -> tuple[object, object]:
    """What the object itself has under the name, and what its class has."""
    member = objects.class_member(objects.class_of(owner), name)[1]
    if objects.is_class(owner):
        return objects.class_member(owner, name)[1], member
    if type(member) is MemberDescriptorType or type(member).__name__ == "_tuplegetter":
        try:
            return member.__get__(owner), Absent
        except AttributeError:
            return Absent, Absent
    own = dict.get(objects.own_dict(owner), name, Absent)
    is_hidden = own is not Absent and objects.class_member(type(member), "__set__")[0] is None
    return own, Absent if is_hidden else member


def has_own_look_up(owner: object, is_absent: bool) -> bool:
    """Whether its class's `__getattribute__`, or for an absent name its `__getattr__`, will run."""
    cls = objects.class_of(owner)
    if type(objects.class_member(cls, "__getattribute__")[1]) is not WrapperDescriptorType:
        return True
    return is_absent and objects.class_member(cls, "__getattr__")[0] is not None


def _is_method(member: object) -> bool:
    return callable(member) or objects.class_member(type(member), "__get__")[0] is not None


def _is_empty_stack(value: Any) -> bool:
    return type(value) is list and (not value or (len(value) == 1 and _is_empty_stack(value[0])))
