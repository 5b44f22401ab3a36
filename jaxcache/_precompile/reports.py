"""What goes into `precompile`, and what comes out."""

import dataclasses
from typing import Any, Literal


class Signature:
    """The arguments of one call, where a tuple will not do because some are keywords."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs

    def __repr__(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.kwargs.items())
        return f"Signature({', '.join([*map(repr, self.args), *keywords])})"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Precompiled:
    """How one signature fared."""

    signature: tuple[Any, ...] | Signature
    outcome: Literal["compiled", "stored", "failed"]
    """It is "stored" if the cache had it already."""
    seconds: float = 0.0
    key: str = ""
    error: Exception | None = None
    trace_reason: str = ""
    """Why `cached_jit` will still trace for this signature, if a shortcut was declined."""
