"""Loading and fetching ahead."""

import shutil

import pytest
from harness import audit, outcomes

# It prints how many loads happened in each kind of thread.
COUNTING = """
    import collections, threading, time
    from jaxcache._adapter import executables
    loads, load = collections.Counter(), executables.load
    def counting(*arguments):
        executable = load(*arguments)
        loads[threading.current_thread().name] += 1
        return executable
    executables.load = counting
    def wait_for_loads(count):
        deadline = time.monotonic() + 60
        while loads.total() < count and time.monotonic() < deadline: time.sleep(0.01)
    jaxcache.initialize_cache(strict=True, skip_tracing=True)
    def add(n): return jax.jit(lambda x: x + n)(1.0)
    expected, used = int(os.environ.get("EXPECT", 0)), int(os.environ.get("USE", 12))
"""
MANY = (
    COUNTING
    + """
    show(add(0))
    wait_for_loads(expected)
    show([add(n) for n in range(1, used)])
    print(loads["jaxcache-ahead"], loads.total())
"""
)


def counts(run):
    return tuple(map(int, run.stdout.split()))


def test_the_next_run_loads_in_the_background_and_each_program_once(project):
    project.script(MANY)
    cold, warm = project.run(), project.run(EXPECT=12)
    assert warm.shown == cold.shown == project.plain().shown
    assert counts(warm) in ((11, 12), (12, 12))
    assert warm.traces_skipped == 12


def test_a_wrong_guess_is_no_use_of_its_entry_and_no_fault(project):
    project.script(MANY)
    project.run()
    *_, last = paths = sorted(project.entries(), key=lambda path: path.stat().st_mtime_ns)
    last.write_bytes(b"damaged")
    before = [path.stat().st_mtime_ns for path in paths]
    short = project.run(EXPECT=11, USE=1)
    assert (counts(short)[1], short.hits, short.stderr) == (11, 1, "")
    assert [path.stat().st_mtime_ns for path in paths][1:] == before[1:]
    assert counts(project.run(USE=1))[1] == 1, "the list is that of the last run"


def test_what_waits_to_be_taken_is_bounded(project):
    project.script(
        COUNTING
        + """
    from jaxcache._compile import ahead
    ahead.MOST_PROGRAMS = 3
    add(0)
    wait_for_loads(expected)
    time.sleep(0.3)
    print(loads.total())
    show([add(n) for n in range(12)])
    """
    )
    cold, warm = project.run(), project.run(EXPECT=4)
    assert (counts(warm), warm.shown, warm.misses) == ((4,), cold.shown, 0)


def test_the_backend_waits_for_the_program(project):
    project.cold_and_warm("""
        from jax._src import xla_bridge
        import time
        jaxcache.initialize_cache()
        time.sleep(0.3)
        assert not xla_bridge.backends_are_initialized()
        jax.config.update("jax_num_cpu_devices", 3)
        show(jnp.ones(len(jax.devices("cpu"))))
    """)


@pytest.mark.parametrize(
    "ending",
    [
        "sys.exit()",
        "pid = os.fork(); pid or sys.exit(); assert os.waitpid(pid, 0)[1] == 0",
    ],
)
def test_an_exit_or_a_fork_in_the_middle_of_a_load(project, ending):
    project.script(
        COUNTING
        + f"""
    busy = threading.Event()
    def slow(*arguments):
        if threading.current_thread().name == "jaxcache-ahead":
            busy.set()
            time.sleep(0.3)
        return load(*arguments)
    executables.load = slow
    add(0)
    if expected:
        assert busy.wait(60)
        {ending}
    show([add(n) for n in range(4)])
    """
    )
    cold = project.run()
    assert project.run(EXPECT=1).misses == 0
    assert (project.run().shown, list(project.cache.glob("*/crashes/*"))) == (cold.shown, [])
    audit(project.cache)


