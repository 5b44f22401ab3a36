"""With the default settings a warm run traces, does not lower, and behaves as plain JAX does."""

import re
import shutil
import sys

import pytest
from harness import FOUR_DEVICES, audit, events_of, finish, outcomes
from hosts import START, run_hosts

from jaxcache._store import entry

ON = """
    jaxcache.initialize_cache(strict=True)
    from jax import lax
    X = np.arange(1, 5, dtype="float32")
"""


def lowered(run):
    """By JAX's own account."""
    return re.findall(r"Finished jaxpr to MLIR module conversion jit\((.*)\)", run.stderr)


def runs_as_plain_jax(project, text, **variables):
    """The cold and the warm run, with JAX's log."""
    project.script(ON + "    jax.config.update('jax_log_compiles', True)" + text)
    plain, cold, warm = (run(**variables) for run in (project.plain, project.run, project.run))
    assert plain.shown and plain.shown == cold.shown == warm.shown
    assert plain.stdout == cold.stdout == warm.stdout
    assert warm.compiles == 0
    return cold, warm


def test_every_way_to_a_lowering_is_spared_it(project):
    cold, warm = runs_as_plain_jax(
        project,
        """
    import time
    mesh = jax.make_mesh((4,), ("i",), (jax.sharding.AxisType.Explicit,))
    def f(x):
        print("tracing")
        return {"y": jnp.linalg.solve(jnp.diag(x), x), "key": jax.random.key(3)}
    show([jax.jit(f)(X), jnp.sin(X) + 1, lax.scan(lambda c, v: (c * v, c), 1.0, X)])
    show([jax.grad(lambda x: jax.nn.relu(x).sum())(X), jax.vmap(jnp.dot)(X, X)])
    show(jax.pmap(lambda x: x / lax.psum(x, "i"), "i")(X))
    show(jax.jit(lambda x: x - 7).lower(X).compile()(X))
    show(cached_jit(lambda x: x + 0 * int(time.time()))(X))
    show(jax.jit(lambda x: x * 3, donate_argnums=0)(jnp.asarray(X)))
    with jax.set_mesh(mesh):
        show(jax.jit(lambda x: jax.sharding.reshard(x, jax.P("i")) * 2)(X))
    reference = jax.new_ref(jnp.asarray(X))
    jax.jit(lambda: reference.__setitem__(0, 9.0))()
    show(reference[...])
    """,
        **FOUR_DEVICES,
    )
    assert len(lowered(cold)) > 15
    assert (lowered(warm), warm.traces_skipped) == ([], 0)
    assert not any(event["was_lowered"] or event["lower_seconds"] for event in warm.events)


def test_all_of_jaxs_kinds_of_operation_are_spared_it_and_verify(project):
    _, warm = runs_as_plain_jax(
        project,
        """
    import jaxpr_cases
    for name, case in jaxpr_cases.CASES.items():
        show(jax.jit(lambda x: case(x))(jaxpr_cases.X))
        jax.effects_barrier()
    """,
    )
    assert lowered(warm) == []
    verified = project.run(JAXCACHE_VERIFY=1)
    assert (verified.shown, len(lowered(verified))) == (warm.shown, len(warm.events))


def test_the_module_is_lowered_when_asked_for_as_it_would_have_been(project):
    _, warm = runs_as_plain_jax(
        project,
        """
    table, scalar = np.ones(4, "float32"), np.array(2, "float32")
    def f(x): return lax.scan(lambda c, v: (c @ jnp.diag(table) * scalar, v), x, x)[0]
    def g(x): return jax.random.uniform(jax.random.key(0), x.shape)
    with jax.threefry_partitionable(False):
        first, second = jax.jit(f).lower(X), jax.jit(g).lower(X)
    show([first.compile()(X), second.compile()(X)])
    table[1], scalar[...] = 5, 3
    print("asking", file=sys.stderr)
    show([first.as_text(), second.as_text(), first.cost_analysis()["flops"]])
    show(first.compile(compiler_options={"xla_backend_optimization_level": 0})(X))
    """,
    )
    before, _, after = warm.stderr.partition("asking")
    assert ("MLIR module" in before, lowered(warm)) == (False, ["f", "g"])
    assert "Compiling jit(f)" in before and "Compiling jit(f)" not in after


