"""All of the GPU and TPU path that needs no device."""

import ast
import importlib.util
import json
import re
from pathlib import Path

import jax
import pytest
from accelerator_cases import CASES
from harness import FOUR_DEVICES
from manual import ROOT

from jaxcache._adapter import custom_calls
from jaxcache._base.errors import Declined
from jaxcache._store import entry

needs_cuda = pytest.mark.skipif(
    not importlib.util.find_spec("jax_cuda12_plugin"), reason="needs JAX's CUDA 12 plugin"
)


def test_every_custom_call_that_jax_emits_is_known(project):
    project.script("""
        import accelerator_cases, json
        for platform in ("cpu", "cuda", "rocm", "tpu"):
            targets, refused = accelerator_cases.emitted_for(platform)
            print(json.dumps([sorted(targets), refused]))
    """)
    cpu, cuda, rocm, tpu = rows = list(
        map(json.loads, project.run(JAX_PLATFORMS="cpu").stdout.strip().splitlines())
    )
    for targets, refused in rows:
        custom_calls.require_known(targets)
        assert len(refused) <= len(CASES) / 2, refused
    assert {"cu_lu_pivots_to_permutation", "cuhybrid_geqp3", "ragged_all_to_all"} <= {*cuda[0]}
    assert "hipsolver_getrf_ffi" in rocm[0] and "Qr" in tpu[0] and "lapack_sgetrf_ffi" in cpu[0]
    with pytest.raises(Declined):
        custom_calls.require_known(["my_own_kernel"])


def test_so_is_every_gpu_kernel_that_jaxs_source_names():
    root, names = Path(jax.__file__).parent, {"mosaic_gpu_v2", "xla_ffi_python_gpu_callback"}
    for path in [*root.glob("_src/lax/*.py"), *root.glob("experimental/sparse/*.py")]:
        pattern = r'f("\{(?:target_name_prefix|platform)\}\w+")'
        names |= set(map(ast.literal_eval, re.findall(pattern, path.read_text("utf-8"))))
    assert len(names) > 20
    custom_calls.require_known(
        re.sub(r"\{\w+\}", maker, name) for name in names for maker in ("cu", "hip")
    )


def test_jaxs_own_partitioning_rules_count_by_what_they_are_given(project):
    project.script("""
        from jax._src.cudnn import fused_attention_stablehlo as cudnn
        from jaxcache._adapter import partitioning, stablehlo
        from unittest import mock
        as_on_a_gpu = mock.patch.multiple(
            cudnn,
            check_cudnn_version=lambda: 99900,
            check_compute_capability=lambda _: True,
            is_cuda_compute_capability_equal=lambda _: False,
            check_is_flash_attention=lambda *_, **__: None,
        )
        mesh = jax.sharding.Mesh(jax.devices(), "batch")
        x = jax.ShapeDtypeStruct((4, 64, 2, 64), "bfloat16", sharding=jax.NamedSharding(mesh, jax.P("batch")))
        for scale in (1.0, 0.5):
            def f(x): return cudnn.dot_product_attention(x, x, x, scale=scale).sum()
            with as_on_a_gpu:
                lowered = jax.jit(jax.grad(f)).trace(x).lower(lowering_platforms=("cuda",))
            found = stablehlo.identity(lowered.compiler_ir(), lambda at: partitioning.digest_of_rules(at, "cuda"))
            assert stablehlo.PARTITIONING in found.targets and not found.reason_to_bypass
            print(found.digest)
    """)
    first, second = (project.run(JAX_PLATFORMS="cpu", **FOUR_DEVICES).stdout.split() for _ in "12")
    assert first == second and len({*first}) == 2


