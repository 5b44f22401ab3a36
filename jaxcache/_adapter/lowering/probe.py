"""Lowers a program's opaque equations alone, side by side in a module that is only hashed."""

from typing import Any, NamedTuple

from jax._src import core, effects
from jax._src.interpreters import partial_eval

from jaxcache._adapter import by_name, stablehlo
from jaxcache._adapter.lowering.job import Job
from jaxcache._adapter.lowering.trial import Trial, Use
from jaxcache._adapter.lowering.walk import CALLBACKS, Walk
from jaxcache._base.errors import Declined

_AS_IN_THE_PROGRAM = (
    *("platforms", "backend", "axis_context", "num_partitions", "all_default_mem_kind"),
    "lowering_parameters",
)


class Probe(NamedTuple):
    digest: str
    targets: frozenset[str]
    """The custom calls in it, whose set-up has thus been done."""
    callbacks: list[Any]
    uses: list[Use]

    def positions_of(self, uses: list[Use], count: int) -> list[int]:
        """For each of the whole program's `count` callbacks, which of these stands for it."""
        ours = {use.number: use.callbacks for use in self.uses}
        positions = [position for use in uses for position in ours[use.number]]
        is_alike = all(len(use.callbacks) == len(ours[use.number]) for use in uses)
        if not is_alike or len(positions) != count or len({*positions}) != len(self.callbacks):
            raise Declined("its host callbacks cannot be matched with its equations")
        return positions


def probe(job: Job, walk: Walk) -> Probe:
    jaxpr, trial = _side_by_side(walk.opaque, job), Trial(walk, job.platform)
    with trial.observing():
        result = by_name.call(
            job.lower_jaxpr_to_module,
            module_name="probe",
            jaxpr=jaxpr,
            num_const_args=0,
            in_avals=jaxpr.in_avals,
            out_avals=jaxpr.out_avals,
            ordered_effects=[
                each for each in job.arguments["ordered_effects"] if each in jaxpr.effects
            ],
            donated_args=[False] * len(jaxpr.in_avals),
            **{name: job.arguments[name] for name in _AS_IN_THE_PROGRAM},
        )
    identity = stablehlo.identity(result.module)
    if problem := trial.problem or identity.reason_to_bypass:
        raise Declined(problem)
    if not all(map(callable, result.host_callbacks)):  # On TPU they hold the module's channels.
        raise Declined(f"it has host callbacks, which only lowering can bind on {job.platform}")
    return Probe(identity.digest, identity.targets, result.host_callbacks, trial.uses)


def _side_by_side(equations: list[Any], job: Job) -> Any:
    inputs, outputs, copies = [], [], []
    for equation in equations:
        operands = [core.Var(each.aval) for each in equation.invars]
        results = [core.Var(each.aval) for each in equation.outvars]
        copies.append(equation.replace(invars=operands, outvars=results))
        inputs += operands
        outputs += results * (equation.primitive.name not in CALLBACKS)
    all_effects = {effect for equation in equations for effect in equation.effects}
    if any(isinstance(effect, effects.JaxprInputEffect) for effect in all_effects):
        raise Declined("a library's own operation in it takes an array reference")
    whole = job.arguments["jaxpr"]
    info = whole.jaxpr.debug_info.with_unknown_names()
    is_high = any(
        each.primitive.is_high(*(v.aval for v in each.invars), **each.params) for each in copies
    )
    body = core.Jaxpr([], inputs, outputs, copies, all_effects, info, is_high)
    jaxpr = whole.replace(jaxpr=body, consts=[])
    # An operation that is defined by others, as a custom_jvp function is, has no rule of its own.
    return partial_eval.lower_jaxpr2(jaxpr) if is_high else jaxpr
