"""Seeded random programs, each compared with plain JAX before and after an edit.

    python tests/support/random_programs.py [--minutes 60] [--seed 1000] [--libraries]

A program crosses: the route to a value; how the function is applied; what used it earlier; a second
variant in the same process; static data in the result; and a side effect.
"""

import argparse
import collections
import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

from case_runner import run_before_and_after, run_installed_under_one_line
from harness import Project

# Each link makes `{new}()` give what `{old}()` gives, by another mechanism of the language.
LINKS = [
    "def {new}(): return {old}()",
    "def {new}(g={old}): return g()",
    "{new} = (lambda g: lambda: g())({old})",
    "{new} = functools.partial(lambda g: g(), {old})",
    "{new}_v = {old}()\ndef {new}(): return {new}_v",
    "{new}_v = {{'a': [({old},)]}}\ndef {new}(): return {new}_v['a'][0][0]()",
    "{new}_v = np.full(500, {old}())\ndef {new}(): return int({new}_v[77])",
    "class {new}_c:\n    def go(self): return {old}()\n{new} = {new}_c().go",
    "class {new}_c:\n    k = property(lambda self: {old}())\ndef {new}(): return {new}_c().k",
    "class {new}_c:\n    def __getattr__(self, name): return {old}\n{new}_v = {new}_c()\n"
    "def {new}(): return {new}_v.anything()",
    "{new} = functools.cache({old})",
    "{new} = functools.lru_cache(2)({old})\n{new}()",
    "setenv('CASE{new}', str({old}()))\ndef {new}(): return int(os.environ['CASE{new}'])",
    "Path('CASE{new}').write_text(str({old}()))\ndef {new}(): return int(open('CASE{new}').read())",
    "def {new}(): return eval('{old}()')",
    "def {new}(): return next(g() for g in [{old}])",
    "import contextvars\n{new}_v = contextvars.ContextVar('v')\n{new}_v.set({old})\n"
    "def {new}(): return {new}_v.get()()",
    "@dataclasses.dataclass(frozen=True)\nclass {new}_c:\n    g: object = {old}\n"
    "def {new}(): return {new}_c().g()",
    "class {new}_c:\n    __slots__ = ('k',)\n{new}_v = {new}_c()\n{new}_v.k = {old}()\n"
    "def {new}(): return [{new}_v][0].k",
    "class {new}_c:\n    @functools.cached_property\n    def k(self): return {old}()\n"
    "{new}_v = {new}_c()\ndef {new}(): return {new}_v.k",
    "@functools.cache\ndef {new}_v(): return lambda: {old}()\ndef {new}(): return {new}_v()()",
    "import contextlib\n@contextlib.contextmanager\ndef {new}_v(): yield\n"
    "@{new}_v()\ndef {new}(): return {old}()",
    "class {new}_c:\n    @functools.singledispatchmethod\n    def go(self, _): return {old}()\n"
    "{new}_v = {new}_c()\ndef {new}(): return {new}_v.go(1)",
    "import importlib.util\ndef {new}(): return {old}() + bool(importlib.util.find_spec('CASE_no'))",
    "def {new}(): return sys._getframe().f_globals['{old}']()",
    "{new}_v = {{int: [{old}], float: [open]}}\ndef {new}(cls=int): return {new}_v[cls][0]()",
    "{new}_v = None\ndef {new}_c(): return {new}_v()\ndef {new}():\n"
    "    this = sys.modules[__name__]\n    this.{new}_v = {old}\n"
    "    try: return {new}_c()\n    finally: this.{new}_v = None",
    # A native object that is merely near, and one whose field is read.
    "import zstandard\n{new}_v = [zstandard.ZstdCompressor(), {old}]\n"
    "def {new}(): return list({new}_v)[1]()",
    "import zstandard\n{new}_v = zstandard.ZstdCompressionParameters(window_log=10 + {old}() % 20)\n"
    "def {new}(): return {new}_v.window_log",
]
if sys.version_info >= (3, 13):  # Before that, to read a frame's variables declines.
    LINKS.append(
        "def {new}_v(): return sys._getframe(1).f_locals['held'][0]\n{new}_c = [{old}]\n"
        "def {new}():\n    held = {new}_c\n    return {new}_v()()",
    )
