"""What the guards must be told of JAX, which they do not import."""

from collections.abc import Callable
from types import CodeType
from typing import Any, Protocol

from jaxcache._base.objections import Objection

ArrayDigest = Callable[[object, int, Callable[[], Any]], bytes]
"""Takes an array's owner, its size in bytes, and a function that gives its content."""


class Framework(Protocol):
    value_types: tuple[type, ...]
    """Those for which it is chance whether two equal values are one object."""
    tracing_code: tuple[CodeType, ...]
    """One of these runs whenever JAX makes a new trace."""
    impure_members: dict[tuple[type, str], str]
    """Those of JAX's native classes, each with what it does."""

    def contents(self, value: Any, array_digest: ArrayDigest) -> tuple[Any, ...] | None:
        """None unless the value is JAX's, and its attributes would mislead."""

    def pytree_rules(self, cls: type) -> tuple[Any, ...]: ...

    def is_pytree(self, cls: type) -> bool: ...

    def options(self) -> dict[str, object]:
        """Those that are not in every process, or that JAX's own tracing does not read."""

    def is_relevant(self, option: str) -> bool: ...

    def numerics(self) -> object:
        """The options in force that change the numbers which JAX computes."""

    def objection(self, definition: Any) -> Objection | None:
        """Why no guard can stand for the use of this trusted function or class, if so."""

    def is_bystander(self, module: str) -> bool:
        """Whether what this module of JAX calls can reach no result."""

    def acts_for_the_caller(self, module: str) -> bool:
        """Whether the files that this module of JAX reads can reach a result."""

    def traces_named(self, name: str) -> list[Any]:
        """The `KeptTrace`s with this name."""

    def parts_of_key(self, value: Any) -> tuple[Any, ...] | None:
        """What one of JAX's objects in a cache's key holds. None if the collector can tell."""
