"""Sweeps with `hoist_constants`: a process for each value, each compared with plain JAX."""

import json

import numpy as np
import pytest
from harness import FOUR_DEVICES, audit, events_of, finish, outcomes

ON = {"JAXCACHE_HOIST_CONSTANTS": 1}
SCALED = """
    jaxcache.initialize_cache()
    a, b = map(float, sys.argv[1:])
    @jax.jit
    def f(x):
        return x * a + b
    print(float(f(np.float32(1))))
"""
PROGRAMS = {
    "at any depth": """
        inner = jax.jit(lambda x: jnp.tanh(x * k))
        @jax.custom_jvp
        def soft(x):
            return x - k
        soft.defjvp(lambda x, t: (soft(*x), t[0] * k))
        @jax.jit
        def f(x):
            x, _ = jax.lax.scan(lambda c, _: (inner(c) + k, None), x, length=3)
            x = jax.lax.cond(x[0] > 0, lambda v: jax.checkpoint(lambda u: u / k)(v), inner, x)
            x = jax.lax.while_loop(lambda v: v[1] < 20 * k, lambda v: v + k, x)
            return jax.grad(lambda v: (soft(v) ** 2).sum())(x), k, jax.lax.cond(x[0] > 0, lambda: k, lambda: -k)
        result = f(x)
    """,
    "arrays and keys": """
        key, raw = jax.random.key(int(k * 10)), jax.random.PRNGKey(int(k * 10))
        small, large = np.arange(4, dtype="float32") * k, jnp.asarray(np.arange(4000.0) * k)
        flags, tiny = np.arange(4) < 5 * k, np.full(4, k, jnp.bfloat16)
        @jax.jit
        def f(x):
            noise = jax.random.normal(key, (4,)) + jax.random.uniform(raw, (4,))
            noise += jax.random.uniform(jax.random.key(int(k * 10)), (4,))
            return noise + small * large[-4:], jnp.where(flags, x, tiny), abs(x * (k + 1j * k))
        result = f(x)
    """,
    "a bare scan": """
        def f(c, _):
            return c * k + 1, c.sum()
        result = jax.lax.scan(f, x, length=5)
    """,
    "callbacks and donation": """
        seen = []
        def f(x):
            jax.debug.callback(lambda v: seen.append(float(v)), x[1] * k, ordered=True)
            return jax.pure_callback(np.sin, x, x + k)
        given = jax.device_put(x)
        result = jax.jit(f, donate_argnums=0)(given)
        jax.effects_barrier()
        result = result, seen, given.is_deleted()
    """,
    "a sharded step": """
        P, mesh = jax.P, jax.make_mesh((4,), ("d",), (jax.sharding.AxisType.Explicit,))
        small = np.float32([k])
        @jax.shard_map(mesh=mesh, in_specs=P("d"), out_specs=P("d"))
        def local(x):
            return jax.lax.scan(lambda c, _: (c * k + small, None), x + jax.lax.psum(x * k, "d"), length=2)[0]
        @jax.jit
        def f(x):
            return local(x - k) * k
        with jax.set_mesh(mesh):
            result = f(jax.device_put(x, P("d")))
            assert result.sharding.spec == P("d")
    """,
    "compiled ahead of time": """
        def f(unused, x):
            return x * k
        result = jax.jit(f).lower(0, x).compile()(0, x)
    """,
    "checkify, under a transfer guard": """
        from jax.experimental import checkify
        def f(x):
            checkify.check(x[1] > k, "too small")
            return x * k
        given = jax.device_put(x)
        with jax.transfer_guard("disallow"):
            result = jax.jit(checkify.checkify(f))(given)[1]
    """,
    "compiled with x64 and called without": """
        def f(x):
            return (x.astype("float64") * k).astype("float32")
        with jax.enable_x64(True):
            compiled = jax.jit(f).lower(x).compile()
        result = compiled(x)
    """,
    "an array reference": """
        total, small = jax.new_ref(x), x * k
        @jax.jit
        def f(x):
            total[...] += x * k + small
        f(x)
        result = total[...]
    """,
}
AROUND = """
    jaxcache.initialize_cache()
    x = np.arange(4, dtype="float32")
    def run(k):
{}
        return [np.asarray(each, float).ravel().tolist() for each in jax.tree.leaves(result)]
    print([sum(run(float(k)), []) for k in sys.argv[1:]])
"""
VALUES = (0.1, 0.3, 0.5, 0.7, 0.9)


