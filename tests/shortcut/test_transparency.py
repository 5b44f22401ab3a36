"""Rules 5, 6 and 9: a program cannot tell that its trace was watched, or that it was skipped."""

import json
import sys

import pytest
from harness import events_of, outcomes
from witness import witnessed


def test_all_is_left_as_it_was_found(project):
    cold, _ = project.cold_and_warm("""
        import builtins, importlib, io, logging, threading, warnings
        class Config:
            def scale(self): return self.k
        config = Config(); config.k = 2
        def f(x):
            print(os.path.exists("nothing"), os.environ.get("NOTHING"))
            return x * config.scale() * getattr(np, "".join("pi"))
        def state():
            owners = (Config, builtins, io, os, os._Environ, logging.Logger, warnings, sys.stdout, importlib._bootstrap)
            tools = [sys.monitoring.get_tool(i) for i in range(6)] if sys.version_info >= (3, 12) else []
            hooks = (sys.gettrace(), sys.getprofile(), list(gc.callbacks), gc.isenabled(), gc.get_threshold(), type(np))
            return [dict(vars(owner)) for owner in owners], list(warnings.filters), tools, hooks
        jax.jit(abs)(1.0), cached_jit(lambda x: x)(1.0)
        before = state()
        show(cached_jit(f)(1.0))
        assert state() == before
    """)
    assert outcomes(cold) == ["miss"]


def test_no_audit_hook_is_added(project):
    project.cold_and_warm("""
        sys.addaudithook(lambda event, _: event == "sys.addaudithook" and os._exit(3))
        show(cached_jit(lambda x: x + 1)(1.0))
    """)


def test_coverage_is_the_same_on_a_warm_run(project):
    project.write("model.py", "def f(x):\n    y = x * 2\n    return y + 1\n")
    project.script("import model; cached_jit(model.f)(1.0)")
    project.run()
    assert project.run().traces_skipped == 1
    for core in ["ctrace", "sysmon"][: 1 + (sys.version_info >= (3, 12))]:
        project.run("-m", "coverage", "run", "--include=model.py", "main.py", COVERAGE_CORE=core)
        report = json.loads(project.run("-m", "coverage", "json", "-q", "-o", "-").stdout)
        assert report["totals"]["percent_covered"] == 100


def test_a_breakpoint_fires_on_a_warm_run(project):
    project.script("""
        import bdb
        def f(x):
            return x + 1
        class Debugger(bdb.Bdb):
            def user_line(self, frame):
                if frame.f_code is f.__code__: print("stopped")
                self.set_continue()
        g = cached_jit(f)
        if sys.argv[1:]:
            debugger = Debugger()
            debugger.set_break(__file__, f.__code__.co_firstlineno + 1)
            debugger.runcall(lambda: g(1.0))
        g(1.0)
    """)
    project.run()
    assert "stopped" in project.run("main.py", "debug").stdout


def test_threads_are_neither_blocked_nor_watched(project):
    _, warm = project.cold_and_warm("""
        import threading, time
        from concurrent.futures import ThreadPoolExecutor
        lock, crowd, stop = threading.Lock(), threading.Barrier(8), threading.Event()
        class Config:
            def scale(self): return self.k
        config = Config(); config.k, config.noise = 2, 0.0
        def helper(x): return x * config.scale()
        cached_jit(lambda x: jax.jit(helper)(x))(1.0)
        def make(k):
            def f(x):
                time.sleep(0.1)
                with lock: return jax.jit(helper)(x) * k
            return cached_jit(f)
        def call(f):
            crowd.wait()
            return float(f(1.0))
        def draw():
            while not stop.wait(0.001): np.random.rand(), config.noise, time.time()
        threading.Thread(target=draw).start()
        with ThreadPoolExecutor(8) as pool: show(list(pool.map(call, map(make, range(8)))))
        stop.set()
    """)
    assert outcomes(warm) == ["skipped"] * 8, [event.trace_reason for event in events_of(warm)]


