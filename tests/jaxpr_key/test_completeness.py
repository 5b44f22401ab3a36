"""The jaxpr key holds all that lowering reads, in the JAX that is installed."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import events_of
from jax import ad_checkpoint, lax
from jax._src.interpreters import mlir
from jaxpr_cases import CASES, SPD, X

from jaxcache._adapter.lowering import rules, tokens, walk

PAIRS = """
    import random, random_jaxprs
    jaxcache.initialize_cache(strict=True)
    np.set_printoptions(precision=2, suppress=True)
    for seed in range(int(os.environ.get("PAIRS", 50))):
        steps = random_jaxprs.draw(rng := random.Random(seed), most=3)
        for each in (steps, random_jaxprs.edited(rng, steps)):
            show(jax.jit(random_jaxprs.build(each))(random_jaxprs.X))
"""


def test_equal_jaxpr_keys_mean_equal_exact_keys_and_results(project):
    project.script(PAIRS)
    quick = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    plain, cold = project.plain(**quick), project.run(**quick)
    lowered = project.run(JAXCACHE_VERIFY=1, **quick)
    assert plain.shown == cold.shown == lowered.shown
    events = events_of(cold)
    assert all(event.was_lowered for event in events_of(lowered))
    assert [event.key for event in events] == [event.key for event in events_of(lowered)]
    shares_a_key = [not event.was_lowered for event in events[1::2]]
    assert 10 < sum(shares_a_key) < len(shares_a_key) - 10, "both kinds of pair must be common"


IMAGE, INDEX = np.ones((1, 1, 4, 4), "float32"), np.array([0, 2])
MORE = {
    "windows": lambda x: (
        lax.conv(IMAGE * x, IMAGE[..., :2, :2], (1, 1), "SAME", precision="highest"),
        jax.grad(lambda v: lax.reduce_window(v, -np.inf, lax.max, (2,), (1,), "SAME").sum())(x),
        lax.reduce_window(x, 1.0, lambda a, b: a * b + a, (2,), (1,), "VALID"),
        lax.reduce(x, 1.0, lambda a, b: a * b + a, (0,)),
    ),
    "products": lambda x: (
        lax.dot(x, x, precision=lax.DotAlgorithmPreset.F32_F32_F32),
        lax.ragged_dot(SPD * x, np.ones((2, 4, 3), "float32"), np.array([1, 3], "int32")),
        jnp.einsum("i,j->ij", x, x, preferred_element_type="float16"),
    ),
    "scatters": lambda x: [getattr(x.at[INDEX], way)(2.0) for way in ("set", "mul", "min", "max")],
    "slices": lambda x: (
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, [1], [2]), [0]),
        jnp.split(jnp.pad(x, 1), 2),
        jnp.tile(x, 2)[::-2],
        jnp.stack(jnp.unstack(x)),
    ),
    "order": lambda x: (lax.top_k(x, 2), lax.approx_max_k(x, 2), x.argmax(), x.argsort()),
    "rounding": lambda x: (
        lax.round(x),
        lax.reduce_precision(x, 5, 2),
        lax.bitcast_convert_type(x, "int32"),
        lax.exp(x, accuracy=lax.Tolerance(atol=1e-3)),
    ),
    "factors": lambda x: [
        factor(SPD * x[0])
        for factor in (
            *(jnp.linalg.eigh, jnp.linalg.eig, jnp.linalg.svd, jnp.linalg.qr, jnp.linalg.det),
            *(jax.scipy.linalg.schur, jax.scipy.linalg.expm),
        )
    ],
    "solver": lambda x: jax.scipy.sparse.linalg.cg(lambda v: SPD @ v, x)[0],
    "random": lambda x: (
        jax.random.gamma(jax.random.fold_in(jax.random.key(0), 1), x * x),
        jax.random.bits(jax.random.key(0, impl="unsafe_rbg")),
    ),
    "special": lambda x: (jax.scipy.special.betainc(x, x, x), lax.cumlogsumexp(x), jnp.i0(x)),
    "barriers": lambda x: (
        lax.optimization_barrier(x),
        ad_checkpoint.checkpoint_name(x, "name"),
        lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
        lax.composite(jnp.sin, "my.sin")(x),
    ),
    "collectives": lambda x: jax.shard_map(
        lambda v: lax.all_gather(lax.ppermute(v, "i", [(0, 0)]), "i") + lax.axis_index("i"),
        mesh=jax.sharding.Mesh(jax.devices()[:1], "i"),
        in_specs=jax.P("i"),
        out_specs=jax.P("i"),
    )(x),
}


def traced(function):
    """As lowering gets it, with its references and its custom derivatives dealt with."""
    found = []
    real = mlir.lower_jaxpr_to_module
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            mlir,
            "lower_jaxpr_to_module",
            lambda name, jaxpr, **rest: found.append(jaxpr) or real(name, jaxpr, **rest),
        )
        jax.jit(lambda x: function(x)).lower(X)
    return found[0]


def test_each_kind_of_parameter_is_handled_or_refused():
    opaque = set()
    for function in (CASES | MORE).values():
        found = walk.Walk(rules.for_platform(jax.default_backend()), [])
        found.of(traced(function))
        opaque |= {equation.primitive.name for equation in found.opaque}
    # From jax 0.12, a custom derivative inside a solver's parameters is expanded while lowering.
    assert opaque - {"call_hi_primitive"} == {
        "triple",
        "debug_print",
        "io_callback",
        "pure_callback",
    }


def test_a_type_without_a_handler_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Options:
        rate: float = 1.0

    class Number(float):
        pass

    for value in (
        Options(),
        Number(),
        Options,
        print.__call__,
        lambda: 0,
        np.array([None]),
        object(),
    ):
        with pytest.raises(tokens.Unhandled):
            tokens.Tokens().of((1, [value]))


def test_values_that_python_takes_for_equal_have_different_tokens():
    ones = [1, 1.0, True, 1 + 0j, np.float32(1), np.int32(1), np.array(1, "int32"), [1], (1,), "1"]
    values = [*ones, 0.0, -0.0, np.float32(2e-4), np.float32(3e-4), np.float32(1).tobytes()]
    assert len({tokens.digest(tokens.Tokens().of(value)) for value in values}) == len(values)


def test_jax_has_no_field_that_the_handlers_do_not_know():
    closed = jax.make_jaxpr(lambda x: x + 1)(X)
    (equation,) = closed.eqns
    fields = {
        "_constvars _invars _all_invars _outvars _eqns _consts _jaxpr _effects _debug_info _is_high": [
            closed,
            closed.jaxpr,
        ],
        "invars outvars primitive params effects ctx source_info": [equation],
        "aval val initial_qdd final_qdd count": equation.invars,
        "devices axis_names axis_types axis_sizes abstract_device size _cached_device_list": [
            jax.sharding.Mesh(np.array(jax.devices()[:1]), "fresh"),
            jax.sharding.AbstractMesh((7,), ("fresh",)),
        ],
    }
    for known, values in fields.items():
        for value in values:
            assert {name for name, _ in tokens.fields_of(value)} <= set(known.split())