CALLBACKS = """
    from jax.experimental import io_callback
    K, seen = float(os.environ.get("K", 2)), []
    def scaled(k): return lambda v: np.asarray(v) * np.float32(k)
    def inner(k): return jax.jit(lambda x: jax.pure_callback(scaled(k), x, x))
    shared = inner(K)
    other = shared if "SHARED" in os.environ else inner(K + 1)
    def body(c, v):
        jax.debug.callback(lambda v: seen.append(float(v) * K), v, ordered=True)
        return shared(c), v
    def f(x):
        jax.debug.print("{} {k}", x, k=K, ordered=True)
        x = lax.scan(body, x, x, unroll=2)[0] + other(x) * 3
        return lax.cond(x[0] > 0, lambda v: io_callback(scaled(-K), v, v), shared, x)
    show((jax.jit(f)(X), jax.effects_barrier(), seen))
    def g(x): return jax.pure_callback(scaled(K), x, x)
    show(jax.pmap(g)(X))
"""


def test_callbacks_are_those_of_this_trace(project):
    _, warm = runs_as_plain_jax(project, CALLBACKS, SHARED=1, **FOUR_DEVICES)
    assert lowered(warm) == []
    for variables, expected in (({}, ["f"]), ({}, []), ({"K": 5}, None), ({"SHARED": 1}, [])):
        run, plain = (each(**variables, **FOUR_DEVICES) for each in (project.run, project.plain))
        assert (run.shown, run.stdout) == (plain.shown, plain.stdout)
        assert expected is None or lowered(run) == expected


OWN_PRIMITIVE = """
    from jax.extend.core import Primitive
    from jax.interpreters import mlir
    K = float(os.environ.get("K", 2))
    own = Primitive("own")
    own.def_abstract_eval(lambda x, **_: x)
    def rule(x, *, options):
        return jax.pure_callback(lambda v: np.asarray(v) + np.float32(options.shift), x, x * K)
    mlir.register_lowering(own, mlir.lower_fun(rule, multiple_results=False))
    class Options:
        shift = float(os.environ.get("SHIFT", 1))
    def f(x): return lax.fori_loop(0, 2, lambda _, c: own.bind(c, options=Options), x)
    show(jax.jit(f)(X))
"""


def test_a_librarys_rule_counts_by_what_it_lowers_to(project):
    _, warm = runs_as_plain_jax(project, OWN_PRIMITIVE)
    assert lowered(warm) == []
    for variables, expected in (({"K": 3}, ["f"]), ({"SHIFT": 7}, []), ({}, [])):
        run = project.run(**variables)
        assert (run.shown, lowered(run)) == (project.plain(**variables).shown, expected)


@pytest.mark.parametrize(
    "change",
    [
        "mlir.register_lowering(lax.exp_p, mlir.lower_fun(lambda x, **_: x * 5, multiple_results=False))",
        "mlir.register_lowering(lax.exp_p, lambda _, x, **__: [x], platform='cpu')",
        "mlir._lowerings[lax.exp_p] = mlir._lowerings[lax.cos_p]",
        "private.exp = private.cos",
        "private.exp = lambda x, **_: x",
        "private.exp.__code__ = private.cos.__code__",
    ],
)
def test_a_replaced_rule_counts_even_inside_another_rule(project, change):
    project.script(
        ON
        + f"""
    from jax._src.interpreters import mlir
    from jax._src.lax import lax as private
    show(jnp.sin(X))
    if sys.argv[1:]:
        {change}
    show([jax.jit(lambda x: lax.logistic(x))(X), jax.jit(lambda x: lax.exp(x))(X)])
    """
    )
    before, after = project.plain(), project.plain("main.py", "changed")
    assert before.shown[1][1] != after.shown[1][1], "the rule for logistic uses exp"
    for arguments, plain in [(["main.py"], before), (["main.py", "changed"], after)] * 2:
        assert project.run(*arguments).shown == plain.shown


def test_what_only_lowering_reads_is_in_the_key(project):
    _, warm = runs_as_plain_jax(
        project,
        """
    from jax.experimental.xla_metadata import set_xla_metadata
    from jax.sharding import Mesh, NamedSharding
    devices = jax.devices()
    def new(**options): return jax.jit(lambda x: x * 2, **options)
    for chosen in (devices[:2], devices[2:], devices[1::-1]):
        with jax.set_mesh(Mesh(chosen, "i")):
            for spec in (jax.P(), jax.P("i")):
                y = new(out_shardings=spec)(X)
                show([(each.device.id, each.data) for each in y.addressable_shards])
    for donated in ((), 0):
        new(donate_argnums=donated)(x := jnp.asarray(X))
        show(x.is_deleted())
    for is_on in (True, False):
        with jax.threefry_partitionable(is_on):
            show(jax.jit(lambda key: jax.random.bits(key, (3,)))(jax.random.key(0)))
    for label in "ab":
        with set_xla_metadata(label=label):
            show(f'label="{label}"' in new().lower(X).compile().as_text())
    a, b = np.arange(600.0, dtype="float32"), np.ones(600, "float32")
    for first, second in ((a, b), (b, a), (a, a)):
        show(jax.jit(lambda x: x[0] * first - second)(X))
    """,
        **FOUR_DEVICES,
    )
    assert lowered(warm) == []


