"""What a code object is, apart from its place in a file."""

import hashlib
import marshal
import re
from types import CodeType
from typing import Any

from jaxcache._guards.objects import ATOMS, cached_by_address


@cached_by_address
def digest(code: CodeType) -> bytes:
    """Leaves out the file and the line numbers, so that comments and moves do not count."""
    shape = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
    names = (
        code.co_name,
        code.co_qualname,
        code.co_names,
        without_addresses(code, code.co_varnames),
        code.co_freevars,
        code.co_cellvars,
    )
    facts = (code.co_code, code.co_exceptiontable, shape, names, _constant(code.co_consts))
    return hashlib.sha256(marshal.dumps(facts, 2)).digest()[:16]


def without_addresses(code: CodeType, names: tuple[str, ...]) -> tuple[str, ...]:
    """Generated code may name its hidden parameters after the addresses of their defaults."""
    if not code.co_filename.startswith("<"):
        return names
    return tuple(re.sub(r"^(__\w+_)\d{9,}$", r"\1", name) for name in names)


def _constant(value: Any) -> Any:
    cls = type(value)
    if cls is tuple:
        return value if ATOMS.issuperset(map(type, value)) else tuple(map(_constant, value))
    if cls is CodeType:
        return [digest(value)]
    if cls is frozenset:
        return {"set": sorted(marshal.dumps(_constant(item), 2) for item in value)}
    return {"slice": _constant((value.start, value.stop, value.step))} if cls is slice else value


def inner(code: CodeType) -> list[CodeType]:
    """The functions, classes and comprehensions directly inside it."""
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def parameters(code: CodeType) -> tuple[str, ...]:
    starred = bool(code.co_flags & 0x04) + bool(code.co_flags & 0x08)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


@cached_by_address
def signature(code: CodeType) -> bytes:
    names = without_addresses(code, parameters(code))
    return marshal.dumps((code.co_argcount, code.co_posonlyargcount, code.co_flags, names), 2)