LIBRARY_LINKS = [
    # The class registers itself as a pytree when its first instance is made.
    "from distrax._src.utils.jittable import Jittable\nclass {new}_c(Jittable):\n"
    "    def go(self): return {old}()\ndef {new}(): return {new}_c().go()",
    "import plum\n{new}_c = plum.Dispatcher()\n@{new}_c\ndef {new}_v(v: str): return 0\n"
    "@{new}_c\ndef {new}_v(v: int): return {old}()\n{new}_v(1)\ndef {new}(): return {new}_v(1)",
    "import hydra, omegaconf\n@hydra.main(version_base=None)\ndef {new}_c(cfg):\n"
    "    def read(): return cfg.model.k\n    return read\n"
    "{new} = {new}_c(omegaconf.OmegaConf.create(dict(model=dict(k={old}()))))",
]
"""These need the extras `ecosystem` and `large`, so only `--libraries` adds them."""
USES = [
    *("{}", "jax.jit({})", "jax.checkpoint({})", "jax.vmap({})", "lambda x: jax.lax.map({}, x)"),
    "lambda x: jax.lax.cond(x[0] > 0, {}, jnp.negative, x)",
]
FURTHER_USES = [
    "jax.jit(with_rule({}))",
    "jax.jit(jax.shard_map({}, mesh=ONE, in_specs=P(), out_specs=P()))",
    "lambda x, g=checkify.checkify({}): g(x)[1]",
    "jax.pmap({})",
]
PRELUDE = """\
import time, warnings
from jax.experimental import checkify
ONE, LOG = Mesh(D[:1], "i"), []
def with_rule(g):
    h = jax.custom_jvp(lambda x: x * 2)
    h.defjvp(lambda primals, tangents: (h(*primals), g(tangents[0])))
    return lambda x: jax.jvp(h, (x,), (x,))[1] + h(x)
@dataclasses.dataclass(frozen=True)
class Config: k: float
class Plain:
    def __init__(self, k): self.k = k
@jax.tree_util.register_static
class Token: pass
@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Label: n: int
caught = cleanup(warnings.catch_warnings(record=True, action="always"))
"""
STATIC_OBJECTS = ["Config", "Plain"]
RESULTS = {
    "an array": "y",
    "a key": "{f'k{value()}': y}",
    "a value": "y, Label(value())",
    "an identity": "y, Token()",
}
EFFECTS = {
    "nothing": "pass",
    "a warning": "warnings.warn(f'k is {config.k}')",
    "a callback": "jax.debug.callback(LOG.append, x)",
    "a closure's callback": "jax.debug.callback(lambda v, k=value(): LOG.append(v * k), x)",
    "an append": "LOG.append(np.float32(value()))",
}
# `{}` is a function of an array: the step, or the helper inside it.
EARLIER = {
    "nothing": "pass",
    "lower": "step.lower(base, X)",
    "eval_shape": "jax.eval_shape({}, X)",
    "grad": "jax.grad(lambda x: jax.tree.leaves({}(x))[0].sum())(X)",
    "vmap": "jax.vmap({})(X[None])",
    "a declined caller": "cached_jit(lambda x: (time.time(), {}(x))[1])(X)",
    "a skipped caller": "cached_jit(lambda x: jax.tree.leaves({}(x)))(X)",
}
VARIANTS = {
    "nothing": "pass",
    "a static object": "report(step(Static(5), X), step(Static(<<2|3>>), X))",
    "a literal": "with np.printoptions(precision=1):\n"
    "    for rate in (1e-4, <<1.02e-4|1.03e-4>>):\n"
    "        show(jax.lax.scan(lambda c, v: (c - rate * v, c), 0.0, X))",
    "a mesh": "zeros = cached_jit(lambda x: x * value())\n"
    "for devices in (D[:2], D[2:]):\n"
    "    with jax.set_mesh(Mesh(devices, 'i')):\n"
    "        show(sorted(d.id for d in zeros(X).sharding.device_set))",
    "a placement": "report(first, step(base, jax.device_put(X, D[0])))",
    "a later eval_shape": "report(first, jax.eval_shape(on_base, X))",
}
PROGRAM = """\
{route}
def value(): return g{depth}() + SHIFT
SHIFT, Static = 0, {static}
def scale(x): return x * value()
helper = {use}
def f(config, x):
    {effect}
    y = helper(x) * config.k
    return {result}
step, base = cached_jit(f, static_argnums=0), Static(10)
def on_base(x): return step(base, x)
def report(a, b):
    show([[np.asarray(v) for v in jax.tree.leaves(t) if isinstance(v, jax.Array)] for t in (a, b)])
    show(jax.tree.structure(a) == jax.tree.structure(b))
{earlier}
{shift}
first = step(base, X)
show((first, [each.n for each in first if type(each) is Label]))
{variant}
jax.effects_barrier()
show(([np.asarray(v) for v in LOG], [str(w.message) for w in caught if w.category is UserWarning]))
"""


