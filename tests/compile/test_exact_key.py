import os
import platform
import shutil
import sys
from pathlib import Path

import jax
import pytest
from harness import FOUR_DEVICES, outcomes
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir

from jaxcache._adapter import stablehlo
from jaxcache._adapter.xla_flags import flag_parts
from jaxcache._base.binaries import identify_binaries

PROGRAM = """
    jaxcache.initialize_cache()
    {before}
    def f(tree):
        return {{name: jnp.cumsum(x) * {factor} for name, x in tree.items()}}
    show(jax.jit(f, **{options})(dict(a=np.ones(3), b=np.ones(4))))
"""
on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU backend")


def key(project, before="", factor=2, options="{}", **variables):
    project.script(PROGRAM.format(before=before, factor=factor, options=options))
    return project.run(**variables).events[-1]["key"]


def test_what_leaves_the_key_alone(project):
    original = key(project, PYTHONHASHSEED=1)
    project.source = project.source.rename(project.root / "another checkout")
    project.cache = project.root / "another cache"
    assert original == key(
        project,
        before="jax.jit(lambda x: jnp.cumsum(x) - 1)(np.ones(3))\n\n    # A comment.",
        PYTHONHASHSEED=2,
        XLA_FLAGS=f"--xla_dump_to={project.root / 'dump'} --xla_dump_hlo_as_text",
    )


@on_cpu
def test_what_changes_the_key(project):
    keys = [
        key(project),
        key(project, factor=3),
        key(project, options="dict(compiler_options={'xla_cpu_enable_fast_math': True})"),
        key(project, XLA_FLAGS="--xla_cpu_enable_fast_math=true"),
        key(project, JAX_DISABLE_MOST_OPTIMIZATIONS=1),
        key(project, LIBTPU_INIT_ARGS="--xla_tpu_scoped_vmem_limit_kib=1"),
        key(project, before="jax.__version__ += '.post1'"),
        key(  # XLA has read the flag by the time the program hides it.
            project,
            before="jnp.ones(2); del os.environ['XLA_FLAGS']",
            XLA_FLAGS="--xla_cpu_enable_fast_math=true",
        ),
    ]
    assert len(set(keys)) == len(keys)


@on_cpu
@pytest.mark.slow
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_another_instruction_set_misses(project):
    native = key(project)
    launch = "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])"
    emulated = project.run(
        "-c", launch, "qemu-x86_64", "-cpu", "Haswell", sys.executable, "main.py"
    )
    assert emulated.misses == 1
    assert emulated.events[-1]["key"] != native


def test_flags_count_by_value_and_by_the_content_of_their_files(monkeypatch, tmp_path):
    def parts(flags):
        monkeypatch.setenv("XLA_FLAGS", flags)
        return flag_parts()

    assert parts("--xla_a=1 --xla_b=2") == parts(" --xla_b=2  --xla_dump_to=x --xla_a=1")
    assert parts("--xla_a=1 --xla_a=2") != parts("--xla_a=2 --xla_a=1")
    profile = tmp_path / "profile.pb"
    profile.write_text("one")
    first = parts(f"--xla_profile={profile.as_posix()}")
    profile.write_text("two")
    assert parts(f" --xla_profile={profile.as_posix()}") != first


def test_a_compiler_is_known_by_its_build_not_by_its_place_or_age(tmp_path):
    def install(site, content, recorded):
        package = tmp_path / site / "jax_plugins" / "xla_cuda13"
        package.mkdir(parents=True)
        (package / "plugin.so").write_bytes(content)
        if recorded:
            info = tmp_path / site / "jax_cuda13_pjrt-1.0.dist-info"
            info.mkdir()
            (info / "RECORD").write_text(f"jax_plugins/xla_cuda13/plugin.so,sha256={recorded},9\n")
        else:
            os.utime(package / "plugin.so", (len(site), len(site)))
        return identify_binaries([package])

    build = bytes(2**20)
    tweaked = build[:5000] + b"x" + build[5001:]  # Between two samples.
    original = install("first", build, "aaa")
    assert install("reinstalled", build, "aaa") == original
    assert install("another wheel", tweaked, "bbb") != original
    assert install("copied over", b"x" + build[1:], "aaa") != original
    assert install("no record", build, None) != install("none again", tweaked, None)


