"""`load`, and the function that it returns."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxcache._adapter import features
from jaxcache._export.saved import file, outline, statics
from jaxcache._export.saved.builder import Builder
from jaxcache._export.saved.capture import ARRAYS, SCALARS
from jaxcache._export.saved.match import Match, Mismatch
from jaxcache._export.saved.nodes import by_parameter
from jaxcache._export.saved.signature import SavedSignature, Weights

_MAX_PLANS = 64
_JAXS_WORDS_FOR_JVP = "forward-mode autodiff (jvp) to a custom_vjp"


def load(path: str | os.PathLike[str]) -> "SavedFunction":
    """The function that `save` wrote. Load only files you trust: one holds machine code.

    Raises:
        ValueError: If the file is damaged, too new or of another kind. The message says which.
    """
    features.LOADING.require()
    return SavedFunction(file.read(path))


def _recognizer(value: object) -> Callable[[object], bool]:
    """Tells whether a later call's static leaf is surely still this one."""
    if type(value) in (*SCALARS, str, bytes, type(...)):
        text = repr(value)
        return lambda leaf: type(leaf) is type(value) and repr(leaf) == text
    # Any other object may have changed since, so only a fresh match can tell.
    is_function = statics.describe(value).startswith("<function")
    return lambda leaf: is_function and leaf is value


class _Plan:
    """How calls like one that matched reach their program, without matching again."""

    def __init__(self, program: SavedSignature, match: Match, leaves: list[Any]) -> None:
        self.program = program
        self.builder = Builder(program.signature["outputs"], match.originals)
        self._positions = [match.positions[index] for index in range(len(program.inputs))]
        self._types = [jax.typeof(leaves[position]) for position in self._positions]
        others = set(range(len(leaves))) - set(self._positions)
        self._statics = [(position, _recognizer(leaves[position])) for position in others]
        self._dtypes = [part["dtype"] for part in program.inputs]

    def fits(self, leaves: list[Any]) -> bool:
        if not all(is_same(leaves[position]) for position, is_same in self._statics):
            return False
        try:
            return self._types == [jax.typeof(leaves[position]) for position in self._positions]
        except (TypeError, OverflowError):
            return False

    def arrays(self, leaves: list[Any]) -> list[Any]:
        found = zip(map(leaves.__getitem__, self._positions), self._dtypes, strict=True)
        return [x if isinstance(x, ARRAYS) else np.asarray(x, dtype) for x, dtype in found]


class SavedFunction:
    """What `load` returns. Call it as the original was called."""

    def __init__(self, saved: file.SavedFile) -> None:
        self.__name__ = self.__qualname__ = saved.header["name"]
        self._file = saved
        weights = Weights(saved)
        self._programs = [
            SavedSignature(saved, each, weights) for each in saved.header["signatures"]
        ]
        self._plans: list[tuple[Any, _Plan]] = []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        leaves, treedef = jax.tree.flatten((args, kwargs))
        plan = self._known_plan(treedef, leaves)
        if plan is None:
            plan = _Plan(*self._match(args, kwargs), leaves)
            self._plans = [(treedef, plan), *self._plans[: _MAX_PLANS - 1]]
        plan.program.check_precision()
        try:
            return plan.builder.build(plan.program(plan.arrays(leaves)))
        except (NotImplementedError, TypeError, ValueError) as error:
            if _JAXS_WORDS_FOR_JVP in str(error):
                raise NotImplementedError(
                    f"jax.export cannot follow the saved {self.__name__!r} under forward-mode "
                    "differentiation. Use `jax.grad` or `jax.vjp`, or save the derivative itself."
                ) from error
            if "Input shapes do not match the polymorphic shapes" in str(error):
                raise self._wrong_arguments({plan.program: str(error)}) from None
            raise

    def _known_plan(self, treedef: Any, leaves: list[Any]) -> _Plan | None:
        with contextlib.suppress(ValueError):  # Static fields may be arrays, which do not compare.
            for known, plan in self._plans:
                if known == treedef and plan.fits(leaves):
                    return plan
        return None

    def _match(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[SavedSignature, Match]:
        call = by_parameter(self._file.header["parameters"], args, kwargs)
        matches, problems = [], {}
        for program in self._programs:
            try:
                matches.append((program, Match(program.signature["inputs"], call)))
            except Mismatch as mismatch:
                problems[program] = str(mismatch)
        if not matches:
            if len(problems) == 1:
                self._programs[0].check_precision()
            raise self._wrong_arguments(problems)
        return min(matches, key=lambda m: (m[1].left_out, m[1].weak_differences, m[0].is_symbolic))

    def _wrong_arguments(self, problems: dict[SavedSignature, str]) -> TypeError:
        lines = (
            f"\n  {outline.signature_text(self.__name__, program.signature)}\n    but {problem}"
            for program, problem in problems.items()
        )
        return TypeError(f"The arguments do not fit. {self._file.label!r} has:{''.join(lines)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedFunction, (self._file,)

    def __repr__(self) -> str:
        texts = (outline.signature_text(self.__name__, each.signature) for each in self._programs)
        return f"<saved function {'; '.join(texts)}>"
