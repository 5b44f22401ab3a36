"""Functions saved by one process, and loaded by another that lacks their source."""

import dataclasses
import functools
import random
import shutil
from fractions import Fraction
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from formats.write_function import Layer, model
from harness import FOUR_DEVICES, outcomes
from libraries import require

import jaxcache
from jaxcache._export.saved import file

FIXTURE = Path(__file__).parents[1] / "formats/function-1.jaxfn"
X = np.arange(8, dtype="float32").reshape(2, 4) / 8
LAYER = Layer(np.float32(4), "tanh")


@pytest.fixture
def again(tmp_path):
    def save_and_load(f, *args, **options):
        jaxcache.save(tmp_path / "f.jaxfn", f, *args, **options)
        return jaxcache.load(tmp_path / "f.jaxfn")

    return save_and_load


def close(actual, expected):
    actual, expected = jax.tree.leaves(actual), jax.tree.leaves(expected)
    for one, other in zip(actual, expected, strict=True):
        assert jax.typeof(one) == jax.typeof(other)
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6)


def test_it_runs_without_source_cache_or_compile_and_elsewhere_compiles_once(project):
    source = project.write(
        "research.py",
        """
        import jax, jax.numpy as jnp
        from typing import NamedTuple
        W = jax.random.normal(jax.random.key(0), (64, 64))
        class Out(NamedTuple):
            y: jax.Array
            order: jax.Array
        def f(p, x, rate):
            y = jnp.linalg.cholesky(W @ W.T + jnp.eye(64)) @ x * p["a"] * rate
            return Out(y, jnp.argsort(y))
        """,
    )
    arguments = '{"a": np.float32(2)}, np.ones(64, "float32"), 0.5'
    project.script(
        f"""
        from research import f
        jaxcache.save("f.jaxfn", f, {arguments})
        np.savez("expected", *jax.jit(f)({arguments}))
        """,
        "save.py",
    )
    project.script(
        f"""
        y, order = out = jaxcache.load("f.jaxfn")({arguments})
        assert type(out) is jaxcache.StandIn and out.y is y and "research" not in sys.modules
        np.testing.assert_allclose([y, order], list(np.load("expected.npz").values()), rtol=1e-4, atol=1e-4)
        """
    )
    project.run("save.py")
    source.write_text("raise SystemExit('imported')")
    shutil.rmtree(project.cache)
    here = project.run()
    assert (here.compiles, outcomes(here)) == (0, ["hit"])
    elsewhere = {"XLA_FLAGS": "--xla_backend_optimization_level=1"}
    assert [project.run(**elsewhere).compiles for _ in range(2)] == [1, 0]
    assert project.plain().compiles == 1
    project.run("save.py", check=False)  # It fails now, and must leave the file as it was.
    assert project.run().compiles == 0


def test_saving_from_a_warm_cache_and_for_several_devices(project):
    start = """
        sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        x = jax.device_put(np.arange(8.0, dtype="float32"), sharding)
        W = np.arange(8 * 64, dtype="float32").reshape(8, 64)
        def f(x): return x * 2, x @ W
    """
    project.script(start + '    jaxcache.save("f.jaxfn", f, x); show(jax.jit(f)(x))', "save.py")
    project.script(start + '    show(jaxcache.load("f.jaxfn")(x))')
    _, warm = (project.run("save.py", **FOUR_DEVICES) for _ in range(2))
    assert outcomes(warm)[0] == "hit"
    shutil.rmtree(project.cache)
    loaded = project.run(**FOUR_DEVICES)
    assert (loaded.shown, outcomes(loaded)) == (warm.shown, ["hit"])


def test_cached_jit_sees_which_file_was_loaded(project):
    project.script(
        """
        teacher = jaxcache.load("f.jaxfn")
        @cached_jit
        def f(x): return teacher(x) + 1
        print(f(np.float32(1)))
        """
    )
    for weights, skips in [(1, False), (None, True), (2, False)]:
        if weights:
            table, expected = np.full(300, weights, "float32"), 300 * weights + 1
            jaxcache.save(project.source / "f.jaxfn", lambda x: (x * table).sum(), np.float32(1))  # noqa: B023
        run = project.run()
        assert (float(run.stdout), run.traces_skipped) == (expected, skips)


