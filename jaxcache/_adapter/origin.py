"""What we know of a module from its lowering, kept for when it reaches the compiler."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from jax._src.lib.mlir import ir

from jaxcache._adapter.authors import Author
from jaxcache._adapter.stablehlo import Identity


class Deferral(Protocol):
    result: Any
    """JAX's `LoweringResult`, once someone has asked for it."""
    seconds: float

    def lower(self) -> Any: ...


@dataclasses.dataclass(kw_only=True)
class Origin:
    function: str
    """As JAX calls the program."""
    author: Author
    lower_seconds: float = 0.0
    lower_reason: str = ""
    """Why the jaxpr key cannot serve this program."""
    jaxpr: Callable[[], Any] = lambda: None
    """A weak reference, since JAX keeps a module for as long as its jaxpr lives."""
    hoisted_constants: tuple[str, ...] = ()
    hoisting_reason: str = ""
    """Why a constant that varies is baked in all the same."""
    identity: Identity | None = None
    deferral: Deferral | None = None
    seconds_spared: float = 0.0
    on_stored: Callable[[Identity, str], None] | None = None
    """Told the real module's identity and its exact key, once the store has that program."""


class StandInModule(ir.Module):  # type: ignore[misc]
    """What JAX holds in place of a module whose lowering is put off. To look into it lowers.

    JAX's caches compare it with real modules, whose `==` raises for any other type. As a subclass,
    it is asked first.
    """

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __getattribute__(self, name: str) -> Any:
        if name == "origin" or name.startswith("__"):
            return object.__getattribute__(self, name)
        return getattr(real(self), name)

    def __str__(self) -> str:
        return str(real(self))


_origins: dict[int, Origin] = {}


def attach(module: Any, origin: Origin) -> None:
    _origins[id(module)] = origin
    weakref.finalize(module, _origins.pop, id(module), None).atexit = False


def of(module: Any) -> Origin | None:
    return module.origin if type(module) is StandInModule else _origins.get(id(module))


def real(module: Any) -> Any:
    deferral = module.origin.deferral if type(module) is StandInModule else None
    return deferral.lower().module if deferral else module
