"""Which code is JAX's own, and a digest that changes when any of it is edited or replaced."""

import functools
import gc
import hashlib
import itertools
import marshal
import operator
import sys
from types import FunctionType
from typing import Any

from jaxcache._base.errors import Declined
from jaxcache._base.snapshot import DictSnapshot, FunctionSnapshot

# JAX binds names from these, besides the standard library. jaxcache's own hooks change no module.
_BORROWED = {"jax", "jaxlib", "jaxcache", "numpy", "scipy", "ml_dtypes", "opt_einsum", "absl"}
_BORROWED |= {"etils", "flatbuffers", "typing_extensions", "pathlib_abc"}
# Profilers and test tools wrap the functions of these modules, which no lowering rule calls.
_NOT_FOR_LOWERING = (
    *("compiler", "compilation_cache", "cache_key", "monitoring", "profiler", "traceback_util"),
    *("distributed", "clusters"),
)
_code, _place = operator.attrgetter("__code__"), operator.attrgetter("co_name", "co_firstlineno")


@functools.cache
def namespaces() -> dict[int, dict[str, Any]]:
    """By address, the globals of the private modules that `import jax` loads.

    Others, such as Pallas's, are not in every process. Their rules count as a library's do.
    """
    names = list(sys.modules)
    # A module moves to the end when its import is done. `jaxcache run` gets here just before that.
    count = names.index("jax") if names.index("jax") > names.index("jax._src.core") else None
    loaded = sorted(name for name in names[:count] if name.startswith("jax._src."))
    return {id(vars(sys.modules[name])): vars(sys.modules[name]) for name in loaded}


def values_of(*classes: type) -> list[Any]:
    """The instances of these that JAX's modules hold, each once, in one order for all processes."""
    values = gc.get_referents(*namespaces().values())
    kinds = {kind for kind in set(map(type, values)) if issubclass(kind, classes)}
    found = list(itertools.compress(values, map(kinds.__contains__, map(type, values))))
    return list(dict(zip(map(id, found), found, strict=True)).values())


def is_own(function: FunctionType) -> bool:
    module = str(function.__globals__.get("__name__"))
    return id(function.__globals__) in namespaces() or module.startswith("jaxlib.")


@functools.cache
def files() -> bytes:
    """A version does not tell a checkout of JAX from the same one with an edit."""
    digest = hashlib.sha256()
    for namespace in namespaces().values():
        if path := namespace.get("__file__"):
            with open(path, "rb", buffering=0) as file:
                digest.update(file.readall())
    return digest.digest()


class Functions:
    """The functions that JAX's modules hold now. A lowering rule may call any of them."""

    def __init__(self) -> None:
        used = [
            each
            for each in namespaces().values()
            if each["__name__"].split(".")[2] not in _NOT_FOR_LOWERING
        ]
        self._names = DictSnapshot(used)
        values = gc.get_referents(*used)
        kinds = set(map(type, values))
        wrappers = {kind for kind in kinds if kind.__name__ in ("partial", "PjitFunction")}
        strangers = {kind for kind in kinds if _is_strange_callable(kind)}
        self._patch = next((each for each in values if type(each) in strangers), None)
        wanted = map({FunctionType, *wrappers}.__contains__, map(type, values))
        inner = map(_unwrapped, itertools.compress(values, wanted))
        functions = [each for each in inner if type(each) is FunctionType]
        homes = {id(each.__globals__): each for each in functions}
        for function in homes.values():
            if not _is_borrowed(function.__globals__.get("__name__")):
                self._patch = function
        # One of our hooks counts as what it wraps, so that it does not matter when it was put in.
        own = namespaces()
        functions = [each if id(each.__globals__) in own else _hooked(each) for each in functions]
        functions = [each for each in functions if each and id(each.__globals__) in own]
        self._bodies = FunctionSnapshot(list(dict.fromkeys(functions)))
        places = list(map(_place, map(_code, functions)))
        self._digest = hashlib.sha256(marshal.dumps(places, 2)).digest()

    def digest(self) -> bytes:
        if self._patch is not None:
            name = getattr(self._patch, "__qualname__", type(self._patch).__name__)
            raise Declined(f"one of JAX's private functions is replaced by {name}")
        return self._digest

    def is_current(self) -> bool:
        changes = self._names.changes()
        is_rebound = any(callable(old) or callable(new) for _, old, new in changes)
        return not is_rebound and self._bodies.is_current()


_latest: list[Functions] = []


def functions() -> Functions:
    if not (_latest and _latest[0].is_current()):
        _latest[:] = [Functions()]
    return _latest[0]


def _unwrapped(value: Any) -> Any:
    while type(value).__name__ in ("partial", "PjitFunction"):
        value = value.func if type(value) is functools.partial else value._fun
    return value


def _hooked(function: FunctionType) -> Any:
    while str(function.__globals__.get("__name__")).startswith("jaxcache."):
        function = getattr(function, "__wrapped__", None)  # type: ignore[assignment]
        if type(function) is not FunctionType:
            return None
    return function


def _is_borrowed(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in _BORROWED or (package in sys.stdlib_module_names and package != "unittest")


def _is_strange_callable(kind: type) -> bool:
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    is_native = kind.__module__ in ("nanobind", "pybind11_builtins")
    return is_callable and not (is_native or _is_borrowed(kind.__module__))
