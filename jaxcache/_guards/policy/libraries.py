"""Rule 8: all that we know about particular libraries. An unknown one needs no entry to be safe.

tests/shortcut/test_library_table.py tries to refute each entry on the real library.
"""

import enum
import itertools
import re
from types import CodeType
from typing import Any, NamedTuple

from jaxcache._guards import objects


class Kind(enum.Enum):
    UNREAD = enum.auto()
    """State that reaches no result: a pure memo, or a counter. It has no guard, and may change."""
    SCOPES = enum.auto()
    """An object whose attributes are set and put back. Absent, None and [] mean the same."""
    LEDGER = enum.auto()
    """A global dict of dicts that is only added to. A skip adds what the trace added."""
    NUMBER = enum.auto()
    """A closure variable that is turned from an int into the same float."""
    FILLED_ON_USE = enum.auto()
    """A memo made by hand: a closure, a variable in one, or a class's dict. It has a guard,
    but the trace may fill it, since whoever needs it next would fill it alike."""
    REGISTERS_ITSELF = enum.auto()
    """A class whose subclasses become pytrees, by their own methods, as they are instantiated."""
    LABELS = enum.auto()
    """A function whose impure calls only label errors. The rest of it is watched."""
    PURE = enum.auto()
    """A function whose result depends on its arguments alone. It is not watched."""
    PURE_NATIVE = enum.auto()
    """A module whose native code reads only its arguments, and the globals in `Entry.details`."""
    DISPATCHER = enum.auto()
    """A native class whose instances call one of their methods, chosen by the arguments' classes
    and the methods' annotations. It reads the globals in `Entry.details` too."""
    CHOOSES = enum.auto()
    """A package in which a DISPATCHER has its choice made. For that it counts by its version,
    while what it calls, such as a class's own `isinstance`, is watched."""
    VALUE = enum.auto()
    """A class whose instances are equal if their attributes are, so that a copy will do."""


class Entry(NamedTuple):
    kind: Kind
    module: str
    names: str
    """A global, `Class.attribute`, or `function.variable` for a closure. `*.attribute` is on
    anything in the package, and `a.{b,c}` stands for `a.b` and `a.c`."""
    reason: str
    details: tuple[str, ...] = ()
    """For SCOPES, the attributes for which False too means absent. For an UNREAD attribute, those
    that it repeats, which count in its place."""


TRUSTED = {
    "antlr4": "It parses OmegaConf's interpolations. Its state is a memo of the grammar.",
    "einops._backends": "It picks and keeps one stateless backend for each type of array.",
    "omegaconf.grammar": "It is generated from the grammar, for antlr4.",
    "pandas": "Its options have a guard, and its native code is allowed by list, as NumPy's is.",
    "typing_extensions": "It is `typing` from later Pythons, and patches that module.",
}
"""Packages that count by their files, as NumPy does."""

VERSIONS = {
    "beartype": ((0, 20), (1,)),
    "distrax": ((0, 1), (1,)),
    "equinox": ((0, 11), (1,)),
    "flax": ((0, 10), (1,)),
    "gin": ((0, 5), (1,)),
    "haiku": ((0, 0, 13), (1,)),
    "immutabledict": ((4,), (5,)),
    "jax_md": ((0, 2), (1,)),
    "jaxtyping": ((0, 2), (1,)),
    "keras": ((3,), (4,)),
    "mujoco": ((3,), (5,)),
    "netket": ((3,), (4,)),
    "numpyro": ((0, 15), (1,)),
    "omegaconf": ((2, 3), (3,)),
    "optax": ((0, 2), (1,)),
    "optree": ((0, 12), (1,)),
    "plum": ((2, 10), (3,)),
    "pydantic": ((2, 11), (3,)),
}
"""A package's entries hold from the first version, and up to but not for the second."""

