"""The calls of one `cached_jit` function that JAX's C++ dispatcher cannot make alone."""

from collections.abc import Callable
from typing import Any

from jaxcache._adapter import dispatch
from jaxcache._compile import activation


class Calls:
    def __init__(self, fun: Callable[..., Any], jitted: Any, options: dict[str, Any], skip_tracing: bool, depends_on: tuple[object, ...]) -> None:
        self._jitted = jitted
        self.dispatcher = dispatch.with_slow_path(jitted, self._slow_path)

    def cache_clear(self) -> None:
        dispatch.clear(self.dispatcher)

    def _slow_path(self, /, *args: Any, **kwargs: Any) -> dispatch.CallResult:
        if activation.current_store() and dispatch.is_under_transformation():
            activation.adopt(self._jitted.__name__)
        with activation.covering():
            return dispatch.call_as_jax_would(self._jitted, args, kwargs)
