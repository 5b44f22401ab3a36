"""Real libraries, real programs and a real Jupyter kernel."""

import shutil
from pathlib import Path

import pytest
from case_runner import check_change, check_results, run_before_and_after
from harness import Project, outcomes
from libraries import breakage, require

pytestmark = pytest.mark.ecosystem

CHANGES = {
    "linen": """
        import flax.linen as nn, optax
        class Net(nn.Module):
            width: int
            @nn.compact
            def __call__(self, x): return nn.Dense(1)(nn.relu(nn.Dense(self.width)(x))).sum()
        net, optimizer = Net(4), optax.adam(<<0.1|0.2>>)
        params = net.init(jax.random.key(0), X)
        def f(params, state):
            updates, state = optimizer.update(jax.grad(net.apply)(params, X), state)
            return optax.apply_updates(params, updates), state
        show(cached_jit(f)(params, optimizer.init(params)))""",
    "optax_cosine_schedule": """
        import optax
        schedule = optax.cosine_decay_schedule(0.1, <<10|20>>)
        def f(x): return x * schedule(x[0])""",
    "equinox_after_an_earlier_jit": """
        import equinox as eqx
        class Model(eqx.Module):
            w: jax.Array
        @cached_jit
        def loss(model, x): return (model.w * x * <<2|3>>).sum()
        model = Model(jnp.ones(3))
        loss(model, X)
        def f(model, x): return jax.grad(loss)(model, x)
        show(cached_jit(f)(model, X))""",
    "train_state": """
        import flax.linen as nn, optax
        from flax.training.train_state import TrainState
        net = nn.Dense(2)
        state = TrainState.create(
            apply_fn=net.apply, params=net.init(jax.random.key(0), X), tx=optax.sgd(<<0.1|0.2>>))
        def f(s): return s.apply_gradients(grads=jax.grad(lambda p: s.apply_fn(p, X).sum())(s.params))
        new = cached_jit(f)(state)
        show((new, new.tx is state.tx))""",
    "flax_flag": """
        import flax, flax.linen as nn
        class Outer(nn.Module):
            inner: nn.Module
            def __call__(self, x): return self.inner(x)
        def f(x): return Outer(nn.Dense(1, name="mine")).init(jax.random.key(0), x)
        with flax.config.temp_flip_flag("preserve_adopted_names", <<False|True>>):
            show(cached_jit(f)(X))""",
    "nnx": """
        from flax import nnx
        class Net(nnx.Module):
            def __init__(self, rngs):
                self.linear, self.scale = nnx.Linear(3, 2, rngs=rngs), <<2|3>>
                self.dropout = nnx.Dropout(0.5, rngs=rngs)
            def __call__(self, x): return self.dropout(self.linear(x) * self.scale + 1), self.scale
        graph, state = nnx.split(Net(nnx.Rngs(0)))
        def f(graph, state, x):
            net = nnx.merge(graph, state)
            return net(x), nnx.split(net)
        y, parts = cached_jit(f)(graph, state, X)
        show((y, nnx.merge(*parts)(X)))""",
    "equinox": """
        import equinox as eqx
        class Net(eqx.Module):
            linear: eqx.nn.Linear
            act: object = eqx.field(static=True)
            def __call__(self, x): return self.act(self.linear(x)).sum()
        net = Net(eqx.nn.Linear(3, 2, key=jax.random.key(0)), jax.nn.<<tanh|gelu>>)
        def f(net, x): return eqx.apply_updates(net, eqx.filter_grad(lambda n: n(x))(net))
        new = cached_jit(f)(net, X)
        show((new, type(new) is Net, new(X)))""",
    "numpyro": """
        import numpyro, numpyro.distributions as dist
        from numpyro import handlers
        def model(x): return numpyro.sample("mu", dist.Normal(x, 1.0))
        def f(key): return handlers.seed(model, key)(X)
        with handlers.substitute(data=<<{}|{"mu": X}>>):
            show(cached_jit(f)(jax.random.key(0)))""",
    "numpyro_svi": """
        import numpyro, numpyro.distributions as dist
        from numpyro.infer import SVI, Trace_ELBO
        def model(x): numpyro.sample("x", dist.Normal(numpyro.sample("mu", dist.Normal()), <<1|2>>), obs=x)
        def guide(x): numpyro.sample("mu", dist.Normal(numpyro.param("loc", 0.0)))
        svi = SVI(model, guide, numpyro.optim.Adam(0.1), Trace_ELBO())
        def f(state, x): return svi.update(state, x)
        show(cached_jit(f)(svi.init(jax.random.key(0), X), X))""",
    "diffrax_failure": """
        import diffrax
        def f(t1):
            term = diffrax.ODETerm(lambda t, y, _: -y * <<1|2>>)
            return diffrax.diffeqsolve(term, diffrax.Euler(), 0.0, t1, 0.1, 1.0, max_steps=16)
        g = cached_jit(f)
        show(g(1.0).ys)
        try: jax.block_until_ready(g(100.0))
        except Exception as error: show("maximum number of solver steps" in str(error))
        else: raise AssertionError("no error")""",
}
# What a body may use.
CHANGES |= {
    "absl_flags": """
        from absl import flags, logging
        flags.DEFINE_float("CASE", 1.0, ""); flags.DEFINE_string("CASE_run", str(os.getpid()), "")
        flags.FLAGS(["program", "--CASE=<<2|3>>"]); logging.use_absl_handler()  # As `app.run` does.
        def f(x):
            logging.vlog(1, "tracing")
            return x * flags.FLAGS.CASE""",
    "hydra": """
        import hydra
        with hydra.initialize_config_dir(os.path.abspath("CASE"), version_base=None):
            cfg = hydra.compose("config", [f"run={os.getpid()}"])
        def f(x): return x * cfg.model.depth + cfg.model.width
        --- CASE/config.yaml
        {run: 0, base: <<2|3>>, model: {depth: 4, width: "${base}"}}""",
    "gin": """
        import gin
        @gin.configurable("CASE")
        def scale(x, k=1): return x * k
        gin.parse_config("CASE.k = <<2|3>>")
        def f(x): return scale(x)
        show((cached_jit(f)(X), "CASE.k" in gin.operative_config_str()))""",
    "einops": """
        import einops
        def f(x): return einops.reduce(einops.repeat(x, "a -> a b", b=<<2|3>>), "a b -> b", "sum")""",
    "chex": """
        import chex
        def f(x):
            chex.assert_rank(x, 1); chex.assert_shape(x, (3,)); chex.assert_type(x, float)
            return x * <<2|3>>""",
    "pandas_column": """
        import pandas as pd
        table = pd.DataFrame({"k": [1.0, <<2|3>>, 4], "name": list("abc")})
        def f(x): return x * table["k"].to_numpy()""",
    "scipy_linalg": """
        import scipy.linalg
        def f(x): return scipy.linalg.expm(np.eye(3) * <<2|3>>) @ x""",
    "scipy_special": """
        import scipy.special
        def f(x): return x * scipy.special.roots_legendre(3)[0] * scipy.special.gamma(<<2|3>>)""",
    "scipy_stats": """
        import scipy.stats
        def f(x): return x * scipy.stats.norm.ppf(<<0.9|0.8>>)""",
    "scipy_interpolate": """
        import scipy.interpolate
        def f(x): return x * scipy.interpolate.CubicSpline([0, 1, 2], [0, <<2|3>>, 1])(0.5)""",
    "npz_file": """
        np.savez("CASE.npz", k=<<2|3>>); os.utime("CASE.npz", (0, 0))
        def f(x):
            with np.load("CASE.npz") as data: return x * data["k"]""",
    "toml_file": """
        import tomllib
        def f(x):
            with open("CASE.toml", "rb") as file: return x * tomllib.load(file)["k"]
        --- CASE.toml
        k = <<2|3>>""",
    "whole_mcmc_run": """
        import numpyro, numpyro.distributions as dist
        from numpyro.infer import HMC, MCMC
        def model(x): numpyro.sample("x", dist.Normal(numpyro.sample("mu", dist.Normal()), <<1|2>>), obs=x)
        def f(key, x):
            mcmc = MCMC(HMC(model), num_warmup=2, num_samples=2, progress_bar=False)
            mcmc.run(key, x)
            return mcmc.get_samples()
        show(cached_jit(f)(jax.random.key(0), X))""",
}
CALL_AND_CATCH = """
        try: show(cached_jit(f)(X))
        except TypeError as error: show(type(error).__name__)"""