A100 = """
    gpu_device_info {
        threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
        shared_memory_per_block: 49152 shared_memory_per_block_optin: 166912
        shared_memory_per_core: 167936 core_count: 108 fpus_per_core: 64 clock_rate_ghz: 1.41
        block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        memory_bandwidth: 2039000000000 l2_cache_size: 41943040 device_memory_size: 85000000000
        registers_per_core_limit: 65536 registers_per_block_limit: 65536
        cuda_compute_capability { major: 8 }
    }
    platform_name: "CUDA" device_description_str: "A100"
"""
# jaxcache leaves a compile for absent hardware to JAX. Here it is told to go on up to the load.
WITHOUT_A_DEVICE = """
    from jax.experimental import topologies
    from jaxcache._adapter import compile_hooks, executables, stablehlo
    from jaxcache._compile.loader import Loader
    jaxcache.initialize_cache(strict=True)
    if os.environ.get("GO_ON"):
        compile_hooks.Request.is_loadable = True
    executables.set_provenance = Loader.note_use = lambda *_: None
    Loader.load = lambda *_, **__: ""
    def serialize(executable):
        open("serialized", "wb").write(data := executable.serialize())
        return data
    executables.serialize = serialize
    config = open("gpu.txt").read().replace("major: 8", f"major: {sys.argv[2]}")
    gpus = topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x2")
    sharding = jax.sharding.SingleDeviceSharding(gpus.devices[int(sys.argv[1])])
    def f(x): return jnp.tanh(jnp.linalg.solve(x, x))
    lowered = jax.jit(f).lower(jax.ShapeDtypeStruct((8, 8), "float32", sharding=sharding))
    lowered.compile()
    open("targets", "w").write(" ".join(stablehlo.identity(lowered.compiler_ir()).targets))
"""


def test_a_gpu_call_need_not_be_listed_as_registered():
    """The plugin's are not."""
    custom_calls.prepare(["cusolver_getrf_ffi", "xla_ffi_python_gpu_callback"], "gpu")
    with pytest.raises(Declined, match="not registered"):
        custom_calls.prepare(["cusolver_getrf_ffi"], "cpu")


@needs_cuda
def test_a_cuda_program_compiled_without_a_device(project):
    project.write("gpu.txt", A100)
    project.script(WITHOUT_A_DEVICE)

    def event(gpu, capability, **variables):
        run = project.run("main.py", gpu, capability, JAX_PLATFORMS="cpu", **variables)
        return run.events[-1]

    assert (event(0, 8)["outcome"], project.entries()) == ("bypass", [])
    first = event(0, 8, GO_ON=1)["key"]
    (path,) = project.entries()
    stored = entry.decode(path.name, path.read_bytes())
    assert (path.stem, stored.payload()) == (first, (project.source / "serialized").read_bytes())
    targets = (project.source / "targets").read_text().split()
    assert {"cusolver_getrf_ffi", "cu_lu_pivots_to_permutation"} <= set(targets)
    custom_calls.require_known(targets)
    assert stored.header["parts"]["devices"] == "any 1"
    assert "cublas" in stored.header["parts"], "also where that library is not installed"
    assert event(1, 8, GO_ON=1)["key"] == first, "like GPUs share an entry"
    assert event(0, 9, GO_ON=1)["key"] != first
    assert event(0, 8, GO_ON=1, XLA_FLAGS="--xla_gpu_autotune_level=0")["key"] != first


@needs_cuda
def test_a_skip_leaves_each_cuda_call_registered(project):
    project.script(
        """
        from jaxcache._adapter import custom_calls
        jax.devices()
        if sys.argv[1:]:
            custom_calls.prepare(sys.argv[1:], "gpu")
            print(*sorted(name for name in sys.argv[1:] if name not in registered))
        else:
            import accelerator_cases
            print(*accelerator_cases.emitted_for("cuda")[0])
        """,
        before="""
        from jaxlib import xla_client
        registered, register = set(), xla_client.register_custom_call_target
        def noting(name, fn, platform="cpu", *rest, **more):
            registered.add(name if platform == "CUDA" else None)
            return register(name, fn, platform, *rest, **more)
        xla_client.register_custom_call_target = noting
        """,
    )
    targets = project.run(JAX_PLATFORMS="cpu").stdout.split()
    left = project.run("main.py", *targets, JAX_PLATFORMS="cpu").stdout.split()
    assert len(targets) > len(left) + 10
    assert [name for name in left if not custom_calls._IN_THE_COMPILER.fullmatch(name)] == []


@pytest.mark.slow
def test_the_command_that_checks_a_host(project):
    shown = project.run(ROOT / "benchmarks" / "check_host.py", "--no-timing", **FOUR_DEVICES).stdout
    assert shown.count("| True | True | hit | no | skipped |") == 7
