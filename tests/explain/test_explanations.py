"""Each kind of miss, provoked, and what it says."""

import re

import jax
import pytest
from harness import events_of

from jaxcache._store import entry

TRAIN = """
    LEARNING_RATE = {rate}
    @cached_jit
    def f(batch): return jnp.{op}(batch["x"]) * LEARNING_RATE
    show(f({{"x": np.ones((32, {width}), "float32")}}))
"""


def train(project, rate=0.5, op="sin", width=128, **variables):
    project.script(TRAIN.format(rate=rate, op=op, width=width), "train.py")
    run = project.run("train.py", **variables)
    (run.event,) = events_of(run)
    return run


def test_edits_between_runs(project):
    first = train(project)
    assert (first.event.reason, first.stderr) == ("not stored yet", "")
    assert (
        min(first.event.trace_seconds, first.event.lower_seconds, first.event.compile_seconds) > 0
    )

    wider = train(project, width=130, JAXCACHE_EXPLAIN=1)
    assert wider.event.reason == 'argument batch["x"]: f32[32,128] -> f32[32,130]'
    assert re.fullmatch(
        r"jaxcache: miss f \(trace .*compile .*\): argument batch.*\n", wider.stderr
    )

    # Against the program of the same shape, although that is not the latest.
    reason = train(project, rate=0.25).event.reason
    assert reason == (
        "global LEARNING_RATE in train.py changed; a constant changed at train.py:10 (0.5 -> 0.25)"
    )

    reason = train(project, rate=0.25, op="cos").event.reason
    assert re.search("the function f changed; .*stablehlo.sine.* now .*stablehlo.cosine", reason)

    flags = "--xla_cpu_enable_fast_math=true --xla_disable_hlo_passes=hunter2hunter2"
    assert train(project, XLA_FLAGS=flags).event.reason == (
        "XLA flag --xla_cpu_enable_fast_math unset -> true; XLA flag --xla_disable_hlo_passes added"
    )
    listed = [row["reason"] for row in project.ask("explain", "f", "--all")]
    assert (len(listed), listed[1], listed[-1]) == (5, reason, "not stored yet")


def test_another_jaxlib(project):
    project.script("""
        from jax._src import lib
        lib.version_str = sys.argv[1]
        jaxcache.initialize_cache()
        def f(x): return x + 1
        for size in (1, 2): jax.jit(f)(np.ones(size))
    """)
    project.run("main.py", "0.12.0")
    reasons = [event.reason for event in events_of(project.run("main.py", "0.12.1"))]
    assert reasons == ["jaxlib 0.12.0 -> 0.12.1"] * 2


def test_misses_within_a_process_and_their_cures(project):
    project.script("""
        import logging
        logging.basicConfig(format="%(name)s %(message)s")
        logging.getLogger("jaxcache").setLevel("INFO")
        jaxcache.initialize_cache(skip_tracing=False)
        def run(name, g, x, **options):
            g.__name__ = name
            jax.jit(g, **options)(x)
        for n in range(4):
            run("shapes", lambda x: x + 1, np.ones(n + 1))
            run("constants", lambda x: x + n, np.ones(2))
        for n in range(2):
            run("weights", lambda x: x + np.arange(n, n + 20.0), np.ones(20))
            run("dtype", lambda x: x + 1, np.ones(2, ["float32", "uint8"][n]))
            run("option", lambda x: x + 1, 1.0, compiler_options={"xla_embed_ir_in_executable": bool(n)})
        for x in (np.ones(2), *(jax.device_put(np.ones(2), d) for d in jax.devices("cpu"))):
            with jax.default_device(jax.devices("cpu")[0]):
                run("placed", lambda x: x + 1, x)
    """)
    run = project.run(JAX_NUM_CPU_DEVICES=2)
    assert [bool(event.advice) for event in events_of(run, "shapes")] == [False] * 3 + [True]
    assert "shape of x: pad it" in events_of(run, "shapes")[-1].advice
    assert "pass that value as an ordinary argument" in events_of(run, "constants")[-1].advice
    assert [
        event.reason
        for name in ("weights", "dtype", "option", "placed")
        for event in events_of(run, name)[1:]
    ] == [
        "a constant changed at main.py:19",
        "argument x: f32[2] -> u8[2]",
        "compiler option xla_embed_ir_in_executable False -> True",
        "placement of argument x: not placed -> committed to a device",
        "" if jax.__version_info__ >= (0, 12, 2) else "placement: devices 0 -> 1",
    ]
    assert re.search(r"jaxcache miss shapes .*f32\[3\] -> f32\[4\]\. It keeps missing", run.stderr)


