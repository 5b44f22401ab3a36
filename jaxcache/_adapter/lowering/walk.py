"""The digest of a jaxpr, with all that its equations hold. Source locations do not count.

An equation is *opaque* if its parameters do not say what it lowers to: its rule is not JAX's own,
or a parameter has no token. Such an equation counts by what `probe` lowers it to. So does a host
callback, whose Python function is no part of the program.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax._src import core

from jaxcache._adapter.lowering import rules as lowering_rules
from jaxcache._adapter.lowering.rules import Rules
from jaxcache._adapter.lowering.tokens import ATOMS, Tokens, Unhandled, digest
from jaxcache._base.errors import Declined

CALLBACKS = frozenset({"pure_callback", "io_callback", "debug_callback", "debug_print"})
FOR_TRANSFORMATIONS = {
    "custom_jvp_call": ("jvp_jaxpr_fun",),
    "custom_vjp_call": ("fwd_jaxpr_thunk", "bwd", "out_trees"),
    "custom_vmap_call": ("rule", "in_tree", "out_tree"),
    "linear_call": ("transpose_thunk",),
    "reduce": ("computation",),
    "remat2": ("policy",),
}
"""Parameters with Python code in them, which JAX's own lowering rule never calls."""
# These lower the jaxprs in their parameters in the same context as themselves. shard_map does not.
KEEP_THE_CONTEXT = frozenset(
    {
        *("jit", "scan", "while", "cond", "closed_call", "eval_jaxpr", "custom_linear_solve"),
        *FOR_TRANSFORMATIONS,
    }
)
JAXPRS = frozenset({core.Jaxpr, getattr(core, "ClosedJaxpr", core.Jaxpr)})


def read_by_lowering(primitive: str, params: dict[str, Any]) -> dict[str, Any]:
    if primitive == "custom_linear_solve":  # The others are for its derivatives.
        return params | {"jaxprs": params["jaxprs"].solve}
    if primitive == "scan" and "ft_in" in params:  # Trees, of which only the sizes are read.
        sizes = {name: tuple(map(len, params[name].unpack())) for name in ("ft_in", "ft_out")}
        return params | sizes
    unread = FOR_TRANSFORMATIONS.get(primitive, ())
    return {name: value for name, value in params.items() if name not in unread}


def identity_of(
    primitive: Any, context: Any, avals: Sequence[Any], params: dict[str, Any]
) -> Hashable:
    """The same for opaque equations that lower alike, and call the very same callback."""
    is_callback = primitive.name in CALLBACKS
    values = ((name, id(params[name]) if is_callback else params[name]) for name in sorted(params))
    return primitive, context, tuple(avals), tuple(values)


