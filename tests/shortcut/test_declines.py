"""What a function that cannot skip costs and says, and how its user can vouch for it."""

import re

import pytest
from harness import events_of, outcomes

LIBRARY = """
    import time
    calls = []
    def stamp(x):
        calls.append(1)
        return x + 0 * time.time()
    def scale(x): return x * FACTOR
    FACTOR = {factor}
"""
PROGRAM = """
    sys.path.append(os.path.abspath("site-packages"))
    import noisy
    @cached_jit
    def f(x):
        y = noisy.stamp(x)
        return noisy.scale(y)
    print(float(f(1.0)))
"""


@pytest.fixture
def noisy(project):
    project.write("site-packages/noisy.py", LIBRARY.format(factor=2))
    project.script(PROGRAM)
    return project


def test_all_objections_come_at_once_with_their_places_and_cures(noisy):
    for _ in ("watched", "remembered"):
        (event,) = events_of(noisy.run())
        clock, change = sorted(event.objections, key=lambda text: "clock" not in text)
        assert re.search(r"clock.*\(at noisy.py:6, reached from main.py:12\)", clock)
        assert "calls" in change
        assert all("JAXCACHE_TRUST=noisy" in each for each in event.objections)


def test_a_decline_is_not_watched_again_until_its_cause_changes(project):
    project.script("""
        import time
        IS_TIMED = sys.argv[1] == "timed"
        from jaxcache._guards.observe import monitor
        watches, begin = [], monitor.Watch.__init__
        monitor.Watch.__init__ = lambda *a, **k: watches.append(1) or begin(*a, **k)
        @cached_jit
        def f(x): return x + (0 * time.time() if IS_TIMED else 1)
        f(1.0)
        print(len(watches))
    """)
    runs = [project.run("main.py", mode) for mode in ("timed", "timed", "plain")]
    assert [int(run.stdout) for run in runs] == [1, 0, 1]


@pytest.mark.parametrize("name", ["noisy", "noisy.stamp"])
def test_trusted_code_skips_and_counts_by_its_files(noisy, name):
    runs = [noisy.run(JAXCACHE_TRUST=name) for _ in range(2)]
    assert (outcomes(runs[1]), float(runs[1].stdout), runs[1].warnings) == (["skipped"], 2, [])
    assert outcomes(noisy.run()) == ["hit"], "not without the promise"
    noisy.write("site-packages/noisy.py", LIBRARY.format(factor=30))
    assert float(noisy.run(JAXCACHE_TRUST=name).stdout) == 30


def test_verify_catches_a_broken_promise(project):
    project.write("site-packages/fickle.py", "import os\ndef k(): return os.getpid()")
    project.script("""
        sys.path.append(os.path.abspath("site-packages"))
        import fickle
        cached_jit(lambda x: x * fickle.k())(1.0)
    """)
    project.run(JAXCACHE_TRUST="fickle")
    checked = project.run(JAXCACHE_TRUST="fickle", JAXCACHE_VERIFY=1, check=False)
    assert "tracing gives another program" in checked.stderr


def test_a_name_that_matches_nothing_gets_a_warning(noisy):
    (warning,) = noisy.run(JAXCACHE_TRUST="noisy, nosiy").warnings
    assert "'nosiy' is to be trusted" in warning


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("x, Label(fickle.k())", "other static data"),
        ("jax.debug.callback(lambda v, k=fickle.k(): k, x)", "another callback"),
    ],
)
def test_verify_sees_static_data_and_callbacks(project, body, words):
    project.write("site-packages/fickle.py", "import os\ndef k(): return os.getpid()")
    project.script(f"""
        sys.path.append(os.path.abspath("site-packages"))
        import fickle
        @cached_jit
        def f(x): return {body}
        import dataclasses
        @jax.tree_util.register_static
        @dataclasses.dataclass(frozen=True)
        class Label: n: int
        f(1.0)
    """)
    project.run(JAXCACHE_TRUST="fickle")
    assert words in project.run(JAXCACHE_TRUST="fickle", JAXCACHE_VERIFY=1, check=False).stderr


def test_a_value_that_is_new_in_every_run_is_not_watched_for_ever(project):
    project.script("""
        RUN = sys.argv[1]
        @cached_jit
        def f(x): return x * bool(RUN)
        f(1.0)
    """)
    runs = [events_of(project.run("main.py", name))[0] for name in "abcdea"]
    assert runs[3].trace_reason == "global RUN in main.py changed"
    assert runs[4].trace_reason == "global RUN in main.py changed in each of the last runs"
    assert runs[5].outcome == "skipped"


def test_a_call_whose_trace_is_needed_later_stops_paying_for_its_guards(project):
    project.script("""
        from jaxcache._shortcut import later_uses
        later_uses.DEAR_CHECK_SECONDS = 0.0
        @cached_jit
        def f(x): return x * x
        print(float(f(3.0)), sys.argv[1] == "grad" and float(jax.grad(f)(3.0)))
    """)
    runs = [project.run("main.py", mode) for mode in ("grad", "grad", "grad", "no", "no")]
    firsts = [events_of(run)[0] for run in runs]
    assert [each.outcome for each in firsts[1:]] == ["skipped", "hit", "hit", "skipped"]
    assert "needs its trace later" in firsts[2].trace_reason
    assert [run.stdout.split() for run in runs] == [["9.0", "6.0"]] * 3 + [["9.0", "False"]] * 2


def test_a_helper_that_was_traced_unwatched_is_cured_by_later_runs_as_promised(project):
    project.script("""
        jaxcache.initialize_cache()
        helper = jax.jit(lambda x: x * 2)
        def f(x): return helper(x) + 1
        jax.eval_shape(helper, 1.0)
        show(cached_jit(f)(1.0))
    """)
    first, _, third = project.run(), project.run(), project.run()
    assert "A later run watches that trace too" in first.events[-1]["advice"]
    assert (third.events[-1]["outcome"], third.shown) == ("skipped", first.shown)
