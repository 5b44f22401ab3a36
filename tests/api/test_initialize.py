import pytest
from harness import FOUR_DEVICES, audit

SIMPLE = """
    jaxcache.initialize_cache()
    show(jax.jit(lambda x: jnp.sin(x) * 2)(np.arange(3.0)))
"""


def test_every_kind_of_compile_is_cached_also_after_a_move(project):
    cold, warm = project.cold_and_warm(
        """
        jaxcache.initialize_cache()
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        devices = jax.devices()
        x = jnp.arange(8.0 * len(devices)).reshape(len(devices), 8)
        show(jnp.sin(x).sum())
        show(jax.jit(jnp.sort)(-x))
        show(jax.jit(lambda x: x + 2).lower(x).compile()(x))
        show(jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(x))
        show(jax.jit(lambda x: x * 3)(jax.device_put(x, devices[-1])))
        for order in (devices, devices[::-1]):
            mesh = Mesh(np.array(order), "i")
            y = jax.device_put(x, NamedSharding(mesh, P("i")))
            show(jax.jit(lambda y: y @ y.T)(y))
            show(jax.shard_map(lambda y: jax.lax.psum(y, "i"), mesh=mesh, in_specs=P("i"),
                               out_specs=P())(y))
        """,
        **FOUR_DEVICES,
    )
    assert warm.compiles == 0
    assert warm.hits == cold.hits + cold.misses
    assert warm.seconds_saved > 0
    project.cache = project.cache.rename(project.root / "moved")
    moved = project.run(**FOUR_DEVICES)
    assert (moved.compiles, moved.shown) == (0, cold.shown)
    audit(project.cache)


def test_callbacks_are_this_processs_own(project):
    project.script("""
        jaxcache.initialize_cache()
        scale, seen = float(sys.argv[1]), []
        @jax.jit
        def f(x):
            jax.debug.print("x is {}", x, ordered=True)
            jax.debug.callback(lambda x: seen.append(float(x)), x)
            return jax.pure_callback(lambda x: np.float32(x * scale), x, x)
        show(float(f(np.float32(2))))
        jax.effects_barrier()
        show(seen)
    """)
    project.run("main.py", 3)
    warm = project.run("main.py", 5)
    assert warm.compiles == 0
    assert warm.shown == [["float", "10.0"], ["list", "[0]2.0"]]
    assert "x is 2.0" in warm.stdout


def test_it_starts_no_backend_and_can_be_called_late_and_again(project):
    project.script("""
        from jax._src import xla_bridge
        jaxcache.initialize_cache("first")
        cached_jit(lambda x: x)
        assert not xla_bridge.backends_are_initialized()
        jax.config.update("jax_num_cpu_devices", 3)
        assert jax.device_count("cpu") == 3
        jax.jit(lambda x: x + 1)(1.0)
        jaxcache.initialize_cache("second", "1GiB")
        os.chdir("..")
        jax.jit(lambda x: x + 2)(1.0)
    """)
    assert project.run().misses == 2
    for folder in ("first", "second"):
        assert len(list(project.source.glob(f"{folder}/*/entries/*.program"))) == 1


def test_it_takes_over_from_jaxs_cache_without_a_second_copy(project):
    project.script("""
        jax.jit(lambda x: x + 1)(1.0)
        jaxcache.initialize_cache()
        jax.jit(lambda x: x + 2)(1.0)
    """)
    project.run(
        JAXCACHE_DIR=None,
        JAX_COMPILATION_CACHE_DIR=project.cache,
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0,
    )
    assert len(list(project.cache.glob("*-cache"))) == 1
    assert len(project.entries()) == 1


def test_monitoring_dumps_and_the_autotuning_folder(project):
    project.script("""
        from jax._src import compiler
        jaxcache.initialize_cache()
        events, inner = [], compiler.backend_compile_and_load
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
        jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))
        def spy(backend, module, devices, options, callbacks):
            print(options.executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir)
            return inner(backend, module, devices, options, callbacks)
        compiler.backend_compile_and_load = spy
        jax.jit(lambda x: x + 1)(1.0)
        print(events)
    """)
    cold, warm = project.run(), project.run(JAX_DUMP_IR_TO="dump")
    assert str(project.cache / "jaxcache-v1" / "xla") in cold.stdout
    assert "cache_misses" in cold.stdout
    assert "cache_hits" not in cold.stdout
    for event in ("cache_hits", "compile_time_saved_sec", "backend_compile_duration"):
        assert event in warm.stdout
    assert list(project.source.glob("dump/*compile.mlir"))