def test_a_program_loaded_ahead_calls_this_runs_callbacks(project):
    project.script(
        COUNTING
        + """
    add(0)
    wait_for_loads(expected)
    seen = []
    def f(x):
        jax.debug.callback(lambda value: seen.append(float(value)), x)
        return jax.pure_callback(lambda value: value * np.float32(used), x, x)
    show((jax.jit(f)(np.float32(2)), jax.effects_barrier(), seen))
    """
    )
    project.run()
    other = project.run(EXPECT=2, USE=5)
    assert (other.shown, other.misses) == (project.plain(USE=5).shown, 0)


def test_an_empty_disk_asks_the_remote_once(project):
    project.script(
        """
    from jaxcache._store.remote import Remote
    read = Remote.read
    Remote.read = lambda remote, name, **rest: print(name[65:], file=sys.stderr) or read(remote, name, **rest)
    """
        + MANY
    )
    remote = {"JAXCACHE_REMOTE": project.root / "remote"}
    cold = project.run(**remote)
    shutil.rmtree(project.cache)
    warm = project.run(**remote)
    assert (warm.stderr.split(), warm.traces_skipped, warm.shown) == (["parcel"], 12, cold.shown)
    assert project.run().traces_skipped == 12, "it filled the directory"
    audit(project.cache)
    shutil.rmtree(project.cache)
    other = project.run("main.py", "--seed=7", **remote)
    assert (other.stderr.split(), other.traces_skipped) == (["parcel", "parcel"], 12)
    for parcel in project.root.glob("remote/*/*/*.parcel"):
        parcel.write_bytes(parcel.read_bytes()[:-1])
    shutil.rmtree(project.cache)
    assert project.run(**remote).traces_skipped == 12


def test_a_large_program_still_serializes_after_its_eviction(project):
    cold, warm = project.cold_and_warm("""
        from jax.experimental import serialize_executable
        import glob
        jaxcache.initialize_cache()
        def f(x): return (x * np.random.default_rng(0).random(3_000_000)).sum()
        compiled = jax.jit(f).lower(1.0).compile()
        if jaxcache.stats().hits:
            os.remove(*glob.glob(os.environ["JAXCACHE_DIR"] + "/*/entries/*.program"))
        show(serialize_executable.deserialize_and_load(*serialize_executable.serialize(compiled))(2.0))
    """)
    assert (outcomes(cold), outcomes(warm), project.entries()) == (["miss"], ["hit"], [])


@pytest.mark.parametrize(
    "patch",
    [
        "jax.lax.sin = jax._src.lax.lax.sin = jax.lax.cos",
        "jax._src.lax.lax.sin.__code__ = jax._src.lax.lax.cos.__code__",
        "jax._src.lax.lax.sin.__kwdefaults__ = dict(accuracy=jax.lax.AccuracyMode.HIGHEST)",
    ],
)
def test_a_patch_to_jax_after_the_first_skips_is_noticed(project, patch):
    project.script(f"""
        jaxcache.initialize_cache(skip_tracing=True)
        show(jax.jit(lambda x: x + 1)(1.0))
        if sys.argv[1:]:
            {patch}
        show(jax.jit(lambda x: jnp.sin(x))(1.0))
    """)
    skipped = []
    for arguments in (["main.py"], ["main.py", "patched"], ["main.py"]):
        run = project.run(*arguments)
        assert run.shown == project.plain(*arguments).shown
        skipped.append(run.events[-1]["outcome"] == "skipped")
    assert skipped == [False, False, True]


def test_a_program_whose_load_would_pass_the_bound_is_not_guessed(project):
    """Its entry is far below the bound, but XLA holds several copies of it while it loads."""
    project.script(
        COUNTING
        + """
    if hasattr(jax.config, "jax_embedded_constants_max_bytes"):
        jax.config.update("jax_embedded_constants_max_bytes", -1)
    add(0)
    wait_for_loads(expected)
    if used: jax.jit(lambda i: jnp.asarray(np.random.default_rng(0).random(6_000_000, "float32"))[i])(1)
    add(1)
    print(loads.total())
    """
    )
    project.run()
    assert counts(project.run(USE=0, EXPECT=2)) == (2,)
