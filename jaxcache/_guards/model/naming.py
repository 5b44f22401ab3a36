"""What a guard reads, as the code would spell it: `cfg.model.depth`."""

from types import FunctionType
from typing import Any

from jaxcache._guards import objects
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model.read import NO_SUBJECT, Read
from jaxcache._guards.model.read_set import ReadSet

_MAX_STEPS = 8


def label(found: ReadSet, kind: type[Read], subject: int, key: Any) -> str:
    if kind is reads.RootValue:
        return found.context.roots[key].label
    if not kind.template:
        return label_of(found, subject)
    owner = found.subject(subject)
    return kind.template.format(
        key=key,
        path=path_to(found, subject) if subject != NO_SUBJECT else "",
        module=objects.short_name(owner) if kind is reads.Global else "",
        function=owner.__code__.co_qualname if type(owner) is FunctionType else "",
    )


def label_of(found: ReadSet, number: int) -> str:
    """The name of an object."""
    kind, subject, key, _ = found.guards[found.found_by[number]]
    is_variable = kind in (reads.RootValue, reads.Global, reads.Cell)
    return label(found, kind, subject, key) if is_variable else path_to(found, number)


def path_to(found: ReadSet, number: int, steps: int = _MAX_STEPS) -> str:
    value = found.objects[number]
    if objects.is_class(value):
        return objects.class_name(value)[1]
    kind, subject, key, _ = found.guards[found.found_by[number]]
    if kind is reads.RootValue:
        return found.context.roots[key].name
    if not steps:
        return "..."
    start = path_to(found, subject, steps - 1) if subject != NO_SUBJECT else ""
    if kind.step:
        return kind.step.format(key=key, path=start)
    owner = found.subject(subject)
    if type(owner) is dict:
        keys = (key for key, item in owner.items() if item is value and type(key) is str)
        return next((f"{start}[{key!r}]" for key in keys), start)
    own = objects.members(owner) if objects.is_class(owner) else objects.attributes(owner)
    return next((f"{start}.{name}" for name, item in own.items() if item is value), start)
