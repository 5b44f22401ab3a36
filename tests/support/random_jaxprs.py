"""Seeded random programs of one `f32[4]`, as lists of steps that can be built twice or edited."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

X = np.array([0.5, -1.0, 2.0, 0.0], "float32")
NUMBERS = [0.0, -0.0, 1.0, -1.0, 2.0, 2e-4, 3e-4, 1.0000001, np.inf, -np.inf, np.nan]
SPELLINGS = {
    "python": float,
    "numpy": np.float32,
    "half": np.float16,
    "0-d": lambda k: np.array(k, "float32"),
    "vector": lambda k: np.array([1, k, 1, 1], "float32"),
    "broadcast": lambda k: np.broadcast_to(np.float32(k), (4,)),
    "device": lambda k: jax.device_put(np.array([k, 1, 1, 1], "float32")),
    "table": lambda k: jnp.asarray(np.append(np.ones(600, "float32"), np.float32(k)))[-4:],
}
# Each takes the value so far, a constant and a small whole number.
OPERATIONS = {
    "scale": lambda x, k, n: x * k,
    "divide": lambda x, k, n: k / x,
    "subtract": lambda x, k, n: [x - k, k - x, x - x][n],
    "power": lambda x, k, n: lax.integer_pow(x, n + 1),
    "roll": lambda x, k, n: jnp.roll(x, n),
    "select": lambda x, k, n: jnp.where([jnp.less, jnp.less_equal, jnp.equal][n](x, k), x, -x),
    "cast": lambda x, k, n: x.astype(["float16", "bfloat16", "int8"][n]).astype("float32"),
    "sum": lambda x, k, n: lax.cumsum(x, reverse=n == 1) * k,
    "sort": lambda x, k, n: jnp.sort(x, descending=n == 1),
    "gather": lambda x, k, n: x.at[jnp.arange(2, 6)].get(mode=["clip", "fill", "drop"][n]),
    "pad": lambda x, k, n: jnp.pad(x, (n, 0), constant_values=1)[:4] + k,
    "noise": lambda x, k, n: x + jax.random.normal(jax.random.key(n), (4,)),
}
WRAPPERS = {
    "jit": lambda f, n: jax.jit(f),
    "twice": lambda f, n: lambda x: (g := jax.jit(f))(g(x)),
    "scan": lambda f, n: (
        lambda x: lax.scan(lambda c, _: (f(c), None), x, length=2, unroll=n + 1)[0]
    ),
    "cond": lambda f, n: lambda x: lax.cond(x[n] > 0, f, lambda v: v, x),
    "while": lambda f, n: lambda x: lax.fori_loop(0, jnp.int32(n) + 1, lambda _, c: f(c), x),
    "remat": lambda f, n: jax.checkpoint(f, prevent_cse=n == 1),
    "vmap": lambda f, n: lambda x: jax.vmap(f)(jnp.stack([x, x + 1]))[n % 2],
}
CHOICES = {
    "operation": list(OPERATIONS),
    "number": NUMBERS,
    "spelling": list(SPELLINGS),
    "small": [0, 1, 2],
    "wrapper": [None, None, *WRAPPERS],
}


def draw(rng, most=4):
    step = lambda: {name: rng.choice(options) for name, options in CHOICES.items()}  # noqa: E731
    return [step() for _ in range(rng.randint(1, most))]


def edited(rng, steps, fields=tuple(CHOICES)):
    """With one choice made anew. It may be the same one, or one that is not used."""
    index, name = rng.randrange(len(steps)), rng.choice(fields)
    return [*steps[:index], steps[index] | {name: rng.choice(CHOICES[name])}, *steps[index + 1 :]]


def build(steps):
    """A wrapper goes around all the steps before it, so they nest."""
    function = lambda x: x  # noqa: E731
    for step in steps:

        def function(x, before=function, step=step):
            constant = SPELLINGS[step["spelling"]](step["number"])
            return OPERATIONS[step["operation"]](before(x), constant, step["small"])

        if step["wrapper"]:
            function = WRAPPERS[step["wrapper"]](function, step["small"])

    def f(x):
        return function(x)

    return f
