"""Rule 1: trusted code counts by being unpatched."""

import functools
import gc
import hashlib
import itertools
import marshal
import operator
import sys
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType
from typing import Any

from jaxcache._base.errors import Declined
from jaxcache._base.snapshot import DictSnapshot, FunctionSnapshot
from jaxcache._guards import objects, patches
from jaxcache._guards.digest import sources
from jaxcache._guards.objects import ATOMS
from jaxcache._guards.policy import tiers
from jaxcache._guards.policy.tiers import Tier

Tables = Callable[[], list[tuple[str, dict[Any, Any]]]]

_NAMED_TYPES = frozenset(
    {
        "PjitFunction",
        "builtin_function_or_method",
        "_ArrayFunctionDispatcher",
        "ufunc",
        "Intercepted",
    }
)
_defaults, _keyword_defaults, _name, _code, _line, _path = map(
    operator.attrgetter,
    ("__defaults__", "__kwdefaults__", "__name__", "__code__", "co_firstlineno", "co_filename"),
)


class Bindings:
    """The code that is bound in some modules, in their classes and in JAX's tables of rules.

    JAX has tens of thousands of names, so the values go by their order, and are read with `map`.
    """

    def __init__(self, modules: Iterable[str], tables: Tables) -> None:
        self.foreign: list[tuple[str, object]] = []
        """The patches that are watched code, each with its name."""
        self._namespaces = [objects.own_dict(sys.modules[name]) for name in modules]
        self._tokens: dict[int, object] = {}
        values = gc.get_referents(*self._namespaces)
        kinds = list(map(type, values))
        distinct = set(kinds)  # Those of JAX's values hash in the usual way.
        is_class = {cls for cls in distinct if issubclass(cls, type)}
        is_other = {cls for cls in distinct - is_class if _is_callable(cls)} - {FunctionType}
        classes = self._classes(list(itertools.compress(values, map(is_class.__contains__, kinds))))
        self._all_functions: list[Any] = []
        # Some classes are filled from sets, so their order is of no use.
        facts: list[object] = [
            self._functions(values, list),
            self._functions(gc.get_referents(*classes), sorted),
        ]
        is_named = {cls for cls in is_other if cls.__name__ in _NAMED_TYPES}
        named = itertools.compress(values, map(is_named.__contains__, kinds))
        facts.append(" ".join(map(_name, named)))
        others = itertools.compress(values, map((is_other - is_named).__contains__, kinds))
        facts.append([self._tokens.get(id(each)) or self._token(each, "") for each in others])
        own, found = set(map(id, values)), tables()
        for name, table in found:
            rows = (
                row for row in list(table.items()) if id(row[0]) in own and not _is_ours(row[1])
            )
            facts += [(key.name, self._token(rule, f"{name}[{key.name}]")) for key, rule in rows]
        self._namespaces += classes + [table for _, table in found]
        self.digest = hashlib.sha256(marshal.dumps(facts, 2)).hexdigest()[:32]
        self._own, self._names = own, DictSnapshot(self._namespaces)
        self._bodies = FunctionSnapshot(self._all_functions)

    def is_current(self) -> bool:
        """An import binds a submodule, and adds rules for its own primitives. Neither counts."""
        for key, old, new in self._names.changes():
            is_rule = type(key) is not str
            if id(key) in self._own if is_rule else callable(old) or callable(new):
                return False
        return self._bodies.is_current()

    def _classes(self, found: list[type]) -> list[dict[str, Any]]:
        """The dicts of those that are written in the package."""
        homes = (str(self._namespaces[-1].get("__name__")).partition(".")[0], "numpy")
        own = []
        for cls in dict(zip(map(id, found), found, strict=True)).values():
            if cls.__flags__ & patches.HEAP_TYPE:
                module = objects.class_name(cls)[0]
                if module.startswith(homes):
                    own.append(cls)
                elif not _is_borrowed(module) and tiers.is_watched_class(cls):
                    self.foreign.append((cls.__name__, cls))
        return gc.get_referents(*map(type.__dict__["__dict__"].__get__, own))

    def _functions(self, values: list[Any], arrange: Callable[[Iterable[Any]], Any]) -> object:
        functions: list[Any] = [value for value in values if type(value) is FunctionType]
        codes = list(map(_code, functions))
        paths = list(map(_path, codes))
        odd = {
            path
            for path in set(paths)
            if path.startswith(tiers.OWN_FOLDER) or tiers.of_file(path) is Tier.WATCHED
        }
        odd -= {"<string>"}  # As a dataclass makes them.
        for index in itertools.compress(range(len(paths)), map(odd.__contains__, paths)):
            functions[index] = self._unless_foreign(functions[index], functions[index].__name__)
            codes[index] = getattr(functions[index], "__code__", None)
        functions, codes = list(filter(None, functions)), list(filter(None, codes))
        self._all_functions += (distinct := dict.fromkeys(functions))
        defaults = [*filter(None, map(_defaults, distinct))]
        defaults += map(dict.values, filter(None, map(_keyword_defaults, distinct)))
        plain = [
            marshal.dumps(value, 2) for each in defaults for value in each if type(value) in ATOMS
        ]
        return (
            " ".join(arrange(map(_name, functions))),
            arrange(map(_line, codes)),
            b"".join(arrange(plain)),
        )

    def _unless_foreign(self, function: Any, name: str) -> Any:
        """None for one of our own, such as those that `enable_jaxpr_pickling` adds."""
        if _is_ours(function):
            return None
        if tiers.is_watched_function(function) and not _is_borrowed(
            objects.globals_of(function).get("__name__")
        ):
            self.foreign.append((name, function))
        return function

    def _token(self, value: Any, name: str, depth: int = 3) -> object:
        """JAX's helpers wrap a rule or a function in layers that are the same for all."""
        if token := self._tokens.get(id(value)):
            return token
        cls: type = type(value)
        inside: Iterable[Any] = ()
        if cls is FunctionType:
            found = self._unless_foreign(value, name or value.__name__) or value
            token = (found.__name__, found.__code__.co_firstlineno)
            inside, depth = gc.get_referents(*found.__closure__ or ()), min(depth, 1)
        elif cls is functools.partial:
            inside = (value.func, *value.args)
        elif cls is MethodType:
            inside = (value.__func__,)
        elif issubclass(cls, tuple):
            inside = value
        elif cls.__name__ in _NAMED_TYPES or issubclass(cls, type):
            token = value.__name__
        elif cls.__name__ == "LoweringRuleEntry":
            inside = (value.rule,)
        elif callable(value) and tiers.is_watched_class(cls):
            self.foreign += [(name or cls.__name__, value)] * (not _is_borrowed(cls.__module__))
        elif cls.__name__.startswith("custom_"):
            inside = tuple(vars(value).values())
        code = (each for each in inside if callable(each) or type(each) is tuple)
        parts = [self._token(each, name, depth - 1) for each in code if depth]
        token = [token or cls.__name__, *parts]
        if depth == 3 or not inside:
            self._tokens[id(value)] = token
        return token


def _is_ours(value: Any) -> bool:
    return type(value) is FunctionType and value.__code__.co_filename.startswith(tiers.OWN_FOLDER)


def _is_callable(cls: type) -> bool:
    return objects.class_member(cls, "__call__")[0] is not None


def _is_borrowed(module: object) -> bool:
    """JAX imports a few names from packages that play no part in a trace."""
    return str(module).partition(".")[0] in ("flatbuffers", "etils", "typing_extensions", "absl")


_by_module: dict[str, Bindings] = {}


def of_core(tables: Tables) -> Bindings:
    if "" not in _by_module or not _by_module[""].is_current():
        _by_module[""] = Bindings(sources.core_modules(), tables)
    return _by_module[""]


def of_module(module: str) -> object:
    """For a trusted module that is imported only on demand."""
    if module not in _by_module or not _by_module[module].is_current():
        _by_module[module] = Bindings([module], list)
    if patch := next(iter(_by_module[module].foreign), None):
        raise Declined(f"{patch[0]} is patched")
    return _by_module[module].digest