def test_the_first_format_from_jax_0_10_2_still_runs():
    loaded, layer = jaxcache.load(FIXTURE), {"scale": np.float32(4)}
    for x, mode in [(X, "sum"), (np.tile(X, (3, 1)), "max")]:
        result = loaded(layer, x, mode)
        close(result, jax.jit(model, static_argnums=2)(LAYER, x, mode))
    assert (result.layer.activation, result.layer["scale"]) == ("tanh", 5)
    close(loaded(result.layer, x=X, mode="sum").layer.scale, np.float32(6))
    close(*(jax.grad(lambda x, f=f: f(LAYER, x, "sum").scores.sum())(X) for f in (loaded, model)))
    with pytest.raises(TypeError, match="layer has activation = 'sin', not 'tanh'"):
        loaded(Layer(np.float32(4), "sin"), X, "sum")


def test_under_jit_grad_and_scan_and_saved_again(again):
    table = jnp.linspace(0, 1, 512).reshape(4, 128)

    def f(x, n, key):
        return (jnp.sin(x @ table) * n).sum() + jax.random.normal(key), jax.random.split(key)[0]

    key = jax.random.key(1)
    loaded = again(f, X, 3, key, vjp_order=2)

    def uses(g):
        def first(x):
            return g(x, 3, key)[0]

        second = jax.grad(lambda x: jax.grad(first)(x).sum())
        scanned = jax.lax.scan(lambda k, x: g(x, 2, k)[::-1], key, np.stack([X, X]))[1]
        return jax.jit(first)(X), jax.grad(first)(X), jax.jit(second)(X), scanned

    expected = uses(f)
    close(uses(loaded), expected)
    close(again(loaded, X, 3, key)(X, 3, key)[0], expected[0])


def test_a_loaded_function_can_be_mapped(again):
    weights = np.linspace(0, 1, 900, dtype="float32").reshape(3, 300)

    def f(x, y):
        return jnp.tanh(x @ weights)[:4] * y, y + 1

    def uses(g):
        rows = np.arange(15, dtype="float32").reshape(5, 3) / 10
        ys = np.arange(5, dtype="float32")
        return (
            jax.vmap(g)(rows, ys),
            jax.vmap(g, (1, None))(rows.T, ys[2]),
            jax.vmap(jax.vmap(g, (None, 0)), (0, None))(rows, ys),
            jax.jacrev(lambda x: g(x, ys[2])[0])(rows[1]),
            jax.grad(lambda x: jax.vmap(g)(x, ys)[0].sum())(rows),
            jax.lax.map(lambda row: g(*row), (rows, ys), batch_size=2),
        )

    close(uses(again(f, np.ones(3, "float32"), np.float32(1))), uses(f))
    with pytest.raises(NotImplementedError, match="Batching rule"):
        jax.vmap(jax.export.export(jax.jit(jnp.sin))(1.0).call)(jnp.ones(3))


def test_what_cannot_be_followed_says_so(again):
    loaded = again(jnp.sin, 1.0)
    with pytest.raises(NotImplementedError, match="under forward-mode"):
        jax.jvp(loaded, (1.0,), (1.0,))
    with pytest.raises(NotImplementedError, match=r"more than once\. Save it with vjp_order=2"):
        jax.grad(jax.grad(loaded))(1.0)
    loop = again(lambda x: jax.lax.while_loop(lambda v: v < 9, lambda v: v * 2, x), 1.0)
    assert loop(1.0) == 16
    with pytest.raises(NotImplementedError, match=r"at all.*while_loop"):
        jax.grad(loop)(1.0)


