"""`cached_jit`: `jax.jit` with a cache on disk."""

import contextvars
import functools
import operator
import pickle
import sys
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import jax

from jaxcache._adapter import builtin_cache, features
from jaxcache._api.initialize import fall_back
from jaxcache._base.settings import is_disabled, resolve
from jaxcache._runtime.runtime import runtime

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
T = TypeVar("T")

_jit = jax.jit  # A program may set `jax.jit = cached_jit`.
runtime.hook_jax()

_in_cloudpickle = contextvars.ContextVar("in_cloudpickle", default=False)


class CachedFunction(Generic[P, R]):
    """What `cached_jit` returns."""

    # In slots, since `functools.wraps` copies a `__dict__` onto whatever wraps this function.
    # With `__call__` a slot, a call reaches JAX's C++ dispatcher with no Python frame between.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_jitted", "_options")
    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    def __init__(self, fun: Callable[P, R], options: dict[str, Any]) -> None:
        self._options = options
        jit_options = dict(options)
        skip_tracing, depends_on = jit_options.pop("skip_tracing"), jit_options.pop("depends_on")
        self._jitted = _jit(fun, **jit_options)
        self.__call__ = self._jitted  # type: ignore
        functools.update_wrapper(self, fun, updated=())
        self.__name__ = getattr(self._jitted, "__name__", "function")
        if isinstance(fun, types.FunctionType):
            self.__dict__ = fun.__dict__ | self.__dict__
        if features.SKIPPING.problem:
            _do_without_skipping()
            self._adopt()
        elif not is_disabled():
            from jaxcache._adapter import dispatch

            slow_path = functools.partial(
                runtime.jits.call_cached, self._jitted, skip_tracing, depends_on
            )
            self.__call__ = dispatch.with_slow_path(self._jitted, slow_path)  # type: ignore

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: "CachedFunction[Concatenate[T, Q], R]", instance: T, owner: type | None = None
    ) -> Callable[Q, R]: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def trace(self, /, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        """As `jax.jit(f).trace`. Compiling the result goes through the cache."""
        self._adopt()
        return self._jitted.trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        """As `jax.jit(f).lower`. Compiling the result goes through the cache."""
        self._adopt()
        return self._jitted.lower(*args, **kwargs)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """As `jax.jit(f).eval_shape`."""
        return self._jitted.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        """Forget what this process has traced and loaded. The cache on disk stays."""
        self._jitted.clear_cache()  # type: ignore[attr-defined]
        if self.__call__ is not self._jitted:
            from jaxcache._adapter import dispatch

            dispatch.clear(self.__call__)

    def _cache_size(self) -> int:
        """As `jax.jit(f)._cache_size`, by which test suites count compiles."""
        return self.__call__._cache_size()  # type: ignore[attr-defined]

    def _adopt(self) -> None:
        if runtime.store():
            runtime.compiles.adopt(self.__name__)

    def __reduce__(self) -> str | tuple[Any, ...]:
        is_in_main = self.__module__ == "__main__"
        if not self._is_found_by_name() or (is_in_main and _in_cloudpickle.get()):
            # As state, so that the function's globals may lead back to this object.
            return object.__new__, (CachedFunction,), (self.__wrapped__, self._options)
        if not is_in_main:
            return self.__qualname__
        # The receiver may have another `__main__`, and plain pickle cannot send the function,
        # whose name now leads to us.
        import cloudpickle

        token = _in_cloudpickle.set(True)
        try:
            return pickle.loads, (cloudpickle.dumps(self),)
        finally:
            _in_cloudpickle.reset(token)

    def __setstate__(self, state: tuple[Callable[P, R], dict[str, Any]]) -> None:
        CachedFunction.__init__(self, *state)

    def _is_found_by_name(self) -> bool:
        try:
            return operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self
        except (AttributeError, KeyError):
            return False

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<cached_jit of {self.__wrapped__!r}>"


@overload
def cached_jit(
    fun: Callable[P, R],
    /,
    *,
    skip_tracing: bool = True,
    depends_on: Iterable[object] = (),
    **jit_options: Any,
) -> CachedFunction[P, R]: ...


@overload
def cached_jit(
    *, skip_tracing: bool = True, depends_on: Iterable[object] = (), **jit_options: Any
) -> Callable[[Callable[P, R]], CachedFunction[P, R]]: ...


def cached_jit(
    fun: Any = ...,
    /,
    *,
    skip_tracing: bool = True,
    depends_on: Iterable[object] = (),
    **jit_options: Any,
) -> Any:
    """`jax.jit`, but a later process loads the result, without compiling or even tracing.

    Args:
        fun: The function. Leave it out to get a decorator.
        skip_tracing: Whether to go straight to the stored executable when nothing that tracing
            depended on has changed. If False, always trace, and only spare the compile.
        depends_on: More things whose change must cause a trace: any values, and paths
            (`pathlib.Path`), which count by the content of the file or folder.
        **jit_options: Any option of `jax.jit`.
    """
    if not isinstance(skip_tracing, bool):
        raise ValueError(f"skip_tracing={skip_tracing!r} is not valid. Use True or False.")
    if not isinstance(depends_on, list | tuple | types.GeneratorType):
        depends_on = [depends_on]
    options = {"skip_tracing": skip_tracing, "depends_on": tuple(depends_on), **jit_options}
    if fun is ...:
        _jit(**jit_options)  # An unknown option is an error now, as it is with `jax.jit`.
        return functools.partial(CachedFunction, options=options)
    return CachedFunction(fun, options)


def _do_without_skipping() -> None:
    if store := runtime.store():
        features.SKIPPING.check(store.settings.strict, is_asked_for=True)
    elif (
        features.COMPILE_CACHE.problem and not builtin_cache.options()["jax_compilation_cache_dir"]
    ):
        fall_back(resolve(jax_config=builtin_cache.options()))
