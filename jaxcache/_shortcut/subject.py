"""All that is known of a call before it is traced: the function, its arguments and the setting."""

import functools
import hashlib
import marshal
import operator
import os
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from jaxcache._adapter import ambient, backends, calls, toolchain
from jaxcache._adapter import values as jax_values
from jaxcache._adapter.calls import Call
from jaxcache._adapter.jitted import Jit
from jaxcache._base.errors import Declined
from jaxcache._guards import objects
from jaxcache._guards.digest import bindings, code, files, settings, sources
from jaxcache._guards.model.read import Root
from jaxcache._guards.policy import tiers
from jaxcache._shortcut import roots

_PATCHES = "a patch to JAX or NumPy"


class Target(NamedTuple):
    """One call of a jitted function."""

    jit: Jit
    call: Call
    depends_on: Sequence[object] = ()
    repeats_text: bool = False
    """Whether a skip must print and log as the trace did."""


class Subject(NamedTuple):
    name: str
    place: tuple[str, str]
    parts: dict[str, str]
    """Calls that differ in any of these keep their guards apart."""
    digest: str
    roots: list[Root]
    """The objects that the trace starts from."""
    hosts: frozenset[int]
    """Those that agree on a skip, if there are several."""


def subject_of(target: Target, hoists_constants: bool) -> Subject:
    """Raises Declined if the trusted code cannot be vouched for."""
    jit, call = target.jit, target.call
    function, arguments = jit.function, calls.named_arguments(jit, call)
    body = _body_of(function)
    place = (str(body.__module__), body.__qualname__) if body else ("", jit.name)
    parts = {
        f"the function {jit.name}": _digest((place, body and _outline(body))),
        **{
            f"static argument {name}": _digest(_atoms(value))
            for name, is_static, value in arguments
            if is_static
        },
        "the arguments' shapes or dtypes": _digest(list(map(jax_values.aval_text, call.avals))),
        "a file of JAX, NumPy or jaxcache": sources.of_core(),
        _PATCHES: bindings.of_core(jax_values.rule_tables).digest,
        "the setting hoist_constants": str(hoists_constants),
        **_setting(),
        **toolchain.file_parts(jit.info.compiler_options_kvs),
    }
    for index, value in enumerate(target.depends_on):
        if isinstance(value, os.PathLike):
            parts[f"depends_on[{index}]"] = _digest(files.or_error(files.tree, os.fsdecode(value)))
    digest = hashlib.sha256(marshal.dumps(parts, 2)).hexdigest()
    starts = roots.of_call(jit, call, arguments, target.depends_on)
    return Subject(jit.name, place, parts, digest, starts, calls.hosts_of(jit, call))


def require_same_patches(subject: Subject) -> None:
    """The trace may have made one, or another thread meanwhile."""
    if bindings.of_core(jax_values.rule_tables).digest != subject.parts[_PATCHES]:
        raise Declined(f"{_PATCHES} changed")


def _body_of(function: Any) -> types.FunctionType | None:
    while type(function) in (types.MethodType, functools.partial):
        function = function.func if type(function) is functools.partial else function.__func__
    return function if type(function) is types.FunctionType else None


def _outline(body: types.FunctionType) -> object:
    """Its code, and the functions that it wraps: a factory's products keep their guards apart."""
    held = map(objects.cell_content, body.__closure__ or ())
    return code.digest(body.__code__), [_atoms(each) for each in held if type(each) is type(body)]


def _setting() -> dict[str, str]:
    return {
        **_options(),
        "the process index": str(jax.process_index()),
        "Python": _digest((sys.version, sys.flags.optimize)),
        "the setting trust": _digest(tiers.vouched_names()),
        **settings.current(),
        **toolchain.default_environment_parts(),
    }


_last_options: list[tuple[list[object], dict[str, str]]] = []
backends.when_cleared(_last_options.clear)


def _options() -> dict[str, str]:
    """Described anew only when one has changed."""
    options = ambient.main_options()
    values, (old_values, parts) = list(options.values()), next(iter(_last_options), ([], {}))
    if not parts or not all(map(operator.is_, values, old_values)):
        parts = {f"JAX option {name}": repr(value) for name, value in options.items()}
        parts |= toolchain.default_option_parts()
        _last_options[:] = [(values, parts)]
    return parts


def _atoms(value: Any) -> object:
    """The plain part of a value. The guards see to the rest."""
    cls = type(value)
    if cls is tuple:
        return tuple(map(_atoms, value))
    if cls is types.FunctionType:
        return value.__code__.co_qualname
    return value if objects.is_atom(cls) else objects.class_name(cls)


def _digest(value: Any) -> str:
    return hashlib.sha256(marshal.dumps(value, 2)).hexdigest()[:32]