def test_signatures_static_arguments_and_weights_kept_once(again, tmp_path):
    table = np.random.default_rng(0).normal(size=(4, 50_000)).astype("float32")

    def f(x, power, *, shift=0.0):
        return (x @ table)[..., :power] + shift

    even = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2*b, b, 4"), "float32")
    more = [(X, 3), jaxcache.Signature(X, 2, shift=1.0), (even, 1)]
    for wrap in (jax.jit, jaxcache.cached_jit):
        loaded = again(wrap(f, static_argnames="power"), X, 2, signatures=more)
        assert (tmp_path / "f.jaxfn").stat().st_size < 1.2 * table.nbytes
    for args, kwargs in [
        ((X, 2), {}),
        ((X,), {"power": 3}),
        ((X, 2), {"shift": 5.0}),
        ((X, 2), {}),
    ]:
        close(loaded(*args, **kwargs), f(*args, **kwargs))
    assert loaded(np.ones((6, 3, 4), "float32"), 1).shape == (6, 3, 1)
    for args, problem in [
        ((X[:1], 2), r"x is f32\[1,4\], not f32\[2,4\]"),
        ((X.astype(int), 2), r"x is i32\[2,4\]"),
        ((X, 4), "power is 4, but was fixed as 2"),
        ((X, 2.0), "power is 2.0"),
        ((X,), "power is missing"),
        ((X, 2, 1), r"args\[2\] is not expected"),
        (([X], 2), "x is a list"),
        ((np.ones((6, 2, 4), "float32"), 1), "polymorphic"),
    ]:
        with pytest.raises(TypeError, match=problem) as error:
            loaded(*args)
        assert "power=" in str(error.value) and "-> f32[" in str(error.value)


def test_wrappers_methods_and_partials_of_jitted_functions(again):
    power = jax.jit(lambda x, n, k=1: (x * k).sum() ** len(range(n)), static_argnames="n")

    class Model:
        @functools.partial(jaxcache.cached_jit, static_argnums=(0, 2))
        def apply(self, x, n):
            return power(x, n)

    for f, *args in [
        (jax.vmap(jnp.linalg.norm), X),
        (jax.grad(power), X, 2),
        (functools.wraps(power)(lambda x, n: power(x, n) * 100), X, 2),
        (functools.partial(power, X, k=2), 3),
        (Model().apply, X, 2),
    ]:
        close(again(f, *args)(*args), f(*args))
    renewed = again(again(power, X, 3), X, 3)
    close(renewed(n=3, x=X), power(X, 3))
    with pytest.raises(TypeError, match=r"arrays\[1\] is flag.*static_argnames"):
        again(lambda x, flag: x if flag else -x, X, True)
    ref = jax.new_ref(X)
    with pytest.raises(ValueError, match=r"closes over a jax\.Ref"):
        again(lambda: ref[...])


def test_fixed_values_are_told_apart(again):
    class Hidden:
        def __init__(self, value):
            self._value = value

    class Slotted:
        __slots__ = ("value",)
        __init__ = lambda self, value: setattr(self, "value", value)  # noqa: E731

    class Text(str):
        pass

    for make in (
        slice,
        range,
        Fraction,
        Hidden,
        Slotted,
        Text,
        lambda n: Hidden(jax.random.key(n)),
    ):
        loaded = again(lambda x, fixed: x, X, make(1))
        close([loaded(X, make(1)), loaded(X, ...)], [X, X])
        for others in [(make(2),), (None,), ()]:
            with pytest.raises(TypeError, match="fixed is"):
                loaded(X, *others)

    def apply(x, then=None):
        return then(x) if then else x

    loaded = again(apply, X, jnp.cos, signatures=[(X, None), (X,)])
    close([loaded(X, jnp.cos), loaded(X, None), loaded(X)], [jnp.cos(X), X, X])
    with pytest.raises(ValueError, match="could not tell two of the signatures apart"):
        again(apply, X, lambda x: x + 1, signatures=[(X, lambda x: x + 2)])

    def scaling(factor):
        weights = np.full(300, factor, "float32")
        return lambda x: x.sum() * weights

    with pytest.raises(ValueError, match="could not tell two of the signatures apart"):
        again(apply, X, scaling(1), signatures=[(X, scaling(2))])
    renamed = jax.tree_util.register_dataclass(
        dataclasses.make_dataclass("Renamed", ["scale", "activation"]), ["scale"], ["activation"]
    )
    with pytest.raises(TypeError, match="activation = 'sin'"):
        jaxcache.load(FIXTURE)(renamed(np.float32(4), "sin"), X, "sum")