def route(rng):
    """Lines that define `g0` to `g<depth>`, all of which give a number that the edit changes."""
    lines = [f"def g0(): return <<{rng.randrange(2, 5)}|{rng.randrange(5, 9)}>>"]
    depth = rng.randrange(1, 6)
    lines += [rng.choice(LINKS).format(old=f"g{i}", new=f"g{i + 1}") for i in range(depth)]
    return "\n".join(lines), depth


def generate(seed):
    """The program, and its choices."""
    rng = random.Random(seed)
    tables = {"earlier": EARLIER, "variant": VARIANTS, "result": RESULTS, "effect": EFFECTS}
    choices = {part: rng.choice(list(table)) for part, table in tables.items()}
    parts = {part: tables[part][choice] for part, choice in choices.items()}
    lines, depth = route(rng)
    parts["earlier"] = parts["earlier"].replace("{}", rng.choice(["on_base", "helper"]))
    static, use = rng.choice(STATIC_OBJECTS), rng.choice(USES + FURTHER_USES)
    if "pmap" in use and choices["variant"] == "a placement":  # Plain JAX refuses that.
        parts["variant"] = "pass"
    program = PROGRAM.format(
        route=lines,
        depth=depth,
        static=static,
        use=use.format("scale"),
        # JAX keeps what it traced earlier, with the old value.
        shift=rng.choice(["", "", "SHIFT = 1", "SHIFT = <<0|1>>"][: 2 + 2 * is_traced(choices)]),
        **parts,
    )
    return PRELUDE + program, choices


def is_traced(choices):
    """After a skip, an edit that brings a later change is a blind spot that the manual names."""
    return choices["earlier"] != "a skipped caller"


def differences(project, seeds):
    """By seed, the runs that differ from plain JAX. And how many programs skipped a trace."""
    cases = {f"seed{seed}": generate(seed)[0] for seed in seeds}
    runs = run_installed_under_one_line(project, cases, run_before_and_after(project, cases))
    found = {}
    for seed, each in zip(seeds, runs.values(), strict=True):
        assert "crashed" not in str(each["plain"]), f"{cases[f'seed{seed}']}\n{each['plain']}"
        plain = {name: each["plain edited" if "edited" in name else "plain"] for name in each}
        if wrong := [name for name in each if each[name]["shown"] != plain[name]["shown"]]:
            found[seed] = wrong
    return found, sum(each["warm"]["skipped"] for each in runs.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1000, help="the first one")
    parser.add_argument("--libraries", action="store_true", help="also route through libraries")
    options = parser.parse_args()
    if options.libraries:
        LINKS.extend(LIBRARY_LINKS * 3)  # So that they are often drawn.
    deadline, totals = time.monotonic() + 60 * options.minutes, collections.Counter()
    for first in itertools.count(options.seed, 100):
        with tempfile.TemporaryDirectory() as folder:
            found, skipped = differences(Project(Path(folder)), range(first, first + 100))
        for seed, runs in found.items():
            print(f"Seed {seed} differs in {runs}: {generate(seed)[1]}")
        totals.update(programs=100, skipped=skipped, differ=len(found))
        print(dict(totals), flush=True)
        if time.monotonic() > deadline:
            sys.exit(bool(totals["differ"]))


if __name__ == "__main__":
    main()
