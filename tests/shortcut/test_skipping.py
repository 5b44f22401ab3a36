"""After a skip all behaves as with `jax.jit`, and the switches around skipping."""

import shutil
import sys
from pathlib import Path

import pytest
from harness import audit, outcomes


def test_the_body_does_not_run_also_from_a_moved_checkout(project):
    project.write("helper.py", "def double(x): return x * 2")
    cold, warm = project.cold_and_warm("""
        import helper
        @cached_jit
        def f(x):
            print("tracing")
            return helper.double(x)
        show(f(np.ones(3)))
    """)
    assert "tracing" in cold.stdout
    assert "tracing" not in warm.stdout
    project.source = project.source.rename(project.root / "moved")
    moved = project.run()
    assert (moved.traces_skipped, moved.hits, moved.compiles) == (1, 1, 0)
    audit(project.cache)


def test_linear_algebra_as_the_first_operation(project):
    _, warm = project.cold_and_warm("""
        @cached_jit
        def f(a):
            return jnp.linalg.solve(a, a[0]), jnp.linalg.eigh(a), jnp.linalg.svd(a), jnp.linalg.qr(a)
        show(f(np.eye(3) + 1))
    """)
    assert outcomes(warm) == ["skipped"]


def test_later_calls_errors_and_nans_after_a_skip(project):
    _, warm = project.cold_and_warm("""
        def attempt(g, *arguments):
            try:
                show(g(*arguments))
            except Exception as error:
                show((type(error).__name__, str(error)[:45]))
        def f(x, unused):
            return jnp.log(x)
        g, x = cached_jit(f, donate_argnums=0), np.ones(3, "float32")
        attempt(g, x, 1)
        entered = []
        sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
        g(x, 1)
        sys.setprofile(None)
        show(entered)  # C++ dispatch alone.
        donated = jax.device_put(x)
        attempt(g, donated, 1)
        attempt(g, donated, 1)
        attempt(g, "text", 1)
        attempt(g, jax.ShapeDtypeStruct((3,), "float32"), 1)
        with jax.debug_nans():
            h = cached_jit(lambda x: jnp.log(x))
            attempt(h, -x)
            attempt(h, x)
            attempt(h, -x)
    """)
    assert warm.traces_skipped == 2
    assert warm.shown[1] == ["list"]
    assert str(warm.shown).count("FloatingPointError") == 2


def test_several_functions_and_shapes_all_skip_on_the_second_run(project):
    _, warm = project.cold_and_warm("""
        helper = jax.jit(lambda x: jnp.tanh(x))
        @cached_jit
        def f(x): return helper(x).sum()
        @cached_jit
        def g(x): return jax.grad(f)(x)
        for n in (2, 3, 4):
            show((f(np.ones(n)), g(np.ones(n))))
    """)
    assert warm.traces_skipped == 6


def test_a_set_that_is_iterated_counts_by_its_order(project):
    project.script("""
        NAMES = {"a", "bb", "ccc", "dddd"}
        def f(x): return jnp.stack([x * len(name) for name in NAMES])
        show(dict(zip(NAMES, cached_jit(f)(1).tolist())))
    """)
    runs = [project.run(PYTHONHASHSEED=seed) for seed in (1, 2, 3, 1)]
    assert all(run.shown == runs[0].shown for run in runs)
    assert outcomes(runs[-1]) == ["skipped"]


def test_a_file_edited_after_its_import_is_not_trusted(project):
    project.write("site-packages/library.py", "def g(x): return x * 2")
    project.write("helper.py", "def g(x): return x * 2")
    project.script("""
        sys.path.append(os.path.abspath("site-packages"))
        import helper, library
        for module in (helper, library):
            if sys.argv[1:]:
                open(module.__file__, "w").write("def g(x): return x * 3")
            show(float(cached_jit(module.g)(1.0)))
    """)
    first = project.run("main.py", "edit")
    assert first.shown == [["float", "2.0"]] * 2
    assert project.run().shown == [["float", "3.0"]] * 2


def test_a_reinstalled_library_still_skips(project):
    library = project.write("site-packages/library.py", "def g(x): return x * 2")
    project.script("""
        sys.path.append(os.path.abspath("site-packages"))
        import library
        cached_jit(library.g)(1.0)
    """)
    project.run()
    shutil.copyfile(library.rename(project.root / "wheel"), library)
    assert outcomes(project.run(), "g") == ["skipped"]


HIDDEN_INPUT = """
    import textwrap
    textwrap.TextWrapper.__init__.__kwdefaults__["placeholder"] = sys.argv[1]  # No guard sees this.
    def f(x): return x * int(textwrap.shorten("no room for it", 3))
    show(float(cached_jit(f, depends_on=sys.argv[1] if sys.argv[2:] else [])(1.0)))
"""


def test_verify_catches_what_guards_cannot_see_and_depends_on_cures_it(project):
    project.script(HIDDEN_INPUT)
    project.run("main.py", 704)
    assert outcomes(project.run("main.py", 704, JAXCACHE_VERIFY=1)) == ["hit"]
    caught = project.run("main.py", 800, JAXCACHE_VERIFY=1, check=False)
    assert "CacheError: The shortcut for 'f'" in caught.stderr
    project.run("main.py", 704, "declared")
    assert project.run("main.py", 800, "declared").shown == [["float", "800.0"]]


def test_settings_that_need_a_trace(project):
    project.script("cached_jit(lambda x: x + 1)(1.0)")
    project.run()
    for variable, value in (("JAXCACHE_SKIP_TRACING", 0), ("JAX_DUMP_IR_TO", "dump")):
        (event,) = project.run(**{variable: value}).events
        assert event["outcome"] == "hit"
        assert variable.lower() in event["trace_reason"].lower()
    assert project.run(JAXCACHE_READONLY=1).traces_skipped == 1
    assert project.run(XLA_FLAGS="--xla_cpu_enable_fast_math=true").compiles == 1