def test_a_dropped_function_frees_its_arrays_without_a_collection(project):
    _, warm = project.cold_and_warm("""
        import weakref
        gc.disable()
        def make():
            table = np.arange(4.0)
            def f(x): return x * table.sum()
            return cached_jit(f), weakref.ref(table)
        g, table = make()
        show(g(1.0))
        del g
        show(table() is None)
    """)
    assert (warm.shown[1], outcomes(warm)) == (["bool", "True"], ["skipped"])


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_child_forked_during_a_first_call_has_nothing_of_the_watch(project):
    project.script("""
        import builtins, threading, time
        original, callbacks = builtins.open, list(gc.callbacks)
        def f(x):
            time.sleep(1)
            return x
        tracer = threading.Thread(target=lambda: cached_jit(f)(1.0))
        tracer.start()
        while builtins.open is original: time.sleep(0.001)
        if (child := os.fork()) == 0:
            os._exit(not (builtins.open is original and gc.isenabled() and gc.callbacks == callbacks))
        show(os.waitpid(child, 0)[1])
        tracer.join()
    """)
    assert project.run().shown == [["int", "0"]]


def test_a_new_placement_does_not_run_the_body_again(project):
    cold, warm = project.cold_and_warm(
        """
        K = 2
        @cached_jit
        def f(x):
            print("tracing")
            return x * K
        show([f(jax.device_put(1.0, device)) for device in jax.devices("cpu")])
    """,
        JAX_NUM_CPU_DEVICES=2,
    )
    assert (cold.stdout.count("tracing"), outcomes(warm)) == (1, ["skipped"] * 2)


def test_a_hard_link_to_a_librarys_file_changes_nothing(project):
    _, warm = project.cold_and_warm("""
        import contextlib
        with contextlib.suppress(OSError): os.link(jax.__file__, f"link{os.getpid()}")
        show(cached_jit(lambda x: x + 1)(1.0))
    """)
    assert warm.traces_skipped == 1


def test_a_warning_goes_through_the_filters_of_the_run_that_skips(project):
    project.script("""
        import warnings
        def f(x):
            try: warnings.warn("careful", FutureWarning)
            except FutureWarning: return -x
            return x
        warnings.simplefilter(sys.argv[1])
        show(float(cached_jit(f)(1.0)))
    """)
    assert "careful" not in project.run("main.py", "ignore").stderr
    shown, raised = project.run("main.py", "default"), project.run("main.py", "error")
    assert (shown.stderr, outcomes(shown)) == (
        project.plain("main.py", "default").stderr,
        ["skipped"],
    )
    assert raised.shown == [["float", "-1.0"]]


TALKATIVE = """
    import logging, warnings
    @jax.jit
    def early(x): return jnp.cos(x)
    jaxcache.initialize_cache(skip_tracing=True)
    logging.basicConfig(stream=sys.stdout, level=sys.argv[1], format="%(levelname)s %(name)s %(funcName)s:%(lineno)d %(message)s")
    for name in ("jax", "jaxcache"): logging.getLogger(name).setLevel(logging.WARNING)
    warnings.showwarning = lambda message, kind, _, line, *rest: print(kind.__name__, line, message)
    @jax.jit
    def f(x):
        print("tracing", x.shape, end=";", flush=True)
        logging.getLogger("model").info("%s has %d", x.shape, len(x))
        warnings.warn("careful")
        logging.getLogger("model").warning("at last")
        return jnp.log(x).sum()
    x = jnp.ones(3)
    print("before")
    show((early(x), f(x), f(jax.device_put(x, jax.devices()[0])), jax.grad(f)(x), jax.vmap(f)(x[None])))
    show(f.lower(x).as_text())
    for clear in (f.clear_cache, jax.clear_caches):
        clear()
        show(f(x))
    with jax.disable_jit(): show(f(x))
    with jax.debug_nans():
        try: f(-x)
        except FloatingPointError as error: print(str(error)[:40])
"""


def test_under_one_line_the_output_is_that_of_plain_jax(project):
    project.script(TALKATIVE)
    for level in ("INFO", "WARNING"):
        plain, cold, warm = (
            run("main.py", level) for run in (project.plain, project.run, project.run)
        )
        assert "tracing" in plain.stdout
        assert plain.stdout == cold.stdout == warm.stdout
        assert plain.shown == cold.shown == warm.shown
        assert outcomes(warm)[0] == outcomes(warm, "early")[0] == "skipped"


def test_one_line_skips_by_jaxs_own_account_and_can_be_told_not_to(project):
    project.script("""
        jit = jax.jit
        jaxcache.initialize_cache(skip_tracing=sys.argv[1:] == [])
        assert jax.jit is jit
        def f(x): return jnp.linalg.solve(x, x[0])
        show(jax.jit(f)(np.eye(3)))
    """)
    cold, warm = witnessed(project), witnessed(project)
    assert ("f" in cold.traced, cold.compiled, warm.traced, warm.compiled) == (True, ["f"], [], [])
    for run in (
        witnessed(project, "main.py", "trace"),
        witnessed(project, JAXCACHE_SKIP_TRACING=0),
        witnessed(project, JAXCACHE_VERIFY=1),
    ):
        assert ("f" in run.traced, run.compiled, run.shown) == (True, [], cold.shown)


