"""Rule 8: for each entry of the table, a program in which the state that it excuses would show."""

import pytest
from case_runner import check_results, run_before_and_after
from harness import Project
from libraries import breakage, require

from jaxcache._guards.policy.libraries import TABLE, TRUSTED, VERSIONS

# By the module of the entries. Each runs before and after its edit, beside plain JAX.
REFUTATIONS = {
    "functools": """
        @functools.singledispatch
        def scale(v): return 1
        class Scaler:
            @functools.singledispatchmethod
            def go(self, v): return 1
        scaler = Scaler()
        scale(1), scaler.go(1)
        scale.register(<<int|str>>, lambda v: 2)
        vars(Scaler)["go"].register(<<int|str>>, lambda self, v: 3)
        def f(x): return x * scale(1) * scaler.go(1)""",
    "beartype._conf.confmain": """
        from beartype import BeartypeConf, beartype
        @beartype(conf=BeartypeConf(is_pep484_tower=<<True|False>>))
        def scale(k: float): return k
        def f(x):
            try: return x * scale(2)
            except Exception: return x""",
    "equinox._errors": """
        import equinox as eqx
        def f(x): return eqx.error_if(x, x[0] > 0, "<<one|two>>")
        try: jax.block_until_ready(cached_jit(f)(X))
        except Exception as error: show("two" in str(error).partition("Traceback")[0] or "Error: two" in str(error))""",
    "equinox._jit": """
        import equinox as eqx
        inner = eqx.filter_jit(lambda x, k: x * k)
        def f(x): return inner(x, <<2|3>>)""",
    "equinox._module._module": """
        import equinox as eqx
        class Net(eqx.Module):
            k: int = eqx.field(static=<<True|False>>)
        def f(x): return x * len(jax.tree.leaves(Net(2)))""",
    "plum._function": """
        import plum, typing
        class Base: pass
        class Thing(<<Base|object>>): pass
        class Even(type):
            def __instancecheck__(cls, value): return value == <<2|3>>
        class Special(metaclass=Even): pass
        dispatch, thing, Alias = plum.Dispatcher(), Thing(), <<int|str>>
        def make(hint, **options):
            function = plum.Function(lambda v: None)
            def general(v: object): return 1
            def particular(v): return 2
            particular.__annotations__["v"] = hint
            return function.dispatch(general).dispatch(particular, **options)
        calls = [(make(Base), thing), (make(Alias), 1), (make("Alias"), 1), (make(Special), 2)]
        calls += [(make(typing.Literal[<<2|3>>]), 2), (make(object, precedence=<<1|0>>), 1)]
        class Fickle(type):
            def __instancecheck__(cls, value): return <<True|False>>
        class Handler:
            def particular(self, v: Alias): return 2
        calls += [(make(Fickle("Kept", (), {"__faithful__": True})), 1)]
        calls += [(make(float).dispatch(Handler().particular), 1)]
        for is_called_earlier in (False, True):
            for function, value in calls:
                if is_called_earlier: function(value)
                show(cached_jit(lambda x, g=function, v=value: x * g(v))(X))""",
    "plum": """
        import plum
        dispatch = plum.Dispatcher()
        @dispatch
        def scale(v: object): return 2
        @dispatch
        def scale(v: <<int|str>>): return 3
        scale(1)
        def f(x): return x * scale(1)""",
    "flax.ids": """
        import flax.linen as nn
        class Pair(nn.Module):
            a: nn.Module
            b: nn.Module
            def __call__(self, x): return self.b(self.a(x))
        @jax.tree_util.register_static
        @dataclasses.dataclass(frozen=True)
        class Box: layer: object
        def f(x): return Box(nn.Dense(3))
        made = cached_jit(f)(X).layer
        pairs = [Pair(made, nn.Dense(3)).init(jax.random.key(0), X) for _ in range(3)]
        show([sorted(each["params"]) for each in pairs])""",
    "flax.nnx.graphlib": """
        from flax import nnx
        a = nnx.Linear(3, 3, rngs=nnx.Rngs(0))
        b = <<a|nnx.clone(a)>>
        @nnx.jit
        def f(a, b): a.bias[...] += 1
        f(a, b), f(a, b)
        show(b.bias[...])""",
    "flax.typing": """
        from flax.typing import HashableMapping
        @jax.tree_util.register_static
        @dataclasses.dataclass(frozen=True)
        class Box: mapping: object
        def f(x): return Box(HashableMapping({"k": <<2|3>>}))
        show({Box(HashableMapping({"k": 2})): "found"}.get(cached_jit(f)(X)))""",
    "gin.config": """
        import gin
        @gin.configurable("CASE")
        def scale(x, k=1): return x * k
        gin.parse_config("big/CASE.k = 9")
        def f(x): return scale(x)
        with gin.config_scope("<<big|small>>"):
            show((cached_jit(f)(X), "big/CASE.k" in gin.operative_config_str()))""",
    "haiku._src.base": """
        import haiku as hk
        for _ in range(<<1|3>>): hk.transform(lambda: hk.next_rng_key()).init(jax.random.key(0))
        net = hk.transform(lambda x: hk.Linear(2)(x) + hk.Linear(2)(x))
        def f(x): return net.init(jax.random.key(0), x)""",
    "immutabledict": """
        from immutabledict import immutabledict
        table = immutabledict({1: <<2|3>>})
        hash(table)
        def f(x): return x * (hash(table) % 1000)""",
    "jax._src.shard_map": """
        mapped = jax.shard_map(lambda x: jax.lax.psum(x, "i"), in_specs=P(), out_specs=P())
        def f(x): return mapped(x)
        with jax.set_mesh(Mesh(D[:<<2|4>>], "i")): show(cached_jit(f)(X))""",
    "jaxtyping._storage": """
        from jaxtyping import Array, Float, jaxtyped
        def f(x): return x * isinstance(x, Float[Array, "n"])
        with jaxtyped("context"):
            isinstance(jnp.ones(<<3|4>>), Float[Array, "n"])
            show(cached_jit(f)(X))""",
    "keras": """
        setenv("KERAS_BACKEND", "jax")
        import keras
        def f(x): return x * len(keras.saving.serialize_keras_object(keras.activations.<<relu|sigmoid>>)["config"])""",
    "keras.src.backend.common.global_state": """
        setenv("KERAS_BACKEND", "jax")
        import keras
        keras.config.<<enable|disable>>_flash_attention()
        def f(x): return x * (2 if keras.config.is_flash_attention_enabled() is None else 3)""",
    "keras.src.optimizers.base_optimizer": """
        setenv("KERAS_BACKEND", "jax")
        import keras
        a, b = keras.Variable(X, name="a"), keras.Variable(X, name="b")
        optimizer = keras.optimizers.SGD()
        optimizer.build(<<[a, b]|[b, a]>>)
        def f(x): return x * optimizer._get_variable_index(a)""",
    "mujoco._enums": """
        import mujoco
        kind = mujoco.mjtJoint.<<mjJNT_BALL|mjJNT_HINGE>>
        def f(x): return x * int(kind) * (kind == mujoco.mjtJoint.mjJNT_BALL)""",
    "mujoco.mjx._src.dataclasses": """
        from mujoco.mjx._src.dataclasses import PyTreeNode
        class State(PyTreeNode):
            kinds: np.ndarray
            x: jax.Array
        def f(x): return State(np.array([<<1|2>>]), x)
        state = cached_jit(f)(X)
        show((state.kinds, {jax.tree.structure(State(np.array([1]), X)): 5}.get(jax.tree.structure(state))))""",
    "numpyro.infer.mcmc": """
        from numpyro.infer.mcmc import _collect_and_postprocess as collect
        State = __import__("collections").namedtuple("State", "a b")
        collect(abs, ("a",), ())
        def f(x): return collect(abs, ("<<a|b>>",), ())((State(-x, 2 * x),))""",
    "numpyro.util": """
        from numpyro.util import fori_collect
        def step(v): return v * <<2|3>>
        def f(x): return fori_collect(0, 3, step, x, progbar=False)""",
    "omegaconf.base": """
        from omegaconf import OmegaConf
        cfg = OmegaConf.create({"model": {"k": 2}})
        cfg.model.k
        OmegaConf.set_readonly(cfg, <<True|False>>)
        def f(x): return x * (2 if OmegaConf.is_readonly(cfg.model) else 3)""",
    "omegaconf.grammar_parser": """
        from omegaconf import OmegaConf
        OmegaConf.register_new_resolver("CASE", lambda v: v * <<2|3>>, replace=True)
        cfg = OmegaConf.create({"a": 5, "k": "${CASE:${a}}"})
        def f(x): return x * cfg.k""",
    "optax.schedules._schedule": """
        import optax
        schedule = optax.cosine_decay_schedule(0.1, <<10|20>>)
        def f(x): return x * schedule(x[0])
        show((cached_jit(f)(X), schedule(4)))""",
    "optree._C": """
        import optree
        class Pair: pass
        if <<False|True>>:
            optree.register_pytree_node(Pair, lambda _: ((1, 2), None), lambda *_: Pair(), namespace="CASE")
        def f(x): return x * len(optree.tree_leaves(Pair(), namespace="CASE"))""",
    "pydantic._internal._decorators": """
        import pydantic
        class Config(pydantic.BaseModel):
            k: float
            @pydantic.field_validator("k")
            def scaled(cls, k): return k * <<2|3>>
        def f(x): return x * Config.__pydantic_decorators__.field_validators["scaled"].func(1)""",
    "pydantic.main": """
        import pydantic
        class Config(pydantic.BaseModel, frozen=<<False|True>>):
            k: float = 1.0
        def f(x):
            config = Config.model_construct()
            try: config.k = 2.0
            except ValueError: pass
            return x * config.k""",
    "pandas": """
        import pandas as pd
        cleanup(pd.option_context("display.precision", <<2|5>>))
        def f(x): return x * len(str(pd.Series([np.pi])))""",
    "einops._backends": """
        import einops
        einops.reduce(<<np|jnp>>.ones(2), "a ->", "sum")
        def f(x): return einops.reduce(x, "a ->", "<<sum|max>>")""",
}
NEED_THE_EXTRA_LARGE = {
    "distrax._src.utils.jittable": """
        import distrax
        def f(x): return distrax.Normal(x, <<1.0|2.0>>).entropy()
        show((cached_jit(f)(X), len(jax.tree.leaves(distrax.Normal(X, X)))))""",
    "netket.utils.partial": """
        from netket.utils import HashablePartial
        scale = HashablePartial(lambda k, x: x * k, <<2|3>>)
        hash(scale)
        def f(x): return {scale: scale}[scale](x)""",
    "jax_md.quantity": """
        from jax_md import quantity
        force = quantity.canonicalize_force(lambda x: <<(x * x).sum()|x * x>>)
        def f(x): return force(x)
        show((cached_jit(f)(X), force(X)))""",
}
TRIED_THROUGH_OTHERS = {
    "optree",
    "beartype",
    "antlr4",
    "omegaconf.grammar",
    "typing_extensions",
}


