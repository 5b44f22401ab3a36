"""Observes a real lowering: which rules ran, which callbacks they made, and whether any warned."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from jax._src.interpreters import mlir

from jaxcache._adapter.lowering import rules
from jaxcache._adapter.lowering.walk import CALLBACKS, Walk, identity_of


class Use(NamedTuple):
    """One run of an opaque equation's rule."""

    number: int
    callbacks: range
    """The positions, among the module's host callbacks, of those that it added."""


class Trial:
    def __init__(self, walk: Walk, platform: str) -> None:
        self.uses: list[Use] = []
        self.problem = ""
        self.rules_run = self.rules_run_for_opaque = 0
        self._numbers = walk.numbers
        self._opaque = {equation.primitive for equation in walk.opaque}
        self._rules = rules.for_platform(platform)
        self._is_in_opaque = False

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        outer, _local.trial = _local.trial, self
        filters: Any = warnings.filters
        filters.insert(0, rule := ("default", self, Warning, None, 0))
        try:
            yield
        finally:
            _local.trial = outer
            with contextlib.suppress(ValueError):
                filters.remove(rule)

    def match(self, text: str) -> bool:
        """As the pattern of the first warning filter, this sees each warning and matches none."""
        if _local.trial is self:
            self.problem = "lowering it gives a warning"
        return False

    def run_rule(self, run: Callable[[], Any], context: Any, params: dict[str, Any]) -> Any:
        primitive = context.primitive
        self.rules_run += 1
        self.rules_run_for_opaque += self._is_in_opaque
        if self._is_in_opaque or primitive is None:
            return run()
        is_own = self._rules.token(primitive) and primitive.name not in CALLBACKS
        number = None
        if primitive in self._opaque:
            with contextlib.suppress(TypeError):  # A rule may hand on parameters of any type.
                identity = identity_of(primitive, context.jaxpr_eqn_ctx, context.avals_in, params)
                number = self._numbers.get(identity)
        if number is None:
            if not is_own:
                self.problem = f"the rule for {primitive.name} runs inside another rule"
            return run()
        callbacks, self._is_in_opaque = context.module_context.host_callbacks, True
        first = len(callbacks)
        try:
            return run()
        finally:
            self._is_in_opaque = False
            self.uses.append(Use(number, range(first, len(callbacks))))


class _Local(threading.local):
    trial: Trial | None = None


_local = _Local()


def install() -> None:
    original = mlir.lower_per_platform

    @functools.wraps(original)
    def lower_per_platform(*args: Any, **params: Any) -> Any:
        if _local.trial is None or not args:
            return original(*args, **params)
        return _local.trial.run_rule(functools.partial(original, *args, **params), args[0], params)

    mlir.lower_per_platform = lower_per_platform


def wastes_a_donation(module: Any, donated: Any) -> bool:
    """JAX warns of that, but Python shows no filter a warning that it has given before."""
    if not any(donated):
        return False
    functions = (each for each in module.body.operations if each.operation.name == "func.func")
    main = next(each for each in functions if each.attributes["sym_name"].value == "main")
    attributes = main.attributes["arg_attrs"] if "arg_attrs" in main.attributes else ()  # noqa: SIM401
    used = ("tf.aliasing_output" in each or "jax.buffer_donor" in each for each in attributes)
    return sum(used) < sum(donated)
