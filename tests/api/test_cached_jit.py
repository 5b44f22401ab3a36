import copy
import functools
import gc
import inspect
import pickle
import weakref

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcache import cached_jit

X = np.arange(3, dtype=np.float32)


@cached_jit(static_argnames="n")
def power(x: jax.Array, n: int = 2) -> jax.Array:
    """Documented."""
    return x**n


class Model:
    scale = 3.0

    @functools.partial(cached_jit, static_argnums=0)
    def apply(self, x):
        return x * self.scale


def test_it_looks_like_the_function():
    assert (power.__name__, power.__doc__, power.__module__) == ("power", "Documented.", __name__)
    assert inspect.signature(power) == inspect.signature(power.__wrapped__)
    assert isinstance(power, jax.stages.Wrapped)


def test_stages():
    plain = jax.jit(power.__wrapped__, static_argnames="n")
    assert power.lower(X, n=3).as_text() == plain.lower(X, n=3).as_text()
    assert str(power.trace(X).jaxpr) == str(plain.trace(X).jaxpr)
    assert power.eval_shape(X) == plain.eval_shape(X)
    np.testing.assert_array_equal(jax.export.export(power)(X).call(X), X**2)


def test_an_outer_jit_keeps_its_own_methods():
    outer = jax.jit(power, static_argnames="n", donate_argnums=0)
    assert outer.lower(jnp.ones(3)).args_info[0][0].donated


def test_it_binds_as_a_method():
    np.testing.assert_array_equal(Model().apply(X), X * 3)
    np.testing.assert_array_equal(Model.apply(Model(), X), X * 3)


def test_it_pickles_and_copies():
    assert pickle.loads(pickle.dumps(power)) is power is copy.deepcopy(power)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(cached_jit(abs)))(-X), X)
    local = pickle.loads(cloudpickle.dumps(cached_jit(lambda x, n: x[:n], static_argnums=1)))
    np.testing.assert_array_equal(local(X, 2), X[:2])


def test_a_recursive_function_from_a_script_pickles_for_another(project):
    project.script("""
        import pickle
        @cached_jit(static_argnums=1)
        def f(x, n):
            return f(x * 2, n - 1) if n else x
        pickle.dump(f, open("f.pickle", "wb"))
    """)
    project.run()
    project.script("import pickle; show(float(pickle.load(open('f.pickle', 'rb'))(1.0, 3)))")
    assert project.run().shown == [["float", "8.0"]]


@pytest.mark.parametrize("clear", [lambda f: f.clear_cache(), lambda f: jax.clear_caches()])
def test_clearing_picks_up_a_changed_closure(clear):
    scale = 2
    f = cached_jit(lambda x: x * scale)
    f(X)
    scale = 3
    np.testing.assert_array_equal(f(X), X * 2)
    clear(f)
    np.testing.assert_array_equal(f(X), X * 3)


def test_it_does_not_keep_the_function_alive():
    def f(x):
        return x + 41

    cached_jit(f)(X)
    alive = weakref.ref(f)
    del f
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "misuse",
    [
        lambda jit: jit(3),
        lambda jit: jit(no_such_option=1),
        lambda jit: jit(jnp.sin, static_argnums="a"),
        lambda jit: jit(jnp.add)("text", 1),
        lambda jit: jit(jnp.add)(np.ones(2), np.ones(3)),
        lambda jit: jit(jnp.sin)(),
        lambda jit: jit(jnp.sin)(2**100),
        lambda jit: jit(jnp.sin)(jax.ShapeDtypeStruct((3,), "float32")),
        lambda jit: jit(jnp.reshape, static_argnums=1)(X, [3]),
        lambda jit: jit(lambda x: x if x > 0 else -x)(1.0),
        lambda jit: jit(lambda x: "text")(1.0),
        lambda jit: jit(jnp.sin, compiler_options={"no_such_flag": 1})(1.0),
    ],
)
def test_it_raises_what_jit_raises(misuse):
    errors = []
    for jit in (jax.jit, cached_jit):
        with pytest.raises(Exception) as error:
            misuse(jit)
        errors.append((error.type, str(error.value)[:60]))
    assert errors[0] == errors[1]


def test_it_composes_and_is_cached_under_transformations(project):
    _, warm = project.cold_and_warm("""
        @cached_jit
        def f(x):
            return jnp.sin(x).sum()
        x = np.arange(3, dtype="float32")
        show(jax.grad(f)(x))
        show(jax.vmap(f)(x))
        show(jax.jit(lambda x: f(x) + 1)(x))
        show(jax.lax.scan(lambda c, x: (c + f(x), c), 0.0, x))
    """)
    assert [event["function"] for event in warm.events] == ["f"] * 3  # Forward, backward, batched.


def test_alone_it_caches_that_function_and_its_stages_only(project):
    _, warm = project.cold_and_warm("""
        def called(x): return x + 1
        def lowered(x): return x + 2
        def traced(x): return x + 3
        show(cached_jit(called)(1.0))
        show(cached_jit(lowered).lower(1.0).compile()(1.0))
        show(cached_jit(traced).trace(1.0).lower().compile()(1.0))
        show(jax.jit(lambda x: x + 4)(1.0))
    """)
    assert (warm.hits, warm.compiles) == (3, 1)


@pytest.mark.slow
def test_it_keeps_the_static_type(project):
    project.write(
        "typed.py",
        """
        from jaxcache import cached_jit
        @cached_jit
        def f(x: int) -> str: return ""
        class Model:
            @cached_jit(static_argnums=0)
            def g(self, x: int) -> float: return 0.0
        reveal_type((f(1), Model().g(1)))
        f("wrong")
        """,
    )
    output = project.run("-m", "mypy", "typed.py", check=False).stdout.replace("builtins.", "")
    assert 'Revealed type is "tuple[str, float]"' in output
    assert "Found 1 error" in output