def test_a_worker_that_is_ended_without_warning_still_explains_the_next_miss(project):
    project.script("""
        def f(x): return x * 2
        cached_jit(f)(np.ones(int(sys.argv[1]), "float32"))
        if sys.argv[1] == "2": os._exit(0)
    """)
    project.run("main.py", 2)
    assert events_of(project.run("main.py", 3))[0].reason == "argument x: f32[2] -> f32[3]"


def test_an_evicted_program_says_so(project):
    project.script("""
        jaxcache.initialize_cache(max_cache_size_bytes="300KB")
        def f(x): return x + 1
        jax.jit(f)(1.0)
        for i in range(100): jax.jit(lambda x: x * i)(1.0)
    """)
    project.run()
    assert events_of(project.run())[0].reason == "evicted"


@pytest.mark.parametrize("explain", [0, 1])
def test_a_declined_shortcut_is_one_line_of_plain_text(project, explain):
    project.script("""
        import time
        def f(x): return x * (time.time() > 0)
        f.__name__ = "a\\x1b[2J\\nb"
        cached_jit(f)(1.0)
    """)
    lines = project.run(JAXCACHE_EXPLAIN=explain).stderr.splitlines()
    assert len(lines) == explain
    assert all(r"miss a\x1b[2J\nb" in line and "reads the clock" in line for line in lines)


def test_variables_and_globals_are_stored_as_digests(project):
    project.script("""
        PASSWORD = os.environ["TOKEN"] + "!"
        @cached_jit
        def f(x): return x * len(os.environ["TOKEN"]) * len(PASSWORD)
        f(1.0)
    """)
    for token in ("hunter2-first", "hunter2-the-second"):
        run = project.run(TOKEN=token, XLA_FLAGS="--xla_disable_hlo_passes=hunter2")
    assert "global PASSWORD in main.py changed" in events_of(run)[0].reason
    assert len(project.entries("*")) > 5
    for path in project.entries("*"):
        stored = entry.decode(path.name, path.read_bytes())
        if path.suffix != ".program":  # XLA itself writes its flags into an executable.
            assert b"hunter2" not in stored.payload()
        assert "hunter2" not in str(stored.header | {"options": "the executable's own"})


def test_the_users_functions_come_first_and_the_rest_is_one_row(project):
    project.script("""
        import logging, time
        logging.basicConfig()
        logging.getLogger("jaxcache").setLevel("INFO")
        jaxcache.initialize_cache(skip_tracing=True)
        weights = [jnp.ones(n) * 2 for n in range(1, 13)]
        @jax.jit
        def cheap(x): return x + 1
        @jax.jit
        def costly(x):
            time.sleep(1)
            return x + 0 * time.time()
        costly(weights[0]), cheap(weights[0])
    """)
    logged = [line for line in project.run().stderr.splitlines() if ":jaxcache:" in line]
    assert len(logged) == 2
    _, costly, objection, cheap, rest = project.cli("explain").stdout.strip().splitlines()
    assert re.search(r"costly +main\.py:\d+ ", costly)
    assert "Do that outside the function" in objection
    assert re.search(r"cheap +main\.py:\d+ ", cheap)
    assert re.search(r"\d\d eager operations", rest)


def test_a_program_that_follows_the_order_of_a_set_says_so(project):
    project.script("""
        jaxcache.initialize_cache()
        def f(x):
            for name in {"sin", "cos", "tanh", "exp", "square"}:
                x = getattr(jax.lax, name)(x)
            return x
        jax.jit(f)(1.0)
    """)
    for seed in (1, 2):
        project.run(PYTHONHASHSEED=seed, JAXCACHE_SKIP_TRACING=0)
    assert "PYTHONHASHSEED" in project.cli("explain", COLUMNS=900).stdout


def test_a_miss_is_compared_with_the_nearest_program(project):
    project.script("""
        jaxcache.initialize_cache()
        def run(name, g):
            g.__name__ = name
            jax.jit(g)(1.0)
        for a, b in [(1.0, 5.0), (2.0, 5.0), (8.0, 9.0), (2.0, 6.0)]:
            run("numbers", lambda x: x * a + b)
        for names in ("sin cos exp", "tanh log1p erf", "sin cos erf"):
            g, h, k = (getattr(jax.lax, name) for name in names.split())
            run("steps", lambda x: k(h(g(x))))
    """)
    run = project.run()
    assert events_of(run, "numbers")[-1].reason == "a constant changed at main.py:13 (5.0 -> 6.0)"
    assert re.search("exponential.* now .*erf", events_of(run, "steps")[-1].reason)