@pytest.mark.parametrize("kind", ["program", "shortcut", "guards"])
def test_it_heals_when_a_part_is_lost_or_damaged(project, kind):
    project.script("show(cached_jit(lambda x: x + 1)(1.0))")
    expected = project.run().shown
    for harm in (Path.unlink, lambda entry: entry.write_bytes(entry.read_bytes()[:-1])):
        (entry,) = project.entries(kind)
        harm(entry)
        healing = project.run()
        assert (healing.shown, healing.compiles) == (expected, int(kind == "program"))
    assert project.run().traces_skipped == 1
    audit(project.cache)


def test_a_custom_call_that_we_do_not_know_is_traced(project):
    _, warm = project.cold_and_warm(
        """
        from jaxlib import lapack
        def f(a):
            lapack.prepare_lapack_call("potrf_ffi", a.dtype)
            results = (a, jax.ShapeDtypeStruct((), "int32"))
            return jax.ffi.ffi_call("my_potrf", results)(a, uplo=np.uint8(76))
        target = dict((name, capsule) for name, capsule, _ in lapack.registrations()["cpu"])
        jax.ffi.register_ffi_target("my_potrf", target["lapack_spotrf_ffi"], platform="cpu")
        show(cached_jit(f)(np.eye(2, dtype="float32") * 4))
    """,
        JAX_PLATFORMS="cpu",
    )
    assert "my_potrf" in warm.events[0]["trace_reason"]


def test_a_debugger_or_coverage_is_not_displaced(project):
    _, warm = project.cold_and_warm("""
        seen = set()
        def tracer(frame, event, argument):
            seen.add(frame.f_code.co_name)
        def f(x): return x + 1
        sys.settrace(tracer)
        cached_jit(f)(1.0)
        show((sys.gettrace() is tracer, sys.getprofile(), "f" in seen))
    """)
    assert outcomes(warm) == ["hit"]


def test_fingerprinting_runs_none_of_the_users_code(project):
    _, warm = project.cold_and_warm("""
        def refuse(*_):
            os._exit(3)
        class Touchy:
            __class__ = property(refuse)
            __eq__ = __hash__ = __repr__ = __reduce_ex__ = __getstate__ = __getattr__ = refuse
            __iter__ = __len__ = __bool__ = refuse
        class TouchyDict(dict):
            items = keys = values = __iter__ = __reduce_ex__ = refuse
        state = [2, Touchy(), TouchyDict(a=1)]
        def f(x): return x * state[0]
        show(cached_jit(f)(1.0))
    """)
    assert outcomes(warm) == ["skipped"]


def test_threads_that_trace_at_once_get_their_own_results(project):
    project.script("""
        from concurrent.futures import ThreadPoolExecutor
        def make(k): return cached_jit(lambda x: jnp.cumsum(x) * k)
        with ThreadPoolExecutor(4) as pool:
            show(list(pool.map(lambda k: make(k % 4)(np.ones(2)).tolist(), range(12))))
    """)
    cold, warm = project.run(), project.run()
    assert cold.shown == warm.shown == project.plain().shown
    assert (cold.compiles, warm.compiles) == (4, 0)


def test_secrets_are_stored_as_digests_only(project):
    from jaxcache._store import entry

    project.script("""
        TOKEN = os.environ["SOME_TOKEN"]
        def f(x, word): return x * len(TOKEN + word + os.environ["SOME_TOKEN"])
        cached_jit(f, static_argnums=1, depends_on=[TOKEN])(1.0, TOKEN)
    """)
    project.run(SOME_TOKEN="hunter2hunter2")
    assert project.entries("shortcut")
    for path in project.entries("*"):
        stored = entry.decode(path.name, path.read_bytes())
        assert b"hunter2" not in stored.payload() + repr(stored.header).encode()


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_it_declines_when_other_tools_hold_the_monitoring_slots(project):
    _, warm = project.cold_and_warm("""
        for slot in (3, 4): sys.monitoring.use_tool_id(slot, "other")
        show(cached_jit(lambda x: x + 1)(1.0))
    """)
    assert "other tools" in warm.events[0]["trace_reason"]


def test_another_threads_random_numbers_do_not_count_but_a_librarys_do(project):
    project.write("site-packages/dice-1.dist-info/RECORD", "dice.py,sha256=x,1")
    project.write(
        "site-packages/dice.py", "from random import random as r\ndef roll(): return r() < 2"
    )
    project.script("""
        import random, threading, time
        sys.path.append(os.path.abspath("site-packages"))
        import dice
        def draw():
            while True: time.sleep(random.random() / 1000)
        threading.Thread(target=draw, daemon=True).start()
        cached_jit(lambda x: jnp.linalg.norm(jnp.sin(x)))(1.0)
        cached_jit(lambda x: x * dice.roll())(1.0)
    """)
    innocent, drawing = (event["trace_reason"] for event in project.run().events)
    assert "random" not in innocent and "global random generator" in drawing


def test_an_unhashable_class_in_another_functions_memo_does_not_count(project):
    _, warm = project.cold_and_warm("""
        class Unhashable(type):
            def __eq__(cls, other): return cls is other
        class Holder:
            def __init__(self): self.part = Unhashable("Part", (), {})()
        other, holder = jax.jit(lambda x, holder: x, static_argnums=1), Holder()
        other(1.0, holder)
        def f(x): return x * 2
        show(cached_jit(f)(1.0))
    """)
    assert outcomes(warm) == ["skipped"]
