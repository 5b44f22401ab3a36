"""Stands in front of the caches in which JAX keeps its traces, and of its first calls."""

import enum
import functools
import gc
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from jax._src import pjit, util
from jax._src.interpreters import partial_eval

from jaxcache._adapter import by_name, jaxprs, values
from jaxcache._adapter.jitted import Jit

T = TypeVar("T")

# Each takes a function first, and returns its jaxpr or something with that in it. A test looks
# through JAX's source for more. One that a JAX lacks needs no hook.
CACHES = {
    "interpreters.partial_eval": ("trace_to_jaxpr", "_cached_trace_to_jaxpr"),
    "ad_checkpoint": ("_trace_to_jaxpr",),
    "compute_on": ("_trace_to_jaxpr",),
    "custom_derivatives": ("_closure_convert_for_avals",),
    "lax.lax": ("_reduction_jaxpr", "_variadic_reduction_jaxpr", "_trace_composite_to_jaxpr"),
    "state.discharge": ("_initial_style_jaxpr",),
}


class Purpose(enum.Enum):
    CALL = enum.auto()
    SHAPES_OR_LOWERING = enum.auto()
    JAXPR = enum.auto()


class Observer(Protocol):
    def looking_up(
        self,
        cache: str,
        function: Any,
        statics: Callable[[], tuple[Any, ...]],
        trace: Callable[[], T],
        jaxpr_in: Callable[[T], Any],
    ) -> T:
        """Call `trace`, which JAX may answer from memory. `statics` gives the rest of the key."""

    def jit_called(
        self,
        jit: Jit,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        trace: Callable[[], T],
        purpose: Purpose,
    ) -> T:
        """The same for `jax.jit`."""

    def is_recording(self) -> bool: ...

    def forget(self, function: object) -> None: ...


def install(observer: Observer) -> None:
    for module, name, cache in _caches():
        setattr(module, name, _in_front_of(f"{module.__name__}.{name}", cache, observer))
    infer, abstract_eval = pjit._infer_params, partial_eval._cached_abstract_eval

    @functools.wraps(infer)
    def infer_params(*args: Any, **kwargs: Any) -> Any:
        given = by_name.received(infer, args, kwargs)
        jit, trace = Jit(given["fun"], given["ji"]), functools.partial(infer, *args, **kwargs)
        return observer.jit_called(
            jit, given["args"], given["kwargs"], trace, _purpose(sys._getframe(1))
        )

    @functools.wraps(abstract_eval)
    def cached_abstract_eval(primitive: Any, /, *avals: Any, **parameters: Any) -> Any:
        if values.is_foreign(primitive) and observer.is_recording():
            return primitive.abstract_eval(*avals, **parameters)  # It is the user's code.
        return abstract_eval(primitive, *avals, **parameters)

    split = partial_eval._partial_eval_jaxpr_custom_cached

    @functools.wraps(split, updated=())
    def split_by_policy(*args: Any) -> Any:
        # The remat policy comes last. A hit hides what it read, as with a traced function.
        return observer.looking_up(
            "remat", args[-1], tuple, functools.partial(split, *args), _jaxpr_in
        )

    vars(split_by_policy).update(_cache_methods(split))
    partial_eval._partial_eval_jaxpr_custom_cached = split_by_policy
    pjit._infer_params, partial_eval._cached_abstract_eval = infer_params, cached_abstract_eval


def _caches() -> list[tuple[Any, str, Any]]:
    modules = ((sys.modules.get(f"jax._src.{path}"), names) for path, names in CACHES.items())
    return [
        (m, name, getattr(m, name)) for m, names in modules for name in names if hasattr(m, name)
    ]


def _in_front_of(name: str, cache: Any, observer: Observer) -> Any:
    @functools.wraps(cache, updated=())
    def look_up(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        trace = functools.partial(cache, function, *args, **kwargs)
        return observer.looking_up(
            name, function, functools.partial(_statics, args), trace, _jaxpr_in
        )

    def evict(function: object) -> None:
        observer.forget(function)
        cache.evict_weakref(function)

    vars(look_up).update(_cache_methods(cache), evict_weakref=evict)
    return look_up


def _purpose(frame: Any) -> Purpose:
    if frame.f_code.co_name == "cache_miss":
        return Purpose.CALL
    while frame and str(frame.f_globals.get("__name__")).startswith("jax."):
        if frame.f_code.co_name in ("eval_shape", "jit_eval_shape", "jit_lower"):
            return Purpose.SHAPES_OR_LOWERING
        frame = frame.f_back
    return Purpose.JAXPR


def _statics(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The others name places in the source, or are types, which the jaxpr shows."""
    trees = (values.static_parts(each) for each in arguments if values.is_flat_tree(each))
    structures = (each for each in arguments if values.nodes_of(each) is not None)
    return *(part for tree in trees for part in tree), *structures


def _cache_methods(cache: Any) -> dict[str, Any]:
    return {name: getattr(cache, name) for name in dir(cache) if name.startswith("cache_")}


def _jaxpr_in(result: Any) -> Any:
    """`closure_convert` returns a function, which does as well for telling a hit."""
    return result if type(result) is not tuple else result[0]


def jaxpr_of_jit(result: Any) -> Any:
    return result[0].params["jaxpr"]


def earlier_keys() -> list[object]:
    """What the caches hold now. Their own `cache_keys()` crashes, so this asks the collector."""
    caches = [cache for _, _, cache in _caches()]
    caches += (pjit._infer_params_cached, partial_eval._partial_eval_jaxpr_custom_cached)
    stores = [
        getattr(cache.cache_clear, "__self__", None)
        for cache in caches
        if hasattr(cache, "cache_clear")
    ]
    held = gc.get_referents(*stores)
    return [
        each
        for each in held
        if not jaxprs.is_jaxpr(each) and type(each).__name__ != "InferParamsCacheEntry"
    ]


def on_clear_caches(owner: Any) -> None:
    """Have `jax.clear_caches()` call `owner.cache_clear()`, for as long as the owner lives."""
    util.register_cache(owner, "jaxcache")