def test_a_program_optimised_by_pgle_is_preferred(project):
    project.script("""
        from jax._src import compiler
        jaxcache.initialize_cache()
        lowered = jax.jit(lambda x: x + 1).lower(1.0)
        show(lowered.compile({"fdo_profile": b"profile"} if sys.argv[1:] else None)(1.0))
    """)
    first_pass = project.run(JAX_ENABLE_PGLE=1)
    optimised = project.run("main.py", "with a profile", JAX_ENABLE_PGLE=1)
    later = project.run(JAX_COMPILATION_CACHE_EXPECT_PGLE=1)
    assert later.compiles == 0
    assert later.events[0]["key"] == optimised.events[0]["key"] != first_pass.events[0]["key"]


def test_a_loaded_executable_can_be_serialized_even_once_evicted(project):
    _, warm = project.cold_and_warm("""
        import shutil
        from jax.experimental.serialize_executable import deserialize_and_load, serialize
        jaxcache.initialize_cache()
        x = np.array([3.0, 1.0, 2.0])
        compiled = jax.jit(lambda x: jnp.sort(jnp.sin(x))).lower(x).compile()
        if jaxcache.stats().hits:
            compiled(x)
            shutil.rmtree(os.environ["JAXCACHE_DIR"])
            assert len(compiled.runtime_executable().serialize()) > 0
        show(deserialize_and_load(*serialize(compiled), execution_devices=jax.devices()[:1])(x))
    """)
    assert warm.hits == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"JAXCACHE_DISABLE": 1},
        {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        {"JAXCACHE_READONLY": 1},
        {"JAXCACHE_MAX_SIZE": 0},
    ],
    ids=str,
)
def test_settings_that_write_nothing(project, variables):
    project.script(SIMPLE + "    cached_jit(lambda x: x + 1)(1.0)")
    run = project.run(**variables)
    assert (run.compiles, run.stderr) == (2, "")
    assert not project.cache.exists()


def test_readonly_reads_and_disable_does_not(project):
    project.script(SIMPLE)
    project.run()
    before = {path: path.stat().st_mtime_ns for path in project.cache.rglob("*")}
    assert project.run(JAXCACHE_READONLY=1).compiles == 0
    assert project.plain().compiles == 1
    assert {path: path.stat().st_mtime_ns for path in project.cache.rglob("*")} == before


def test_a_minimum_compile_time_keeps_small_programs_out(project):
    project.script(SIMPLE)
    project.run(JAXCACHE_MIN_COMPILE_TIME="5m")
    assert project.entries() == []


def test_an_unusable_directory_warns_once_or_raises_if_strict(project):
    project.cache.write_text("a file")
    project.script(SIMPLE + "    show(cached_jit(lambda x: x + 1)(1.0))")
    run = project.run(PYTHONWARNINGS="always")
    assert run.shown == project.plain().shown
    assert len(run.warnings) == 1
    assert str(project.cache) in run.warnings[0]
    assert project.run(PYTHONWARNINGS="error::UserWarning").shown == run.shown
    assert "CacheError" in project.run(JAXCACHE_STRICT=1, check=False).stderr


def test_a_backend_that_cannot_serialize_warns_once(project):
    project.script("""
        def refuse(*_):
            raise jax.errors.JaxRuntimeError("UNIMPLEMENTED: no serialization")
        type(jax.devices()[0].client).serialize_executable = refuse
        jaxcache.initialize_cache()
        show(float(jax.jit(lambda x: x + 1)(jax.jit(lambda x: x * 2)(1.0))))
    """)
    run = project.run()
    assert (run.shown, run.bypasses) == ([["float", "3.0"]], 1)
    assert len(run.warnings) == 1
    assert "cannot serialize" in run.warnings[0]


@pytest.mark.parametrize(
    ("sabotage", "files"),
    [
        ("compiler._cache_read = lambda *a, old=compiler._cache_read: old(*a)", "jax/*-cache"),
        ("pjit._get_fastpath_data = lambda *a: None", "jaxcache-v1/entries/*.program"),
    ],
)
def test_a_jax_with_other_internals_warns_once_and_is_still_cached(project, sabotage, files):
    project.script(
        """
        jaxcache.initialize_cache()
        show(cached_jit(lambda x: x + 1)(1.0))
        show(cached_jit(lambda x: x + 2)(1.0))
    """,
        before=f"from jax._src import compiler, pjit; {sabotage}",
    )
    cold, warm = project.run(), project.run()
    assert (cold.compiles, warm.compiles, len(warm.warnings)) == (2, 0, 1)
    assert warm.shown == cold.shown
    assert len(list(project.cache.glob(files))) == 2


def test_importing_jaxcache_does_not_import_jax(project):
    project.run("-c", "import sys, jaxcache; jaxcache.stats(); assert 'jax' not in sys.modules")