def test_a_warning_from_lowering_is_given_at_every_start(project):
    project.script(
        ON
        + """
    import warnings
    def f(x): return x.sum()
    def g(x): return x.max()
    warnings.simplefilter(sys.argv[1])
    for each in (f, g)[len(sys.argv) - 2:]:
        jax.jit(each, donate_argnums=0)(jnp.asarray(X))
    """
    )
    assert project.run("main.py", "default").stderr.count("UserWarning: Some donated") == 1
    warm = project.run("main.py", "default", "g alone")
    assert warm.stderr.count("UserWarning: Some donated") == 1
    assert events_of(warm, "g")[0].lower_reason == "lowering it gives a warning"


def test_each_level_gives_jaxs_signs_of_a_compile_and_of_no_work_that_it_spared(project):
    project.script(
        """
        import collections
        counts = collections.Counter()
        jax.monitoring.register_event_listener(lambda event, **_: counts.update([event]))
        jax.monitoring.register_event_duration_secs_listener(lambda event, _, **__: counts.update([event]))
        jaxcache.initialize_cache()
        def f(x): return lax_sin(x)
        lax_sin = jax.lax.sin
        with jax.log_compiles():
            jax.jit(f)(1.0)
        print(*(sum(n for event, n in counts.items() if event.endswith(end)) for end in
                ("trace_duration", "module_duration", "backend_compile_duration", "cache_hits")))
        """
    )
    project.run(JAXCACHE_SKIP_TRACING=1)
    for variables, expected in (
        ({"JAXCACHE_VERIFY": 1}, "1 1 1 1"),
        ({}, "1 0 1 1"),
        ({"JAXCACHE_SKIP_TRACING": 1}, "0 0 1 1"),
    ):
        run = project.run(**variables)
        assert run.stdout.strip() == expected
        assert run.stderr.count("Compiling jit(f) with global shapes and types (") == 1
        assert run.stderr.count("Finished XLA compilation of jit(f)") == 1


def test_the_default_imports_no_watcher_and_patches_nothing_but_jax(project):
    project.write(
        "main.py",
        """
        import builtins, gc, io, logging, os, sys, warnings
        import jax, jaxcache, numpy as np
        class Model:
            k = 2
        def state():
            owners = (Model, builtins, io, os, os._Environ, logging.Logger, warnings, sys.stdout)
            hooks = sys.gettrace(), list(gc.callbacks), gc.get_threshold(), gc.get_freeze_count()
            return [dict(vars(each)) for each in owners], list(warnings.filters), hooks, type(np)
        def f(x):
            assert state() == before
            return x * Model().k
        jax.devices()
        before = state()
        jaxcache.initialize_cache()
        jax.jit(f)(1.0)
        assert state() == before
        print([name for name in sys.modules if "_guards" in name or "_shortcut" in name])
        """,
    )
    assert project.run().stdout == project.run().stdout == "[]\n"


def test_a_dropped_function_frees_its_constants(project):
    _, warm = runs_as_plain_jax(
        project,
        """
    import weakref
    def make():
        table = jnp.asarray(X) + 1
        return jax.jit(lambda x: x * table), weakref.ref(table)
    g, table = make()
    show(g(X))
    del g
    gc.collect()
    show(table() is None)
    """,
    )
    assert (warm.shown[1], lowered(warm)) == (["bool", "True"], [])


SMALL = ON + "    def f(x): return x * 2\n    show(jax.jit(f)(X))\n"


def was_lowered(run):
    (event,) = events_of(run)
    assert event.outcome == "hit"
    return event.was_lowered