ANNOTATED = {
    "beartype": f"""
        from beartype import beartype
        from jaxtyping import Array, Float, jaxtyped
        @jaxtyped(typechecker=beartype)
        def f(x: Float[Array, "<<3|4>>"]) -> Float[Array, "n"]: return x * 2{CALL_AND_CATCH}""",
    "import_hook": f"""
        from jaxtyping import install_import_hook
        with install_import_hook("CASE_model", "beartype.beartype"): from CASE_model import f{CALL_AND_CATCH}
        --- CASE_model.py
        from jaxtyping import Array, Float
        def f(x: Float[Array, "<<3|4>>"]) -> Float[Array, "n"]: return x * 2""",
}
RECORDING_HANDLER = """
    import numpyro, numpyro.distributions as dist
    def f(key): return numpyro.sample("mu", dist.Normal(), rng_key=key)
    with numpyro.handlers.trace() as sites: cached_jit(f)(jax.random.key(0))
    show(list(sites))"""


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    cases = CHANGES | ANNOTATED | {"recording": RECORDING_HANDLER}
    items = [item for item in request.session.items if "runs" in item.fixturenames]
    chosen = {item.callspec.params["case"] for item in items if item.module is request.module}
    chosen -= {"nnx"} if breakage("flax.nnx") else set()
    project = Project(tmp_path_factory.mktemp("ecosystem"))
    return run_before_and_after(project, {name: cases[name] for name in cases if name in chosen})