class Walk(Tokens):
    def __init__(self, rules: Rules, hidden_arguments: Sequence[Any]) -> None:
        """`hidden_arguments` are the constants that JAX passes to the program when it runs."""
        super().__init__()
        self.opaque: list[Any] = []
        """One of each kind of opaque equation, in the order met."""
        self.numbers: dict[Hashable, int] = {}
        """Their positions, by `identity_of`."""
        self.writable: list[np.ndarray[Any, Any]] = []
        """The baked-in arrays that the program could still change."""
        self._rules = rules
        self._primitives: dict[Any, Any] = {}
        self._met: list[bool] = []
        """For each opaque equation or holder of one so far: whether it is more than callbacks."""
        self._holders: dict[int, tuple[Any, bool]] = {}
        """The tokens of the values that hold any, kept apart so that each use adds to `_met`."""
        for position, constant in enumerate(hidden_arguments):
            self.known[id(constant)] = ["argument", position]

    def of(self, value: Any) -> Any:
        if holder := self._holders.get(id(value)):
            self._met.append(holder[1])
            return holder[0]
        before = len(self._met)
        token = Tokens.of(self, value)
        if len(self._met) > before and self.known.pop(id(value), None):
            # JAX numbers the callbacks of a jaxpr once, however often it is called.
            token = [*token, len(self._holders)]
            self._holders[id(value)] = token, any(self._met[before:])
        return token

    def _contents(self, value: Any, cls: Any) -> object:
        if cls in JAXPRS:
            return self._jaxpr(value)
        if issubclass(cls, np.ndarray) and not (value.flags.owndata and not value.flags.writeable):
            self.writable.append(value)
        return super()._contents(value, cls)

    def _jaxpr(self, closed: Any) -> object:
        """This runs for each equation of each program, so it avoids calls where it can."""
        jaxpr, of, known = getattr(closed, "jaxpr", closed), self.of, self.known.get
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        numbers = {variable: number for number, variable in enumerate(inputs)}
        number_of = numbers.get
        rows: list[Any] = [len(jaxpr.constvars), [of(each.aval) for each in inputs]]
        rows.append([of(each) for each in getattr(closed, "consts", ())])
        met = self._met
        for equation in jaxpr.eqns:
            primitive, params = equation.primitive, equation.params
            rule = self._primitives.get(primitive) or self._rule(primitive)
            before = len(met)
            try:
                if rule is _OPAQUE:
                    raise Unhandled(primitive)
                if primitive.name in KEEP_THE_CONTEXT:
                    params = read_by_lowering(primitive.name, params)
                parameters: Any = [
                    (name, value if type(value) in ATOMS else known(id(value)) or of(value))
                    for name, value in params.items()
                ]
            except Unhandled:
                parameters = self._opaque(equation)
                met.append(primitive.name not in CALLBACKS)
            else:
                if len(met) > before and primitive.name not in KEEP_THE_CONTEXT:
                    self._require_callbacks_only(primitive, met[before:])
            operands = [
                number_of(each) if type(each) is not core.Literal else self._literal(each)
                for each in equation.invars
            ]
            results = []
            for each in equation.outvars:
                numbers[each] = len(inputs)
                inputs.append(each)
                results.append(known(id(each.aval)) or of(each.aval))
            context = known(id(equation.ctx)) or of(equation.ctx)
            rows.append((rule, operands, results, parameters, context, not equation.effects))
        rows.append([self._atom(each, numbers) for each in jaxpr.outvars])
        return rows

    def _atom(self, atom: Any, numbers: dict[Any, int]) -> object:
        return self._literal(atom) if type(atom) is core.Literal else numbers[atom]

    def _literal(self, literal: Any) -> object:
        return self.of(literal.val), self.of(literal.aval)

    def _rule(self, primitive: Any) -> object:
        token = None if primitive.name in CALLBACKS else self._rules.token(primitive)
        # A foreign call's library may be set up by whoever lowers it.
        self._primitives[primitive] = _OPAQUE if primitive.name == "ffi_call" else token or _OPAQUE
        return self._primitives[primitive]

    def _require_callbacks_only(self, primitive: Any, met: list[bool]) -> None:
        if any(met):
            raise Declined(f"it has an operation with a library's own rule inside {primitive.name}")

    def _opaque(self, equation: Any) -> object:
        primitive, params = equation.primitive, equation.params
        is_callback = primitive.name in CALLBACKS and self._rules.token(primitive)
        if not (is_callback or lowering_rules.is_cacheable(primitive)):
            raise Declined(f"the rule for {primitive.name} may read more than its own equation")
        if core.eqn_params_const_args(params):
            raise Declined(f"{primitive.name} holds a constant that JAX passes as an argument")
        avals = [each.aval for each in equation.invars]
        identity = identity_of(primitive, equation.ctx, avals, params)
        number = self.numbers.setdefault(identity, len(self.opaque))
        if number == len(self.opaque):
            self.opaque.append(equation)
        # Python takes 1 and 1.0 for equal, so `identity` does not tell all parameters apart.
        plain = [(name, self._plain(value)) for name, value in params.items()]
        return primitive.name, number, plain

    def _plain(self, value: Any) -> object:
        if type(value) is tuple:
            return tuple(map(self._plain, value))
        return value if type(value) in ATOMS else None


_OPAQUE = b"opaque"


def program_digest(walk: Walk, arguments: dict[str, Any]) -> bytes:
    """Of all arguments of JAX's `lower_jaxpr_to_module`, whichever those are."""
    return digest([(name, walk.of(value)) for name, value in sorted(arguments.items())])
