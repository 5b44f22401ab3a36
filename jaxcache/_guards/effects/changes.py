"""Rule 6: did the call leave everything as it found it?"""

import marshal
import operator
import threading
from collections.abc import Container, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from jaxcache._base.errors import Declined
from jaxcache._guards import objects
from jaxcache._guards.digest import definitions, settings
from jaxcache._guards.digest.describer import Describer
from jaxcache._guards.effects import output
from jaxcache._guards.model.object_reads import Cell
from jaxcache._guards.model.read_set import ReadSet, fetch, is_same
from jaxcache._guards.policy import libraries, natives


class Surroundings(NamedTuple):
    """The state in trusted code that a call can change where no guard sees it."""

    generators: list[tuple[Any, object]]
    filters: list[Any]
    settings: dict[str, str]

    @classmethod
    def now(cls) -> "Surroundings":
        states = [(each, _state_of(each)) for each in natives.global_generators()]
        return cls(states, output.user_filters(), settings.current())

    def has_drawn(self, held_a_generator: bool) -> bool:
        # Native code can draw unseen. But if another thread runs, the draw is more likely its own.
        threads = (each for each in threading.enumerate() if not each.name.startswith("jaxcache"))
        may_be_ours = held_a_generator or len(list(threads)) == 1
        return may_be_ours and any(_state_of(each) != state for each, state in self.generators)

    def changed(self) -> list[str]:
        names = [name for name, value in settings.current().items() if value != self.settings[name]]
        # By identity, since adding a filter that is there changes nothing in this run alone.
        filters = output.user_filters()
        is_same = filters == self.filters and all(map(operator.is_, filters, self.filters))
        return names + ["the warning filters"] * (not is_same)


def _state_of(generator: Any) -> object:
    is_numpys = hasattr(generator, "get_state")
    return _comparable(generator.get_state(legacy=False)) if is_numpys else generator.getstate()


def _comparable(state: Any) -> object:
    if type(state) is dict:
        return {name: _comparable(value) for name, value in state.items()}
    return state.tobytes() if type(state) is np.ndarray else state


def changed_guards(found: ReadSet) -> Iterator[int]:
    """Each guard was read before the call could change its value. So read them all again."""
    before, after = found.context.describer, Describer(found.context.describer.framework)
    after.array_digests.update(  # JAX's arrays cannot change.
        item for item in before.array_digests.items() if not isinstance(item[1][0], np.ndarray)
    )
    for index, (kind, *_) in enumerate(found.guards):
        if kind.is_state and moved(found, index, after) and not is_filled_on_use(found, index):
            yield index


def is_filled_on_use(found: ReadSet, index: int) -> bool:
    kind, number, key, _ = found.guards[index]
    subject, wanted = found.subject(number), libraries.Kind.FILLED_ON_USE
    if kind is Cell:
        return definitions.kind_of_cell(subject, key) is wanted
    if type(subject) is FunctionType:
        return libraries.kind_of_code(subject.__code__, objects.globals_of(subject)) is wanted
    if type(subject) is not dict:
        return False
    holder = found.subject(found.guards[found.found_by[number]].subject)
    cls = holder if objects.is_class(holder) else type(holder)
    names = (name for name in libraries.LAST_WORDS if objects.class_member(cls, name)[1] is subject)
    return any(libraries.kind_of_attribute(cls, name) is wanted for name in names)


def moved(found: ReadSet, index: int, describer: Describer) -> tuple[bytes, list[Any]] | None:
    """The guard's value now, if it has changed."""
    kind, subject, key, _ = found.guards[index]
    context = found.context
    if describer is not context.describer:
        context = context._replace(describer=describer)
    try:
        value = fetch(kind, found.subject(subject), key, context)
    except Declined:
        return b"", []
    return None if is_same(value, found.values[index]) else value


def changed_attributes(
    instance: object, before: dict[Any, Any], filled: Container[tuple[int, str]]
) -> Iterator[str]:
    """A write through `object.__setattr__` passes the hook. `filled` are cached properties."""
    now = objects.attributes(instance)
    for name in now | before:
        new, old = now.get(name, ()), before.get(name, [])
        if new is old or (id(instance), name) in filled or _is_same_atom(new, old):
            continue
        if libraries.kind_of_attribute(type(instance), name) is not libraries.Kind.UNREAD:
            yield name


def _is_same_atom(new: Any, old: Any) -> bool:
    are_atoms = objects.is_atom(type(new)) and type(old) is type(new)
    return are_atoms and marshal.dumps(new, 2) == marshal.dumps(old, 2)