# fmt: off
TABLE = [
    Entry(Kind.UNREAD, "functools",
          "singledispatch.<locals>.{dispatch,register}.{dispatch_cache,cache_token}",
          "It repeats the registry."),
    Entry(Kind.UNREAD, "functools", "singledispatchmethod._method_cache",
          "It keeps the method as bound to each instance."),
    Entry(Kind.UNREAD, "beartype._conf.confmain", "BeartypeConf._hash",
          "It keeps the hash of the other fields."),
    Entry(Kind.REGISTERS_ITSELF, "distrax._src.utils.jittable", "Jittable",
          "No instance exists before its class is registered."),
    Entry(Kind.LABELS, "equinox._errors", "branched_error_if_impl",
          "It quotes the stack in the error's text."),
    Entry(Kind.UNREAD, "equinox._errors", "_error.<locals>.raises.stack",
          "It is that quotation, which would make the callback differ from run to run."),
    Entry(Kind.LABELS, "equinox._jit", "_call",
          "It marks its frame with random bytes, to find it in a stack."),
    Entry(Kind.UNREAD, "equinox._module._module", "{_module_info,_has_dataclass_init}",
          "They repeat each class's members."),
    Entry(Kind.UNREAD, "flax.ids", "UUIDManager._id",
          "Ids are only compared with each other, and a result that holds a new one declines."),
    Entry(Kind.UNREAD, "flax.nnx.graphlib",
          "UpdateContext.{outer_ref_outer_index,outer_index_outer_ref,outer_index_inner_ref,"
          "inner_ref_outer_index}",
          "They tie the arguments to the caller's objects. A second call gets no trace either."),
    Entry(Kind.VALUE, "flax.typing", "HashableMapping", "It compares and hashes by its one dict."),
    Entry(Kind.SCOPES, "gin.config", "_SCOPE_MANAGER",
          "Its stack of scopes is made on first use."),
    Entry(Kind.LEDGER, "gin.config", "_OPERATIVE_CONFIG",
          "It lists the values that were used, for a report."),
    Entry(Kind.UNREAD, "haiku._src.base", "frame_ids",
          "Ids are only compared with each other."),
    Entry(Kind.UNREAD, "immutabledict", "immutabledict._hash",
          "It keeps the hash of the items.", ("_dict",)),
    Entry(Kind.FILLED_ON_USE, "jax._src.shard_map", "_shard_map.<locals>.wrapped",
          "It keeps its mesh and its axes in the form that it has checked."),
    Entry(Kind.FILLED_ON_USE, "jax_md.quantity", "canonicalize_force.<locals>.force_fn._force_fn",
          "It is the given function or its gradient, by whether that gives an energy."),
    Entry(Kind.SCOPES, "jaxtyping._storage",
          "{_shape_storage,_treepath_storage,_treeflatten_storage}",
          "They are made on first use.", ("value",)),
    Entry(Kind.UNREAD, "keras", "*._api_export_symbol_id",
          "It is an address, for Keras's documentation."),
    Entry(Kind.SCOPES, "keras.src.backend.common.global_state", "GLOBAL_STATE_TRACKER",
          "It is read through a getter with a default."),
    Entry(Kind.UNREAD, "keras.src.optimizers.base_optimizer",
          "BaseOptimizer._trainable_variables_indices",
          "It numbers the variables by address.", ("_trainable_variables",)),
    Entry(Kind.PURE_NATIVE, "mujoco._enums", "", "They are numbers with names."),
    Entry(Kind.VALUE, "mujoco.mjx._src.dataclasses", "_NumPyArrayHashWrapper",
          "It compares and hashes by its array's bytes, alike in every process."),
    Entry(Kind.UNREAD, "netket.utils.partial", "HashablePartial._hash",
          "It keeps the hash of its function and arguments."),
    Entry(Kind.UNREAD, "numpyro.infer.mcmc", "_collect_and_postprocess._cache",
          "It keeps a closure over its own keys."),
    Entry(Kind.UNREAD, "numpyro.util", "fori_collect._cache",
          "It keeps a closure over its own keys."),
    Entry(Kind.UNREAD, "omegaconf.base", "Node._flags_cache",
          "It repeats flags, which only decide errors."),
    Entry(Kind.PURE, "omegaconf.grammar_parser", "parse",
          "It reuses one parser, which it resets."),
    Entry(Kind.NUMBER, "optax.schedules._schedule",
          "cosine_decay_schedule.<locals>.schedule.decay_steps",
          "It is converted at every call."),
    *(Entry(Kind.PURE_NATIVE, module, "",
            "It takes containers apart by a registry, of which Python keeps a copy.",
            ("optree.registry._NODETYPE_REGISTRY",)) for module in ("optree", "optree._C")),
    Entry(Kind.DISPATCHER, "plum._function", "Function",
          "Its resolver and its cache repeat its registrations.",
          ("plum._function._promised_convert", "plum._function._owner_transfer",
           "plum._type.type_mapping")),
    *(Entry(Kind.CHOOSES, package, "", "It compares type hints, and keeps the answers.")
      for package in ("plum", "beartype")),
    Entry(Kind.UNREAD, "pydantic._internal._decorators", "Decorator.cls_ref",
          "It names its class by its address."),
    Entry(Kind.UNREAD, "pydantic.main", "BaseModel.__pydantic_core_schema__",
          "It repeats the fields, and names each class by its address."),
    Entry(Kind.FILLED_ON_USE, "pydantic.main", "BaseModel.__pydantic_setattr_handlers__",
          "It keeps, for each field, the function that assigns to it."),
]
# fmt: on


def _expanded(pattern: str) -> list[str]:
    choices = (part.strip("{}").split(",") for part in pattern.split("."))
    return [".".join(words) for words in itertools.product(*choices)]


_BY_NAME = {(entry.module, name): entry for entry in TABLE for name in _expanded(entry.names)}
LAST_WORDS = frozenset(name.rpartition(".")[2] for _, name in _BY_NAME)
"""Most names are not among these, which is quick to tell."""


def entry(module: object, name: str) -> Entry | None:
    package, last_word = str(module).partition(".")[0], name.rpartition(".")[2]
    if last_word not in LAST_WORDS:
        return None
    found = _BY_NAME.get((str(module), name)) or _BY_NAME.get((package, f"*.{last_word}"))
    return found if found and _holds_for_installed_version(package) else None


def _holds_for_installed_version(package: str) -> bool:
    text = (objects.loaded(package) or {}).get("__version__")
    if package not in VERSIONS or type(text) is not str:
        return True
    first, beyond = VERSIONS[package]
    return first <= tuple(map(int, re.findall(r"\d+", text)[:3])) < beyond


def kind(module: object, name: str) -> Kind | None:
    found = entry(module, name)
    return found.kind if found else None


def kind_of_code(code: CodeType, namespace: dict[str, Any]) -> Kind | None:
    return kind(namespace.get("__name__"), code.co_qualname) if code.co_name in LAST_WORDS else None


@objects.cached_by_address
def kind_of_class(cls: type) -> Kind | None:
    return next(filter(None, (kind(*objects.class_name(each)) for each in objects.mro(cls))), None)


def entry_of_attribute(cls: type, name: object) -> Entry | None:
    if type(name) is str and name in LAST_WORDS:
        for owner in objects.mro(cls):
            module, qualname = objects.class_name(owner)
            if found := entry(module, f"{qualname}.{name}"):
                return found
    return None


def kind_of_attribute(cls: type, name: object) -> Kind | None:
    found = entry_of_attribute(cls, name)
    return found.kind if found else None
