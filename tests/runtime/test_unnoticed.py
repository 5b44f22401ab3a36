"""Things that a program must not notice, and platforms on which a level is absent."""

import shutil

import jax
import pytest
from harness import FOUR_DEVICES, events_of, outcomes

PROGRAM = """
    jaxcache.initialize_cache()
    def f(x): return jnp.sin(x) + 1
    show(jax.jit(f)(np.ones(3)))
"""


def test_nothing_is_logged_unless_our_logger_is_asked(project):
    project.script(
        PROGRAM,
        before="""
        import logging, os
        logging.basicConfig(level=logging.INFO, format="%(name)s says %(message)s")
        if level := os.environ.get("LEVEL"): logging.getLogger("jaxcache").setLevel(level)
        """,
    )
    assert "jaxcache says" not in project.run().stderr
    asked = project.run(LEVEL="INFO", JAXCACHE_DIR=project.root / "other")
    assert "jaxcache says miss f" in asked.stderr


@pytest.mark.parametrize("skip", [None, 1])
def test_clear_backends_frees_the_client(project, skip):
    project.script("""
        import jax.extend.backend, weakref
        jaxcache.initialize_cache()
        def f(x): return x + 1
        def unused(x): return x * 2
        def work():
            with jax.set_mesh(jax.make_mesh((4,), ("i",))), jax.default_device(jax.devices()[1]):
                jax.jit(f)(1.0)
            if sys.argv[1:]: jax.jit(unused)(1.0)
            return weakref.ref(jax.devices()[0].client)
        client = work()
        jax.extend.backend.clear_backends()
        for _ in range(4): gc.collect()
        show([client() is None, jax.jit(f)(2.0)])
    """)
    variables = FOUR_DEVICES | {"JAXCACHE_SKIP_TRACING": skip}
    plain = project.plain(**variables)
    assert project.run("main.py", "more", **variables).shown == plain.shown
    assert project.run(**variables).shown == plain.shown


def test_programs_loaded_ahead_are_not_counted_as_live(project):
    project.cold_and_warm("""
        import time
        jaxcache.initialize_cache()
        jax.jit(lambda x: x - 1)(1.0)
        time.sleep(0.3)
        def live():
            gc.collect()
            return len(jax.devices()[0].client.live_executables())
        f, before = jax.jit(lambda x: x + 1), live()
        f(1.0)
        during = live()
        f.clear_cache()
        show([during - before, live() - before])
    """)


def test_cached_jit_counts_its_compiles_as_jit_does(project):
    project.cold_and_warm("""
        f, sizes = cached_jit(lambda x: x + 1), []
        for shape in (2, 2, 3):
            f(jnp.ones(shape))
            sizes.append(f._cache_size())
        f.clear_cache()
        assert [*sizes, f._cache_size()] == [1, 1, 2, 0]
        show(sizes)
    """)


@pytest.mark.parametrize("skip", [None, 1])
def test_a_load_takes_this_runs_dump_options(project, skip):
    project.script(PROGRAM)
    folder = project.root / "dump"
    dumping = {"XLA_FLAGS": f"--xla_dump_to={folder} --xla_dump_hlo_snapshots"}

    def snapshots(**variables):
        shutil.rmtree(folder, ignore_errors=True)
        snapshots.run = project.run(JAXCACHE_SKIP_TRACING=skip, **variables)
        return len(list(folder.rglob("*snapshot*")))

    assert snapshots(**dumping) and project.entries()
    assert snapshots(**dumping) and snapshots.run.misses == 0
    assert [snapshots() for _ in range(3)] == [0, 0, 0]
    assert (list(folder.glob("*")), snapshots.run.misses) == ([], 0)
    assert snapshots(**dumping)


UNABLE_TO_SERIALIZE = """
    from jax._src.lib import xla_client
    def refuse(*_): raise jax.errors.JaxRuntimeError("UNIMPLEMENTED: Serialize")
    xla_client.Client.serialize_executable = refuse
"""


def test_a_backend_that_cannot_serialize_is_left_to_jax(project):
    project.script(UNABLE_TO_SERIALIZE + PROGRAM + "    show(jnp.ones(4) * 2)")
    first, second = project.run(), project.run()
    assert ["steps aside" in warning for warning in first.warnings] == [True]
    assert (len(first.events), second.events, second.warnings) == (1, [], [])
    assert first.shown == second.shown == project.plain().shown


@pytest.mark.parametrize(
    "mock",
    ["sys.version_info = (3, 15, 0)", "sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1"],
)
def test_a_python_that_cannot_be_watched_says_so(project, mock):
    project.script(f"""
        import sysconfig
        from jaxcache._cli import doctor
        from jaxcache._adapter import features
        jax.jit(jnp.sin)(1.0)  # What JAX imports late must see the real version.
        {mock}
        for feature in features.FEATURES: vars(feature).pop("problem", None)
        jaxcache.initialize_cache(skip_tracing=True, strict=True)
        def f(x): return x + 1
        show(cached_jit(f)(1.0))
        print([row["feature"] for row in doctor._features() if not row["ok"]])
    """)
    project.run()
    warm = project.run()
    assert ["needs Python 3.11 to 3.14" in warning for warning in warm.warnings] == [True]
    assert (outcomes(warm), events_of(warm)[0].was_lowered) == (["hit"], False)
    assert warm.stdout.strip() == "['skipping the trace', 'skipping for every jit']"


@pytest.mark.parametrize("skip", [None, 1])
def test_an_ordered_callback_on_several_devices_does_not_crash(project, skip):
    project.script("""
        from jax.experimental import io_callback
        jaxcache.initialize_cache()
        mesh = jax.sharding.Mesh(jax.devices("cpu"), "i")
        x = jax.device_put(np.arange(4, dtype="float32"), jax.NamedSharding(mesh, jax.P("i")))
        def f(x): return io_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x, ordered=True)
        mapped = jax.shard_map(f, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"), check_vma=False)
        show([jax.jit(f)(x), jax.jit(mapped)(x)])
    """)
    variables = FOUR_DEVICES | {"JAXCACHE_SKIP_TRACING": skip}
    plain, cold, warm = (run(**variables) for run in (project.plain, project.run, project.run))
    assert plain.shown == cold.shown == warm.shown
    assert (warm.misses, warm.bypasses) == (0, 2 * (jax.__version_info__ < (0, 11)))