def test_every_entry_has_a_refutation_and_the_versions_that_it_holds_for():
    modules = {entry.module for entry in TABLE}
    tried = {*REFUTATIONS, *NEED_THE_EXTRA_LARGE, *TRIED_THROUGH_OTHERS}
    assert modules | TRUSTED.keys() == tried
    assert {module.partition(".")[0] for module in modules} - {"functools", "jax"} == {*VERSIONS}


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    items = [item for item in request.session.items if item.module is request.module]
    chosen = {item.callspec.params["module"] for item in items if "runs" in item.fixturenames}
    chosen -= {"flax.nnx.graphlib"} if breakage("flax.nnx") else set()
    cases = REFUTATIONS | NEED_THE_EXTRA_LARGE
    project = Project(tmp_path_factory.mktemp("table"))
    return run_before_and_after(project, {m.replace(".", "_"): cases[m] for m in sorted(chosen)})


@pytest.mark.ecosystem
@pytest.mark.xdist_group("table")
@pytest.mark.parametrize(
    "module",
    [*REFUTATIONS, *(pytest.param(m, marks=pytest.mark.exhaustive) for m in NEED_THE_EXTRA_LARGE)],
)
def test_an_entry_hides_nothing(runs, module):
    if module == "flax.nnx.graphlib":
        require("flax.nnx")
    check_results(runs[module.replace(".", "_")])


@pytest.mark.ecosystem
@pytest.mark.xdist_group("table")
@pytest.mark.parametrize("module", ["plum"])
def test_a_call_through_native_dispatch_skips(runs, module):
    assert runs[module]["warm"]["skipped"], runs[module]["warm"]["reason"]