def numbers(run):
    return json.loads(run.stdout)


def users(run):
    return [event for event in run.events if not event["is_jaxs_own"]]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_sweep_compiles_nothing_from_the_third_value_on(project, name):
    project.script(AROUND.format(PROGRAMS[name]))
    expected = numbers(project.plain("main.py", *VALUES, **FOUR_DEVICES))
    runs = [project.run("main.py", k, **ON, **FOUR_DEVICES) for k in VALUES]
    np.testing.assert_allclose([numbers(run)[0] for run in runs], expected, rtol=1e-5)
    assert [run.misses for run in runs[1:]] == [1, 0, 0, 0], [users(run) for run in runs]
    assert not any(event["was_lowered"] for run in runs[2:] for event in users(run))
    assert [run.warnings for run in runs] == [[]] * 5
    audit(project.cache)


@pytest.mark.parametrize("keep_unused", [False, True])
def test_a_run_with_the_setting_off_counts_as_the_first_value(project, keep_unused):
    project.script(f"""
        jaxcache.initialize_cache()
        k = float(sys.argv[1])
        def f(x, unused):  # `grad` leaves dead code, here with a constant of its own.
            return x - k * jax.grad(lambda x: (jnp.sin(x) * np.arange(3.0)).sum() + k)(x)
        print(jax.jit(f, keep_unused={keep_unused})(np.zeros(3), 1.0).tolist())
    """)
    runs = [project.run("main.py", 1), *(project.run("main.py", k, **ON) for k in (2, 3))]
    assert list(map(numbers, runs)) == [[0, -k, -2 * k] for k in (1, 2, 3)]
    assert [outcomes(run) for run in runs] == [["miss"], ["miss"], ["hit"]]


def test_the_values_of_one_process_share_a_program(project):
    project.script(AROUND.format(PROGRAMS["at any depth"]))
    run = project.run("main.py", *VALUES, **ON, JAXCACHE_VERIFY=1)
    np.testing.assert_allclose(numbers(run), numbers(project.plain("main.py", *VALUES)), rtol=1e-5)
    assert outcomes(run) == ["miss", "miss", "hit", "hit", "hit"]


def sweep(project, *points, **variables):
    runs = [project.run("main.py", *point, **ON | variables) for point in points]
    assert [float(run.stdout) for run in runs] == [a + b for a, b in points]
    return [outcome for run in runs for outcome in outcomes(run)]


def test_a_second_constant_costs_one_more_compile(project):
    project.script(SCALED)
    assert sweep(project, (1, 5), (2, 5), (3, 5)) == ["miss", "miss", "hit"]
    assert sweep(project, (3, 6), (4, 7), (1, 5)) == ["miss", "hit", "hit"]
    assert len(project.entries()) == 3


def test_constants_that_were_equal_by_chance_are_not_tied(project):
    project.script(SCALED)
    assert sweep(project, (1, 1), (2, 2), (3, 4)) == ["miss", "miss", "hit"]


@pytest.mark.parametrize("skips", [0, 1])
def test_with_the_setting_off_the_shared_version_is_never_used(project, skips):
    project.script(SCALED)
    sweep(project, (1, 5), (2, 5), (3, 5), JAXCACHE_SKIP_TRACING=skips)
    off = project.run("main.py", 3, 5, JAXCACHE_SKIP_TRACING=skips)
    assert [(e.outcome, e.hoisted_constants) for e in events_of(off)] == [("miss", [])]


def test_a_shortcut_keeps_its_own_values(project):
    project.script(SCALED)
    points = (1, 5), (2, 5), (3, 5)
    sweep(project, *points, JAXCACHE_SKIP_TRACING=1)
    assert sweep(project, *points, JAXCACHE_SKIP_TRACING=1) == ["skipped"] * 3
    assert sweep(project, *points, JAXCACHE_SKIP_TRACING=1, JAXCACHE_VERIFY=1) == ["hit"] * 3