@pytest.mark.xdist_group("ecosystem")
@pytest.mark.parametrize("case", CHANGES)
def test_libraries_skip_and_notice_changes(runs, case):
    if case == "nnx":
        require("flax.nnx")
    check_change(runs[case])


@pytest.mark.xdist_group("ecosystem")
@pytest.mark.parametrize("case", ANNOTATED)
def test_an_edited_annotation_is_still_enforced(runs, case):
    check_results(runs[case])
    assert runs[case]["warm"]["skipped"], runs[case]["warm"]["reason"]
    assert "TypeCheckError" in str(runs[case]["edited"]["shown"])


@pytest.mark.xdist_group("ecosystem")
@pytest.mark.parametrize("case", ["recording"])
def test_a_handler_that_records_the_trace_is_not_skipped(runs, case):
    check_results(runs[case])
    assert "_PYRO_STACK" in runs[case]["warm"]["reason"]


@pytest.mark.parametrize(
    ("library", "model", "jit"),
    [
        ("equinox", "equinox.nn.Linear(4, 2, key=jax.random.key(0))", "equinox.filter_jit"),
        ("flax.nnx", "flax.nnx.Linear(4, 2, rngs=flax.nnx.Rngs(0))", "flax.nnx.jit"),
    ],
    ids=["equinox", "nnx"],
)
def test_precompiling_a_librarys_jit_spares_the_later_trace(project, library, model, jit):
    require(library)
    project.script(f"""
        import {library}
        jaxcache.initialize_cache(skip_tracing=True)
        model = {model}
        @{jit}
        def f(model, x): return jax.vmap(model)(x)
        if sys.argv[1:]:
            shapes = [(model, jax.ShapeDtypeStruct((n, 4), "float32")) for n in (1, 2)]
            assert [r.outcome for r in jaxcache.precompile(f, shapes)] == ["compiled"] * 2
        else:
            show([f(model, jnp.ones((n, 4))) for n in (1, 2)])
    """)
    project.run("main.py", "ahead")
    served = project.run()
    assert (outcomes(served), served.shown) == (["skipped"] * 2, project.plain().shown)


@pytest.mark.exhaustive  # test_whole_programs.py covers the same libraries.
@pytest.mark.parametrize("name", ["transformer", "ode", "physics", "gauss_newton", "many_small"])
def test_a_workload_compiles_nothing_the_second_time(project, monkeypatch, name):
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")  # Halves the wait.
    shutil.copy(Path(__file__).parents[2] / "benchmarks" / "workloads.py", project.source)
    project.script(f"""
        import workloads
        jaxcache.initialize_cache(skip_tracing=True)
        function, arguments = workloads.{name}()
        jit = cached_jit if sys.argv[1:] == [] else jax.jit
        show(({"function" if name == "many_small" else "jit(function)"})(*arguments))
    """)
    plain = project.plain()
    cold = project.run()
    assert cold.shown == plain.shown
    project.cache = project.cache.rename(project.root / "moved")
    skipped, traced = project.run(), project.run("main.py", "with jax.jit", JAXCACHE_SKIP_TRACING=0)
    assert skipped.shown == traced.shown == plain.shown
    assert skipped.compiles == traced.compiles == 0
    assert cold.compiles == cold.misses > 0
    assert len(cold.events) == len(traced.events)
    last = skipped.events[-1]  # Of many_small, an eager operation, which is traced.
    assert (last["outcome"] == "skipped", last["was_lowered"]) == (name != "many_small", False)


def test_a_restarted_jupyter_kernel_skips_and_notices_an_edited_cell(project):
    from jupyter_client.manager import start_new_kernel

    def notebook(*cells):
        environment = project.environment(IPYTHONDIR=project.root / "ipython")
        manager, client = start_new_kernel(env=environment, cwd=project.source)
        output = []

        def collect(message):
            output.append(message["content"].get("text", ""))

        try:
            for cell in (
                "import jaxcache, jax.numpy as jnp",
                *cells,
                "@jaxcache.cached_jit\ndef f(x):\n    print('tracing')\n    return helper(x)",
                "print(f(1.0), jaxcache.stats().traces_skipped)",
            ):
                reply = client.execute_interactive(cell, output_hook=collect, timeout=120)
                assert reply["content"]["status"] == "ok", reply["content"]
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
        return "".join(output).split()

    helper = "def helper(x): return jnp.abs(x) * {}"
    assert notebook(helper.format(2)) == ["tracing", "2.0", "0"]
    assert notebook("unrelated = 1", helper.format(2)) == ["2.0", "1"]
    assert notebook(helper.format(2), helper.format(3)) == ["tracing", "3.0", "0"]


def test_verify_accepts_equinoxs_runtime_errors(project):
    project.script("""
        import equinox as eqx
        check = eqx.filter_jit(lambda x: eqx.error_if(x, x < 0, "negative"))
        cached_jit(lambda x: check(x))(jnp.ones(()))
    """)
    project.run()
    assert project.run().traces_skipped == 1
    project.run(JAXCACHE_VERIFY=1)
