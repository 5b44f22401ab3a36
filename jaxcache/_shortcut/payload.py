"""Rule 7: stores how to call an executable: its output tree, its callbacks and its constants.

Whatever the guards found is stored as its number, and so comes back as the loading process's own
live object. Only what the trace itself made is copied, as `copies` allows.
"""

import functools
import importlib
import io
import pickle
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcache._adapter import jaxprs, programs
from jaxcache._adapter import values as jax_values
from jaxcache._adapter.programs import CallingConvention
from jaxcache._base.errors import Declined, describe_error
from jaxcache._base.objections import Cause
from jaxcache._base.signals import unless_signalled
from jaxcache._guards import objects
from jaxcache._guards.digest import arrays
from jaxcache._guards.effects.output import Output
from jaxcache._guards.model.object_reads import Closure
from jaxcache._guards.model.read_set import ReadSet
from jaxcache._shortcut import copies

MAX_COPIED_BYTES = 2**28


def dumps(convention: CallingConvention, outputs: Sequence[Output], found: ReadSet) -> bytes:
    """It may add guards, which find the closure cells that new functions share with old ones."""
    file = io.BytesIO()
    pickler = _Pickler(file, found)
    constants = [_constant(constant, found) for constant in convention.constants]
    for what, value, require_copyable in (
        ("the structure of its result", convention.out_tree, copies.require_copyable_result),
        ("a callback", convention.host_callbacks, pickler.require_unshared),
        ("its signature", (convention.fields, convention.targets, outputs), id),
        ("its constants", constants, id),
    ):
        try:
            pickler.add(value, require_copyable)
        except Declined:
            raise
        except unless_signalled(Exception) as error:
            text = f"{what} cannot be stored ({describe_error(error)})"
            raise Declined(text, Cause.UNCOPYABLE) from None
    if file.tell() > MAX_COPIED_BYTES:
        text = "it computes more than 256 MiB of constants while it is traced"
        raise Declined(text, Cause.LIMIT)
    return file.getvalue()


def loads(data: bytes, found: ReadSet) -> tuple[CallingConvention, list[Output]]:
    unpickler = _Unpickler(io.BytesIO(data), found)
    out_tree, callbacks, (fields, targets, outputs), constants = (
        unpickler.load() for _ in range(4)
    )
    constants = [make(*args) for make, *args in constants]
    return CallingConvention(fields, out_tree, targets, callbacks, constants), list(outputs)


def _constant(value: Any, found: ReadSet) -> tuple[Any, ...]:
    """How to make this hidden argument again. JAX passes a copy or a cast of the user's array."""
    if id(value) in found.numbers:
        return _same, value
    if not isinstance(value, np.ndarray):
        return jax_values.from_host, jax_values.to_host(value), jax_values.key_impl(value)
    value = np.asarray(value)
    digest = arrays.content_digest(value)
    for source, known in found.context.describer.array_digests.values():
        is_candidate = isinstance(source, np.ndarray) and id(source) in found.numbers
        if is_candidate and source.shape == value.shape and source.dtype.kind == value.dtype.kind:
            if source.dtype != value.dtype:
                known = arrays.content_digest(np.asarray(source, value.dtype))
            if known == digest:
                return np.asarray, source, value.dtype
    return _same, value


def _same(value: Any) -> Any:
    return value


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, found: ReadSet) -> None:
        super().__init__(file, protocol=5)
        self._found = found
        self._jaxprs: dict[int, tuple[int, bytes]] = {}
        self._require_copyable: Callable[[Any], object] = id

    def add(self, value: object, require_copyable: Callable[[Any], object]) -> None:
        self._require_copyable = require_copyable
        try:
            self.dump(value)
        finally:
            self._require_copyable = id

    @functools.cached_property
    def _owners(self) -> dict[int, int]:
        """For each cell of an old function, the function's number."""
        functions = (
            item for item in enumerate(self._found.objects) if type(item[1]) is types.FunctionType
        )
        return {id(cell): number for number, f in functions for cell in f.__closure__ or ()}

    @functools.cached_property
    def _bases(self) -> set[int]:
        old = (each for each in self._found.objects if isinstance(each, np.ndarray))
        return {id(each if each.base is None else each.base) for each in old}

    @functools.cached_property
    def _namespaces(self) -> dict[int, object]:
        instances = (each for each in self._found.objects if not objects.is_class(each))
        return {id(namespace): namespace for namespace in map(objects.own_dict, instances)}

    def require_unshared(self, value: Any) -> None:
        """A callback cannot do with a copy of an object that the rest of the program can change."""
        what = ""
        if type(value) is dict and id(value) in self._namespaces:
            what = "the attributes of an object"
        elif isinstance(value, np.ndarray) and id(value.base) in self._bases:
            what = "a view of an array"
        elif id(value) in self._found.context.memoized and not isinstance(value, jax.Array):
            what = "" if copies.is_found_by_name(value) else f"a memoized {type(value).__name__}"
        if what:
            raise Declined(f"a callback reaches mutable state ({what})", Cause.UNCOPYABLE)

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) in (str, int, tuple):
            return None
        numbers = self._found.numbers
        if type(value) is types.CellType and id(value) not in numbers and id(value) in self._owners:
            self._found.read(Closure, self._owners[id(value)], None)
        if (number := numbers.get(id(value))) is not None:
            return "live", number
        if programs.is_singleton_type(type(value)):
            module = sys.modules[type(value).__module__]
            name = next((name for name, item in vars(module).items() if item is value), None)
            return ("global", module.__name__, name) if name else None
        if type(value).__name__ in ("PjitFunction", "custom_jvp", "custom_vjp", "CachedFunction"):
            place = (getattr(value, "__module__", None), getattr(value, "__name__", None))
            if objects.find(*place) is value:  # A copy would not compare equal.
                return "global", *place
        if jaxprs.is_jaxpr(value) and self._require_copyable is copies.require_copyable_result:
            return "jaxpr", *self._jaxpr(value)
        if (handle := programs.handle_of(value)) is None:
            self._require_copyable(value)
        return handle

    def _jaxpr(self, jaxpr: Any) -> tuple[int, bytes]:
        """Equinox keeps a closure as one. Its parts are not compared, as a callback's are not."""
        if id(jaxpr) not in self._jaxprs:
            inner = _Pickler(file := io.BytesIO(), self._found)
            inner.add(jaxpr, inner.require_unshared)
            self._jaxprs[id(jaxpr)] = len(self._jaxprs), file.getvalue()
        return self._jaxprs[id(jaxpr)]

    def reducer_override(self, value: Any) -> Any:
        return copies.reduce(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: io.BytesIO, found: ReadSet) -> None:
        super().__init__(data)
        self._found = found
        self._jaxprs: dict[int, Any] = {}

    def persistent_load(self, handle: tuple[Any, ...]) -> Any:
        if handle[0] == "live":
            return self._found.objects[handle[1]]
        if handle[0] == "jaxpr":
            if handle[1] not in self._jaxprs:
                self._jaxprs[handle[1]] = _Unpickler(io.BytesIO(handle[2]), self._found).load()
            return self._jaxprs[handle[1]]
        if handle[0] == "global":
            return getattr(importlib.import_module(handle[1]), handle[2])
        return programs.from_handle(*handle)