def test_a_crowd_compiles_the_shared_version_once(project):
    project.script(SCALED)
    crowd = [project.start("main.py", a, 5, **ON) for a in range(1, 7)]
    runs = list(map(finish, crowd))
    assert [float(run.stdout) for run in runs] == list(range(6, 12))
    assert sum(run.misses for run in runs) == 2


@pytest.mark.parametrize("way", ["remote", "bundle", "read-only"])
def test_other_machines_load_the_shared_version(project, way):
    project.script(SCALED)
    remote = {"JAXCACHE_REMOTE": project.root / "remote"} if way == "remote" else {}
    sweep(project, (1, 5), (2, 5), **remote)
    elsewhere = {"JAXCACHE_DIR": project.root / "elsewhere"}
    if way == "bundle":
        project.cli("pack", "bundle.zip")
        project.cli("unpack", "bundle.zip", **elsewhere)
    variables = {"JAXCACHE_READONLY": 1} if way == "read-only" else elsewhere | remote
    assert sweep(project, (3, 5), **variables) == ["hit"]


def test_a_damaged_record_is_learnt_again(project):
    project.script(SCALED)
    sweep(project, (1, 5), (2, 5))
    for path in project.entries("constants"):
        path.write_bytes(path.read_bytes()[:-3])
    assert sweep(project, (3, 5), (4, 5)) == ["miss", "hit"]


def test_a_constant_in_a_reduction_stays_in_with_a_reason(project):
    project.script("""
        jaxcache.initialize_cache(hoist_constants=True)
        for k in (2.0, 3.0, 4.0):
            def f(x):
                return jax.lax.reduce(x, 0.0, lambda a, b: jnp.minimum(a + b, k), [0])
            print(float(jax.jit(f)(np.ones(8, "float32"))))
    """)
    run = project.run()
    assert run.stdout.split() == ["2.0", "3.0", "4.0"]
    reason = "the constant at main.py:11 varies, but reduce needs its value"
    assert [event.reason for event in events_of(run)] == ["not stored yet", reason, reason]


def test_explain_names_the_users_line_and_the_cure(project):
    project.script(SCALED.replace("jaxcache.initialize_cache()", ""))
    command = (project.python, "main.py")
    for a in (1, 2):
        project.cli("run", "--", *command, a, 5)
    said = project.cli("explain").stdout
    assert "a constant changed at main.py:12 (1.0 -> 2.0)" in said
    assert "JAXCACHE_HOIST_CONSTANTS=1" in said
    project.cli("run", "--hoist-constants", "--", *command, 3, 5)
    assert "it takes the constants at main.py:12 as arguments" in project.cli("explain").stdout
    project.cli("run", "--hoist-constants", "--fail-on-miss", "--", *command, 4, 5)


def test_an_export_keeps_its_constants(project):
    project.script("""
        jaxcache.initialize_cache(hoist_constants=True)
        for k in (2.0, 3.0, 4.0):
            f = jax.jit(lambda x: x * k)
            f(1.0)
            print(float(jax.export.export(f)(1.0).call(1.0)))
    """)
    assert project.run().stdout.split() == ["2.0", "3.0", "4.0"]


def test_random_programs_with_other_constants_agree_with_plain_jax(project):
    project.script("""
        import random
        from random_jaxprs import NUMBERS, X, build, draw
        jaxcache.initialize_cache(hoist_constants=True, strict=True)
        rng, results = random.Random(23), []
        for _ in range(25):
            steps = draw(rng, most=3)
            for step in steps:  # These turn a difference in the last bit into a large one.
                step["operation"] = {"cast": "scale"}.get(step["operation"], step["operation"])
            for _ in range(4):
                results.append(jax.jit(build(steps))(X))
                rng.choice(steps)["number"] = rng.choice(NUMBERS)
        np.save(sys.argv[1], results)
    """)
    project.plain("main.py", "plain.npy")
    run = project.run("main.py", "ours.npy")
    ours, plain = (np.load(project.source / name) for name in ("ours.npy", "plain.npy"))
    np.testing.assert_allclose(ours, plain, rtol=1e-5, atol=1e-6)
    assert sum(bool(event.hoisted_constants) for event in events_of(run)) > 25
    assert not [event.reason for event in events_of(run) if "stay in" in event.reason]