def test_each_changed_constant_has_its_own_values_and_a_cure_that_fits_all(project):
    project.write("site-packages/optax/__init__.py", "def scale(x, rate): return x * rate")
    project.script("""
        sys.path.insert(0, os.path.abspath("site-packages"))
        import optax
        jaxcache.initialize_cache()
        for decay, rate in [(1.0, 5.0), (1.0, 6.0), (2.0, 7.0)]:
            def f(x):
                x = x + decay
                return optax.scale(x, rate)
            jax.jit(f)(1.0)
    """)
    _, one, both = events_of(project.run())
    assert "optax.inject_hyperparams" in one.advice
    assert both.reason == "2 constants changed at main.py:13 (1.0 -> 2.0), main.py:14 (6.0 -> 7.0)"
    assert both.advice.endswith("pass those values as ordinary arguments.")
    assert project.cli("explain").stdout.endswith("which may be an old one.\n")


def test_a_changed_operation_is_placed_at_the_users_line(project):
    project.write(
        "modèle.py", "import jax\ndef layer(x, name):\n    return getattr(jax.numpy, name)(x)"
    )
    project.script("""
        from modèle import layer
        jaxcache.initialize_cache()
        def f(x, name, size):
            x = jax.lax.fori_loop(0, 3, lambda _, x: layer(x + 1, name), x)
            return jnp.broadcast_to(x, size)
        for name, size in [("sin", 2), ("cos", 2), ("cos", 3)]:
            jax.jit(f, static_argnums=(1, 2))(1.0, name, size)
    """)
    _, edited, resized = (event.reason for event in events_of(project.run()))
    assert re.match("the code or .* near modèle.py:3. .*sine.* now .*cosine", edited)
    assert re.match(".* static argument changed near main.py:12. .*2xf32.* now .*3xf32", resized)


@pytest.mark.parametrize("other", ["jnp.cos(x)", "jnp.sin(x)"])
def test_a_trace_is_compared_with_the_nearest_earlier_one(project, other):
    """Not with the latest, whether that read the same things or others."""
    program = """
        SCALE, RATE = map(float, sys.argv[1:])
        def helper(x): return {} * SCALE
        def f(x): return helper(x) * RATE
        cached_jit(f)(1.0)
    """
    for body, scale, rate in [("jnp.sin(x)", 1, 1), (other, 2, 1), ("jnp.sin(x)", 1, 3)]:
        project.script(program.format(body))
        (event,) = events_of(project.run("main.py", scale, rate))
    assert event.trace_reason == "global RATE in main.py changed"


def test_explain_shows_the_last_run_unless_asked_for_more(project):
    for width in (1, 2):
        train(project, width=width)
    assert ["argument" in row["reason"] for row in project.ask("explain")] == [True]
    train(project, width=2)
    assert "The last run had no misses" in project.cli("explain").stdout
    assert len(project.ask("explain", "--all")) == 2


@pytest.mark.parametrize("skips", [0, 1])
def test_programs_have_the_users_names_lines_and_times(project, skips):
    project.write("site-packages/library.py", "import jax\nsolve = jax.jit(lambda x: x + 1)")
    project.script("""
        import time
        sys.path.append("site-packages")
        jaxcache.initialize_cache()
        import library
        def body(c, _):
            time.sleep(0.3)
            return c + 1, None
        def looped(c): return c + 1
        def mapped(x): return x * 2
        jax.lax.scan(body, 0.0, length=3)
        jax.lax.while_loop(lambda c: c < 3, looped, 0.0)
        jax.pmap(mapped)(np.ones(1))
        library.solve(1.0)
        jax.random.uniform(jax.random.key(0), (3,))
    """)
    for _ in ("cold", "warm"):
        users = [e for e in project.run(JAXCACHE_SKIP_TRACING=skips).events if not e["is_jaxs_own"]]
        assert [(e["function"], e["source"].rpartition("/")[2]) for e in users] == [
            *[("body", "main.py:12"), ("looped", "main.py:15")],
            *[("mapped", "main.py:16"), ("<lambda>", "main.py:20")],
        ]
        assert users[0]["trace_seconds"] >= 0.3


def test_the_summary_says_what_was_spent_and_which_setting_would_help(project):
    project.script("""
        import time
        @jax.jit
        def f(x):
            time.sleep(0.6)
            return x + 1
        f(1.0)
    """)
    said = project.cli("run", "--", project.python, "main.py").stderr.splitlines()[-1]
    phases = r"spent (\S+) s tracing, \S+ s lowering, \S+ s compiling and 0.0 s loading"
    found = re.fullmatch(
        rf"jaxcache: {phases}. JAXCACHE_SKIP_TRACING=1 could spare up to \1 s.", said
    )
    assert float(found[1]) >= 0.6
    asked = project.cli("run", "--skip-tracing", "--", project.python, "main.py")
    assert asked.stderr.endswith("loading.\n")