def test_a_static_object_that_changes_between_calls_is_noticed(again):
    class Settings:
        def __init__(self):
            self.scale = 2

    settings = Settings()
    loaded = again(lambda x, settings: x * settings.scale, X, settings)
    close(loaded(X, settings), X * 2)
    settings.scale = 3
    with pytest.raises(TypeError, match=r"scale=3\), but was fixed as Settings\(scale=2"):
        loaded(X, settings)


def test_precision_weak_types_and_odd_dtypes(again):
    with jax.enable_x64(True):
        wide = again(lambda x: x / 3, np.ones(2))
        assert wide(np.ones(2))[0] == 1 / 3
    with pytest.raises(ValueError, match="saved with 64-bit types"):
        wide(np.ones(2))
    table = jnp.ones(300, "bfloat16")

    def f(x):
        return x * 2, x * table, None, {1: (), 2: x > 0}

    narrow = again(f, 1.0)
    assert jax.tree.structure(narrow(1.5)) == jax.tree.structure(f(1.5))
    close(narrow(1.5), jax.jit(f)(1.5))
    with jax.enable_x64(True):
        assert narrow(1.5)[0] == 3
    assert again(lambda: table.sum())() == 300


def test_other_platforms(again):
    close(again(jnp.cos, X, platforms=["tpu", "cuda", "cpu"])(X), jnp.cos(X))
    with pytest.raises(ValueError, match="exported for platforms"):
        again(jnp.cos, X, platforms=["rocm"])(X)
    with pytest.raises(ValueError, match=r"platforms=.* is not valid"):
        again(jnp.cos, X, platforms=["gpu"])


def test_a_callback_is_refused_and_the_old_file_stays(again, tmp_path):
    again(jnp.sin, X)

    def f(x):
        return jax.lax.map(lambda row: jax.debug.print("{}", row) or row, x)

    with pytest.raises(ValueError, match=r"calls back into Python.*Return the values"):
        again(f, X)
    assert [path.name for path in tmp_path.iterdir()] == ["f.jaxfn"]
    close(jaxcache.load(tmp_path / "f.jaxfn")(X), jnp.sin(X))


def test_bad_files_say_what_is_wrong(tmp_path):
    whole, path, rng = FIXTURE.read_bytes(), tmp_path / "bad", random.Random(0)
    cases = [(b"", "not a file written by"), (b"PK" + whole, "not a file written by")]
    cases.append((file._identity(2) + whole[16:], "too new: it has format version 2"))
    cases += [(whole[:size], "damaged") for size in (12, 64, len(whole) - 1)]
    for at in [*range(8, 70), *rng.sample(range(70, len(whole)), 50)]:
        cases.append((whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :], "damaged"))
    for content, problem in cases:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=problem):
            jaxcache.load(path)


def test_a_program_that_jax_cannot_read_names_its_writer(tmp_path):
    saved, blobs = file.read(FIXTURE), file.Blobs()
    blobs.add(b"an export that this JAX does not know")
    frames = list(saved.frames)
    frames[saved.header["signatures"][0]["program"]] = blobs.frames[0]
    file.write(tmp_path / "old", saved.header, frames)
    with pytest.raises(ValueError, match=r"which jax 0\.10\.2 wrote"):
        jaxcache.load(tmp_path / "old")(LAYER, X, "sum")


def test_inspect_needs_no_jax(project):
    project.write("jax.py", "raise SystemExit('imported')")
    facts = project.ask("inspect", FIXTURE)
    assert (facts["name"], facts["jax"], facts["weights"]) == ("model", "0.10.2", 1)
    assert facts["signatures"][1]["inputs"] == {
        "layer.scale": "f32[]",
        "x": "f32[b,4]",
        "mode": "'max'",
    }
    assert [each["executable"] for each in facts["signatures"]] == ["cpu", None]
    assert "result.scores: f32[2]" in project.cli("inspect", FIXTURE).stdout
    foreign = project.cli("inspect", "jax.py", check=False)
    assert foreign.returncode == 1 and "not a file written by jaxcache.save" in foreign.stderr