def test_cached_jit_can_take_the_place_of_jit(project):
    _, warm = project.cold_and_warm("""
        jax.jit = jaxcache.cached_jit
        @jax.jit
        def f(x): return jax.jit(jnp.sin)(x)
        show((f(1.0), jax.jit(static_argnums=0)(lambda n: jnp.ones(n))(2)))
    """)
    assert warm.traces_skipped == 2


def test_what_the_process_did_before_does_not_cost_the_skip(project):
    project.script("""
        import functools
        jaxcache.initialize_cache(skip_tracing=True)
        table = functools.cache(lambda n: np.arange(n))
        helper = jax.jit(lambda x: x * table(3))
        def first(x): return helper(x) + 1
        def f(x): return helper(x) - table(3)
        X = np.ones(3, "float32")
        if sys.argv[1:]:
            import jax.extend
            jaxcache.save("saved.jaxfn", jnp.sin, X)
            jax.jit(first)(X)
        show(jax.jit(f)(X))
    """)
    cold, alone, again = (
        project.run("main.py", "more"),
        project.run(),
        project.run("main.py", "more"),
    )
    assert cold.shown == alone.shown == again.shown
    assert outcomes(alone) == outcomes(again) == outcomes(again, "first") == ["skipped"]


def test_our_own_lines_during_a_trace_are_not_the_traces(project):
    project.script("""
        jaxcache.initialize_cache(skip_tracing=True)
        def f(x):
            with jax.ensure_compile_time_eval():
                three = jnp.sqrt(9.0)
            return x + three
        show(jax.jit(f)(1.0))
    """)
    cold, warm = project.run(JAXCACHE_EXPLAIN=1), project.run()
    assert ("miss sqrt" in cold.stderr, outcomes(warm), warm.stderr) == (True, ["skipped"], "")


@pytest.mark.skipif(sys.platform == "win32", reason="uses a timer's signal")
def test_a_signal_handler_is_not_taken_for_a_pytree_rule(project):
    project.script("""
        import signal
        jaxcache.initialize_cache(skip_tracing=True)
        def make():
            class Box:
                def __init__(self, x): self.x = x
            jax.tree_util.register_pytree_with_keys(
                Box, lambda box: ([("x", box.x)], None), lambda _, xs: Box(*xs)
            )
            return Box(1.0)
        @jax.jit
        def f(boxes): return sum(jax.tree.leaves(boxes))
        boxes = [make() for _ in range(300)]
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, *[1e-4 * len(sys.argv[1:])] * 2)
        result = f(boxes)
        signal.setitimer(signal.ITIMER_REAL, 0)
        show(result)
    """)
    cold, warm = project.run(), project.run("main.py", "ticking")
    assert (warm.shown, outcomes(warm)) == (cold.shown, ["skipped"])


def test_cached_jit_repeats_a_log_record_that_went_to_a_file(project):
    project.script("""
        import logging
        logging.basicConfig(filename="train.log", filemode="w", format="%(message)s")
        @cached_jit
        def f(x):
            logging.getLogger("app").warning("building %d layers", 3)
            return x + 1
        f(1.0)
    """)
    for outcome in ("miss", "skipped"):
        assert outcomes(project.run()) == [outcome]
        assert (project.source / "train.log").read_text() == "building 3 layers\n"


def test_an_inner_jits_warning_is_given_once_if_its_caller_and_it_both_skip(project):
    project.script(
        """
        import os, warnings
        import jax.numpy as jnp, jaxcache
        @jaxcache.cached_jit
        def inner(x):
            warnings.warn("careful")
            return x * 2
        outer = jaxcache.cached_jit(lambda x: inner(x) + 1)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for name in os.environ["CALLS"].split():
                globals()[name](jnp.ones(3))
        assert [str(each.message) for each in caught].count("careful") == 1
        print("skips:", jaxcache.stats().traces_skipped)
        """,
    )
    project.run(CALLS="inner")
    project.run(CALLS="outer")
    assert "skips: 2" in project.run(CALLS="outer inner").stdout