@pytest.mark.parametrize(
    ("platform", "call"),
    [
        ("tpu", "pl.pallas_call(kernel, x)"),
        ("cuda", "pl.pallas_call(kernel, x, compiler_params=triton.CompilerParams())"),
        ("cuda", "mosaic_gpu.kernel(kernel, out_type=x)"),
    ],
)
def test_a_pallas_kernel_counts_without_its_comments(project, platform, call):
    if (
        "triton" in call
        and not (Path(jax.__file__).parent / "experimental/pallas/triton.py").exists()
    ):
        pytest.skip("this JAX has no Triton backend")

    def digest(comment, factor):
        project.script(f"""
            from jax.experimental import pallas as pl
            from jax.experimental.pallas import {"triton" if "triton" in call else "mosaic_gpu"}
            from jaxcache._adapter.stablehlo import identity
            {comment}
            def kernel(x, out):
                out[...] = x[...] * {factor}
            x = jax.ShapeDtypeStruct((8, 128), "float32")
            device = jax.sharding.AbstractDevice("NVIDIA H100", None, "gpu")
            mesh = jax.sharding.AbstractMesh((), (), abstract_device=device if {platform == "cuda"} else None)
            with jax.sharding.use_abstract_mesh(mesh):
                traced = jax.jit({call}).trace(x)
                module = traced.lower(lowering_platforms=("{platform}",)).compiler_ir()
            show(identity(module).digest)
        """)
        return project.run().shown

    assert digest("", 2) == digest("\n\n            # A comment.", 2) != digest("", 3)


def test_custom_partitioning_bypasses_the_cache(project):
    project.script("""
        from jax.experimental.custom_partitioning import custom_partitioning
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
        jaxcache.initialize_cache()
        f = custom_partitioning(lambda x: x)
        def partition(mesh, arguments, result):
            return mesh, lambda x: x * int(sys.argv[1]), result.sharding, (arguments[0].sharding,)
        f.def_partition(partition=partition, sharding_rule="i -> i")
        sharding = NamedSharding(Mesh(np.array(jax.devices()), "i"), P("i"))
        show(cached_jit(f)(jax.device_put(np.ones(8), sharding)))
    """)
    project.run("main.py", 2, **FOUR_DEVICES)
    edited = project.run("main.py", 3, **FOUR_DEVICES)
    assert edited.shown == project.plain("main.py", 3, **FOUR_DEVICES).shown
    assert edited.bypasses == 1
    assert "custom_partitioning" in edited.events[-1]["reason"]


HELPERS = """
    jaxcache.initialize_cache(skip_tracing=False)
    @jax.jit
    def {name}(x): return jnp.sin(x) * 2
    @jax.jit
    def other(x): return jnp.cos(x) * 2
    def before(x): return {name}(x) + 1
    before = jax.jit(before)
    before.lower(1.0)
    {between}
    def f(x): return {body}
    show(jax.jit(f)(1.0))
"""


def test_the_names_and_the_history_of_helpers_leave_the_key_alone(project):
    def run(name="helper", between="", body="before(x) - {0}(x) / other(x)"):
        project.script(HELPERS.format(name=name, between=between, body=body.format(name)))
        done = project.run()
        assert done.shown == project.plain().shown
        return outcomes(done)

    assert run() == ["miss"]
    assert run(name="renamed") == run(between="helper.clear_cache()") == ["hit"]
    assert run(body="before(x) - other(x) / {0}(x)") == ["miss"]
    assert run(between="helper, other = other, helper") == ["hit"]


def test_a_helper_that_more_than_calls_refer_to_keeps_its_place_in_the_key():
    def digest(first, second):
        text = """
        func.func public @main(%x: tensor<f32>) -> tensor<f32> {
          %y = stablehlo.custom_call @any(%x) {unheard_of = @a} : (tensor<f32>) -> tensor<f32>
          return %y : tensor<f32>
        }"""
        for name, operation in (("a", first), ("b", second)):
            text += f"""
            func.func private @{name}(%x: tensor<f32>) -> tensor<f32> {{
              %y = stablehlo.{operation} %x : tensor<f32>
              return %y : tensor<f32>
            }}"""
        with mlir.make_ir_context():
            return stablehlo.identity(ir.Module.parse(text)).digest

    assert digest("sine", "cosine") != digest("cosine", "sine")