LIBRARIES = """
    import equinox as eqx, optax
    from flax import linen, nnx
    from flax.core import freeze
    from flax.training.train_state import TrainState
    x, key, adam = np.ones((2, 3), "float32"), jax.random.key(0), optax.adam(0.1)
    dense = linen.Dense(2)
    state = TrainState.create(apply_fn=dense.apply, params=freeze(dense.init(key, x)), tx=adam)
    mlp = eqx.nn.Sequential([eqx.nn.MLP(3, 2, 4, 1, key=key), eqx.nn.Dropout(inference=True)])
    linear = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    graph, weights = nnx.split(linear)
    arguments = {"linen": (state, x), "equinox": (mlp, x), "split": (weights, x), "nnx": (linear, x), "optax": (x,)}
    def report(name, result):
        leaves = [leaf for leaf in jax.tree.leaves(result) if not callable(leaf)]
        print(name, [type(part).__name__ for part in result], [np.round(np.float32(leaf), 4).tolist() for leaf in leaves])
"""


@pytest.mark.ecosystem
def test_linen_nnx_optax_and_equinox_pytrees_go_in_and_out(project):
    require("flax.nnx")
    project.script(
        LIBRARIES
        + """
    def step(model, x):
        grads = eqx.filter_grad(lambda model: jax.vmap(model)(x).sum())(model)
        return eqx.apply_updates(model, grads), grads
    functions = {
        "linen": lambda s, x: [s.apply_gradients(grads=jax.grad(lambda p: s.apply_fn(p, x).sum())(s.params))],
        "equinox": eqx.filter_jit(step),
        "split": lambda w, x: [jax.grad(lambda w: nnx.merge(graph, w)(x).sum())(w)],
        "nnx": lambda m, x: (m(x), m),
        "optax": lambda x: adam.init(x),
    }
    for name, f in functions.items():
        jaxcache.save(name, f, *arguments[name])
        report(name, eqx.filter_jit(f)(*arguments[name]))
    """,
        "save.py",
    )
    project.script(
        LIBRARIES
        + """
    for name in arguments:
        report(name, jaxcache.load(name)(*arguments[name]))
    step = jaxcache.load("linen")
    assert step(step(state, x)[0], x)[0].step == 2
    assert jaxcache.load("equinox")(mlp, x)[0](x[0]).shape == (2,)
    import pytest
    dropout, drop = nnx.Dropout(0.5, rngs=nnx.Rngs(0)), nnx.jit(lambda m, x: m(x))
    with pytest.raises(ValueError, match="updates its argument 'm' in place"):
        jaxcache.save("drop", drop, dropout, x)
    jaxcache.save("drop", lambda m, x: (drop(m, x), m), dropout, x)
    _, advanced = jaxcache.load("drop")(dropout, x)
    assert advanced.rngs.count[...] == 1
    with pytest.raises(TypeError, match="inference is False"):
        jaxcache.load("equinox")(eqx.nn.inference_mode(mlp, False), x)
    """
    )
    expected = project.run("save.py").stdout
    assert project.run().stdout == expected


@pytest.mark.ecosystem
def test_the_way_round_equinoxs_errors_works(project):
    project.script("""
        import native_cases
        solve, *arguments = native_cases.ode()["pendulum"]
        jaxcache.save("f", solve, *arguments, vjp_order=0)
        np.testing.assert_allclose(jaxcache.load("f")(*arguments), jax.jit(solve)(*arguments), atol=1e-5)
    """)
    assert "EQX_ON_ERROR=nan" in project.run(check=False).stderr.splitlines()[-1]
    project.run(EQX_ON_ERROR="nan")


def test_every_kind_of_key_that_jax_has_is_saved(project):
    project.script("""
        prng = sys.modules.get("jax._src.random.prng") or sys.modules["jax._src.prng"]
        def f(key, x): return jax.random.split(key), x * jax.random.normal(key, (3,))
        for name in prng.prngs:
            key = jax.random.key(7, impl=name)
            jaxcache.save("f.jaxfn", f, key, 2.0)
            loaded = jaxcache.load("f.jaxfn")
            (keys, y), (true_keys, true_y) = loaded(key, 2.0), jax.jit(f)(key, 2.0)
            assert keys.dtype == key.dtype and (keys == true_keys).all() and (y == true_y).all()
            show(name)
        assert jax.grad(lambda x: loaded(key, x)[1].sum())(2.0) == jax.grad(lambda x: f(key, x)[1].sum())(2.0)
    """)
    assert len(project.run().shown) >= 3
