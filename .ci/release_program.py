"""What `releases.py` runs under each JAX: `release_program.py plain|cold|warm`."""

import hashlib
import io
import json
import logging
import re
import sys
import warnings

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np

is_plain = sys.argv[1] == "plain"
X, results, surprises = np.eye(4, dtype="float32") * 3 + 1, [], []
log = io.StringIO()
logging.getLogger("jax").addHandler(logging.StreamHandler(log))
logging.getLogger("jax._src.dispatch").setLevel(logging.DEBUG)
logging.getLogger("jax._src.compiler").setLevel(logging.DEBUG)


def simulate(key, a):
    def step(state, key):
        noise = jax.random.normal(key, state.shape)
        return jnp.linalg.solve(a, state) + noise, jnp.linalg.eigvalsh(a * noise.sum())

    return jax.lax.scan(step, a[0], jax.random.split(key, 5))


def with_callback(x):
    return jax.pure_callback(np.negative, x, jnp.sort(x))


def scale(x):
    return jnp.tanh(x) @ X


def use(name, feature):
    """It works, or says which JAX it needs."""
    try:
        feature()
    except NotImplementedError as error:
        if f"{name} needs jax 0." not in str(error):
            raise


with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    jit, saved, jaxpr = jax.jit, jax.jit(scale), jax.make_jaxpr(scale)(X)
    if not is_plain:
        import jaxcache
        from jaxcache._adapter.features import FEATURES

        jaxcache.initialize_cache(strict=True)
        jit = jaxcache.cached_jit
        surprises = [f.problem for f in FEATURES if f.problem and not f.is_known_to_be_absent]
        jaxcache.save("scale.jaxfn", scale, X)
        saved = jaxcache.load("scale.jaxfn")
        (report,) = jaxcache.precompile(jnp.cumsum, [(jax.ShapeDtypeStruct((7,), "float32"),)])
        assert report.outcome == {"cold": "compiled", "warm": "stored"}[sys.argv[1]], report
        use(
            "enable_jaxpr_pickling",
            lambda: jaxcache.enable_jaxpr_pickling() or cloudpickle.loads(cloudpickle.dumps(jaxpr)),
        )
        if sys.argv[1] == "cold":
            use("export_native", lambda: jaxcache.export_native(scale, X))
    results += jit(simulate)(jax.random.key(0), X)
    results += [jax.jit(with_callback)(X), saved(X), jax.grad(lambda x: saved(x).sum())(X)]

print(
    json.dumps(
        {
            "jax": jax.__version__,
            "python_can_skip": sys.version_info < (3, 15) and "t" not in sys.abiflags,
            "results": [hashlib.sha256(np.asarray(x).tobytes()).hexdigest() for x in results],
            "traces": log.getvalue().count(" simulate for "),
            "lowerings": log.getvalue().count("module conversion jit(with_callback)"),
            "compiles": re.findall(r"CACHE MISS for 'jit_(\w+)", log.getvalue()),
            "warnings": [str(w.message) for w in caught if "jaxcache" in w.category.__module__],
            "surprises": surprises,
        }
    )
)
