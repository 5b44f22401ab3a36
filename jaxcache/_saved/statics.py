"""Static values as text that is the same in every process, and needs none of their classes.

Saved files hold this text to compare with a later call's, so its spelling is part of the format.
"""

import dataclasses
import enum
import functools
import hashlib
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

_ATOMS = (type(None), bool, int, float, complex, str, bytes)


def is_plain(value: object) -> bool:
    if type(value) in (tuple, list):
        return all(map(is_plain, value))  # type: ignore[call-overload]
    return type(value) in _ATOMS


def describe(value: Any, depth: int = 8) -> str:
    inner = functools.partial(describe, depth=depth - 1)
    if type(value) in _ATOMS:
        return repr(value)
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, np.dtype):
        return value.name
    if isinstance(value, np.generic):
        return repr(value.item())
    if isinstance(value, np.ndarray | jax.Array):
        return _array(value)
    if isinstance(value, type):
        return value.__name__
    if depth == 0:
        return "..."
    if isinstance(value, tuple | list):
        return f"({', '.join(map(inner, value))}{',' * (len(value) == 1)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{inner(k)}: {inner(v)}" for k, v in value.items())) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(inner, value))) + "}"
    if isinstance(value, functools.partial):
        return f"partial{inner((value.func, *value.args, value.keywords))}"
    if isinstance(value, types.MethodType):
        return f"{inner(value.__self__)}.{value.__name__}"
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif callable(value) and hasattr(value, "__name__"):
        return f"<function {value.__name__}>"
    else:
        names = sorted(name for name in getattr(value, "__dict__", ()) if name[:1] != "_")
    fields = ", ".join(f"{name}={inner(getattr(value, name, None))}" for name in names)
    return f"{type(value).__name__}({fields})"


def _array(value: Any) -> str:
    is_readable = not isinstance(value, jax.core.Tracer) and isinstance(value.dtype, np.dtype)
    if not is_readable or value.dtype.hasobject:
        return "<array>"
    digest = hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:16]
    return f"<array {value.dtype.name}{list(value.shape)} {digest}>"