@pytest.mark.parametrize("harm", ["truncated", "later format", "other fields", "other program"])
def test_a_record_that_is_damaged_or_unknown_means_lowering(project, harm):
    project.script(SMALL.replace("strict=True", ""))
    expected = project.run().shown
    (path,) = project.entries("lowering")
    header = entry.decode(path.name, path.read_bytes()).header
    changes = {"later format": {"format": 2}, "other fields": {"digest": 7}}
    header |= changes.get(harm, {"digest": "0" * 64, "with_names": "0" * 64})
    data = b"".join(entry.encode(path.name, header, b""))
    path.write_bytes(data[:-1] if harm == "truncated" else data)
    if harm == "other program":
        caught = project.run(JAXCACHE_VERIFY=1, JAXCACHE_READONLY=1, check=False)
        assert "CacheError: The jaxpr key of 'f' names another program" in caught.stderr
        assert project.run().shown == expected  # Which finds it out, and removes it.
    healing = project.run()
    assert (healing.shown, was_lowered(healing), was_lowered(project.run())) == (
        expected,
        True,
        False,
    )
    audit(project.cache)


def test_each_way_in_has_the_same_key_whatever_else_is_imported(project):
    program = "import jax\n{}\ndef f(x): return x * 2\njax.jit(f)(1.0)"
    project.write("main.py", program.format(""))
    project.cli("run", "--", sys.executable, "main.py")
    more = "import jax.experimental.pallas, jaxcache, probe; jaxcache.initialize_cache()"
    project.write("main.py", program.format(more))
    assert not was_lowered(project.run())


def test_it_travels_as_programs_do_and_goes_with_them(project):
    project.script(SMALL)
    remote, bundle = project.root / "remote", project.root / "all.zip"
    project.run(JAXCACHE_REMOTE=remote, JAXCACHE_SECRET="s")
    project.cli("pack", bundle, JAXCACHE_SECRET="s")
    layer = project.cache.rename(project.root / "layer")
    for variables in (
        {"JAXCACHE_REMOTE": remote},
        {"JAXCACHE_LAYERS": layer},
        {"JAXCACHE_DIR": layer, "JAXCACHE_READONLY": 1},
    ):
        assert not was_lowered(project.run(JAXCACHE_SECRET="s", **variables))
        shutil.rmtree(project.cache, ignore_errors=True)
    project.cli("unpack", bundle)
    assert not was_lowered(project.run())
    project.entries()[0].unlink()
    assert outcomes(project.run()) == ["miss"]
    assert not was_lowered(project.run())
    project.entries()[0].unlink()
    project.cli("prune", "--max-size", "1GB")
    assert project.entries("lowering") == []


@pytest.mark.slow
def test_a_host_that_lowers_and_one_that_does_not_load_together(project):
    program = START.replace(", skip_tracing=True", "")
    project.script(program + "    def f(x): return x.sum()\n    show(jax.jit(f)(x))\n")
    cold = run_hosts(project, 2)
    assert [was_lowered(run) for run in run_hosts(project, 2)] == [False, False]
    for path in project.root.glob("disk1/*/entries/*.lowering"):
        path.unlink()
    mixed = run_hosts(project, 2)
    assert [was_lowered(run) for run in mixed] == [False, True]
    shutil.rmtree(project.root / "disk1")
    wiped = run_hosts(project, 2)
    assert [outcomes(run) for run in wiped] == [["miss"]] * 2
    assert [run.shown for run in wiped] == [run.shown for run in mixed] == [r.shown for r in cold]


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="its collections are incremental")
def test_full_collections_are_put_off_only_until_the_heap_has_doubled(project):
    project.write(
        "main.py",
        """
        import gc, sys, jax, jaxcache
        jaxcache.initialize_cache()
        jax.devices(), gc.collect()
        kept, start, full = [], sys.getallocatedblocks(), gc.get_stats()[2]["collections"]
        while gc.get_stats()[2]["collections"] == full:
            kept += [[] for _ in range(5000)]
            jax.eval_shape(lambda x: x, 1.0)
        print(sys.getallocatedblocks() / start)
        """,
    )
    ours, plain = (float(finish(project.start(JAXCACHE_DISABLE=off)).stdout) for off in (0, 1))
    assert plain < 1.9 < ours < 3.5


def test_jaxs_caches_can_compare_a_spared_module_with_a_lowered_one(project):
    project.script("""
        jaxcache.initialize_cache()
        functions = [jax.jit(lambda x, n=n: x + n) for n in range(0, 20, int(sys.argv[1]))]
        show([float(f(1.0)) for f in functions])
        from jax._src.lib.mlir import ir
        with ir.Context(), ir.Location.unknown(): other = ir.Module.create()
        module = functions[0].lower(1.0)._lowering._hlo
        show((other == module, module == other, module == module))
    """)
    project.run("main.py", 2)
    mixed = project.run("main.py", 1)
    assert (mixed.hits, mixed.misses) == (10, 10)
    assert mixed.shown[1] == ["tuple", "[0]False", "[1]False", "[2]True"]