@pytest.mark.parametrize(
    ("variable", "one", "other", "is_same"),
    [
        ("LIBTPU_INIT_ARGS", "--xla_a --noxla_a", "--noxla_a --xla_a", False),
        ("LIBTPU_INIT_ARGS", "--xla_dump_to=x -xla_a=1", "--xla_dump_to=x", False),
        ("LIBTPU_INIT_ARGS", "--xla_b -xla_a=1 --xla_a=2", "--xla_a=2 --xla_b -xla_a=1", False),
        ("LIBTPU_INIT_ARGS", "-xla_a=1 --xla_b", "--xla_b --xla_a=1", True),
        ("XLA_FLAGS", "--xla_a --noxla_a", "--noxla_a --xla_a", False),
        ("XLA_FLAGS", "--xla_dump_to=x -xla_a=1", "--xla_dump_to=x", False),
        ("XLA_FLAGS", r"--xla_a=x\y", "--xla_a=xy", False),
        ("XLA_FLAGS", "--xla_dump_to=it's --xla_a=1 --xla_dump_to=it's", "", False),
        ("XLA_FLAGS", r'--xla_a="x \"y"', "--xla_a='x \"y'", True),
        ("XLA_FLAGS", "--xla_dump_to=x stray --xla_a=1", "--xla_a=1", False),
    ],
)
def test_flags_are_read_as_their_parsers_read_them(monkeypatch, variable, one, other, is_same):
    monkeypatch.setenv(variable, one)
    first = flag_parts()
    monkeypatch.setenv(variable, other)
    assert (flag_parts() == first) == is_same


@pytest.mark.parametrize("way", ["flag", "option"])
def test_a_folder_of_profiles_counts_by_its_contents(project, way):
    name = "xla_gpu_pgle_profile_file_or_directory_path"
    options = {name: "profiles"} if way == "option" else {}
    variables = {"XLA_FLAGS": f"--{name}=profiles"} if way == "flag" else {}
    keys = []
    for content in ("one", "two", "one"):
        project.write("profiles/0123.pbtxt", content)
        keys.append(key(project, options=f"dict(compiler_options={options})", **variables))
    assert keys[0] == keys[2] != keys[1]


@on_cpu
def test_like_devices_share_an_entry_wherever_jax_shares(project):
    project.script("""
        from jax.experimental import serialize_executable
        jaxcache.initialize_cache(strict=True, skip_tracing=True)
        devices = [jax.devices()[int(each)] for each in os.environ["DEVICES"]]
        sharding = jax.NamedSharding(jax.sharding.Mesh(devices, "x"), jax.P("x"))
        x = jax.device_put(np.arange(4.0), sharding if devices[1:] else devices[0])
        def f(x): return jnp.cumsum(x)[::-1] + x
        def g(x): return x * 2
        jax.jit(lambda: 0)()  # So that the rest may be loaded ahead.
        again = serialize_executable.serialize(jax.jit(g).lower(x).compile())
        again = serialize_executable.deserialize_and_load(*again, execution_devices=devices)
        for y in (jax.jit(f)(x), again(x)):
            show([(shard.device.id, np.asarray(shard.data)) for shard in y.addressable_shards])
    """)
    shared = "hit" if jax.__version_info__ >= (0, 12, 2) else "miss"
    for order in (["2", "0", "0", "0"], ["01", "32", "32"]):
        plain = {each: project.plain(DEVICES=each, **FOUR_DEVICES).shown for each in set(order)}
        runs = [project.run(DEVICES=each, **FOUR_DEVICES) for each in order]
        assert [run.shown for run in runs] == [plain[each] for each in order]
        assert [outcomes(run) for run in runs[:3]] == [["miss"], [shared], ["skipped"]]


def test_each_jaxlib_has_its_own_autotuning_folder(project):
    key(project)
    key(project, before="jax._src.lib.version_str += '.post1'")
    assert len(list(project.cache.glob("*/xla/jaxlib-*"))) == 2
