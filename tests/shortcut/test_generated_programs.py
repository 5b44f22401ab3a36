"""Random programs that pass a number along a random route, edited at its far end."""

import random

from case_runner import check_change, run_before_and_after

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
]
USES = ["{}", "jax.jit({})", "jax.checkpoint({})", "jax.vmap({})", "lambda x: jax.lax.map({}, x)"]


def generate(rng):
    lines = [f"def g0(): return <<{rng.randrange(2, 5)}|{rng.randrange(5, 9)}>>"]
    depth = rng.randrange(1, 6)
    lines += [rng.choice(LINKS).format(old=f"g{i}", new=f"g{i + 1}") for i in range(depth)]
    lines += [f"def scale(x): return x * g{depth}()", f"inner = {rng.choice(USES).format('scale')}"]
    if rng.random() < 0.3:
        lines.append("cached_jit(lambda x: inner(x))(X)")
    return "\n".join([*lines, "def f(x): return inner(x)"])


def test_no_route_hides_an_edit(project):
    cases = {f"seed{seed}": generate(random.Random(seed)) for seed in range(40)}
    failures = []
    for name, runs in run_before_and_after(project, cases).items():
        try:
            check_change(runs)
        except AssertionError as error:
            failures.append(f"{error}\n{cases[name]}")
    assert not failures, "\n\n".join(failures)
