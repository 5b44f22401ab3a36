"""The settings that trusted code keeps for its callers, where no guard sees a read."""

import decimal
import hashlib
import marshal
from types import FunctionType
from typing import Any

import numpy as np

from jaxcache._guards import objects
from jaxcache._guards.digest import code, tokens


def current() -> dict[str, str]:
    context = decimal.getcontext()
    limits = context.prec, context.rounding, context.Emin, context.Emax, context.clamp
    traps = sorted(signal.__name__ for signal, is_on in context.traps.items() if is_on)
    return {
        "NumPy's print options": digest(np.get_printoptions()),
        "NumPy's error handling": digest((np.geterr(), np.getbufsize())),
        "the decimal context": digest((limits, traps, context.capitals)),
    }


def digest(setting: object) -> str:
    return hashlib.sha256(marshal.dumps(_plain(setting), 2)).hexdigest()[:32]


def _plain(value: Any) -> Any:
    """A formatter counts by its code and its closure."""
    cls = type(value)
    if cls is dict or cls is tuple or cls is list:
        return tuple(map(_plain, value.items() if cls is dict else value))
    if cls is FunctionType:
        cells = (objects.cell_content(cell) for cell in value.__closure__ or ())
        return code.digest(value.__code__), tuple(map(tokens.sort_key, cells))
    if callable(value) and hasattr(value, "__self__"):  # Such as `"{:.2f}".format`.
        return value.__name__, tokens.sort_key(value.__self__)
    return value if objects.is_atom(cls) else tokens.token(value)
