"""What each feature needs of JAX's internals, and whether this JAX has it.

A need is a dotted name under `jax._src`, or under `jit`, which stands for a jitted function. After
it may come the parameters that we count on, by name:

    compiler._cache_read <- cache_key     we replace it, read these, and hand all on
    pjit.get_ctx_mesh -> use_resource_env we call it, and can give these; it must require no other
    pjit._cpp_pjit == outs out_flat       a function in it unpacks what we return, in this order

A test holds these lists complete against the adapter's source.
"""

import dataclasses
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
from typing import Any

import jax

from jaxcache._base.errors import describe_error, report_fault
from jaxcache._base.signals import unless_signalled


@dataclasses.dataclass(eq=False)
class Feature:
    name: str
    since: str
    """The oldest JAX that has it."""
    otherwise: str
    """What happens without it."""
    needs: str
    builds_on: "Feature | None" = None
    reads_bytecode: bool = False

    @property
    def is_too_new(self) -> bool:
        return _numbers(jax.__version__) < _numbers(self.since)

    @property
    def is_known_to_be_absent(self) -> bool:
        is_inherited = self.builds_on is not None and self.builds_on.is_known_to_be_absent
        return self.is_too_new or is_inherited or (self.reads_bytecode and not _is_python_known())

    @functools.cached_property
    def problem(self) -> str:
        """Why this JAX cannot have it, as a sentence without its full stop. Empty if it can."""
        if self.is_too_new:
            return f"{self.name} needs jax {self.since} or later, and this is jax {jax.__version__}"
        if self.reads_bytecode and not _is_python_known():
            return f"{self.name} needs Python 3.11 to 3.14, in a build with the GIL"
        if self.builds_on and self.builds_on.problem:
            return f"{self.name} needs {self.builds_on.name}, and {self.builds_on.problem}"
        for need in self.each_need():
            try:
                _check(need)
            except unless_signalled(Exception) as error:
                return (
                    f"{self.name} needs {need.split()[0]}, which jax {jax.__version__} has changed "
                    f"({describe_error(error)}). A newer jaxcache may know it"
                )
        return ""

    def each_need(self) -> list[str]:
        return [need.strip() for need in re.split(r"[;\n]", self.needs) if need.strip()]

    def check(self, strict: bool, is_asked_for: bool = False) -> bool:
        """Whether it works. A surprise is a fault; an older JAX or a newer Python is not."""
        is_expected = self.is_known_to_be_absent
        is_consequence = self.builds_on and self.builds_on.problem
        if self.problem and not is_consequence and (is_asked_for or not is_expected):
            message = f"{self.problem}. {self.otherwise}."
            report_fault(self, message, strict=strict and not is_expected)
        return not self.problem

    def require(self) -> None:
        """For a feature that the user calls by name."""
        if self.problem:
            raise NotImplementedError(f"{self.problem}.")


COMPILE_CACHE = Feature(
    "the compile cache",
    "0.8.0",
    "JAX's own cache is used instead",
    """
    compiler.compile_or_get_cached <- backend computation compile_options host_callbacks \
        executable_devices
    compiler._get_cache_key <- options
    compiler._cache_read <- cache_key compile_options
    compiler._cache_write <- compile_time_secs executable
    compiler.get_compile_options -> num_replicas num_partitions device_assignment backend
    compilation_cache.is_cache_used -> backend
    core.jaxprs_in_params; cache_key.custom_hook; cache_key.get_flag_prefixes
    distributed.global_state.process_id; distributed.global_state.num_processes
    interpreters.mlir.make_ir_context
    source_info_util.register_exclusion; traceback_util.register_exclusion
    util.register_cache; xla_bridge.backends_are_initialized
    lib.xla_client.Client.live_executables
    lib.cuda_path; lib.cuda_versions; lib.version_str
    lib.mlir.ir.DictAttr; lib.mlir.ir.MLIRError; lib.mlir.ir.Module.parse
    lib.mlir.ir.StringAttr.get; lib.mlir.ir.FlatSymbolRefAttr.get; lib.mlir.ir.WalkResult.ADVANCE
    lib.mlir.passmanager.PassManager.parse
    lib.xla_client.Client.deserialize_executable; lib.xla_client.Client.serialize_executable
    lib.xla_client.CompileOptions.ParseFromString; lib.xla_client.CompileOptions.SerializeAsString
    lib.xla_client.DeviceAssignment.create; lib.xla_client.DeviceList
    lib.xla_client.LoadedExecutable.keep_alive; lib.xla_client.get_topology_for_devices
    """,
)
CALLBACKS = Feature(
    "caching programs with host callbacks",
    "0.8.1",
    "They are left to JAX",
    "",
    COMPILE_CACHE,
)
AUTOTUNING = Feature(
    "the GPU autotuning cache",
    "0.8.0",
    "New programs autotune from scratch",
    "lib.xla_client.AutotuneCacheMode.READ; lib.xla_client.AutotuneCacheMode.UPDATE",
    COMPILE_CACHE,
)
PGLE = Feature(
    "caching under PGLE",
    "0.8.0",
    "Under PGLE, programs are left to JAX",
    """
    compiler._is_executable_in_cache <- cache_key
    compiler._get_cache_key <- override_fdo_profile
    """,
    COMPILE_CACHE,
)
SEVERAL_HOSTS = Feature(
    "caching across hosts",
    "0.8.0",
    "Programs that span hosts are left to JAX",
    """
    compiler._compile_and_share_module <- global_client cache_key first_process_id
    compilation_cache.decompress_executable
    distributed.global_state.client
    lib._jax.DistributedRuntimeClient.key_value_increment
    lib._jax.DistributedRuntimeClient.key_value_set
    lib._jax.DistributedRuntimeClient.blocking_key_value_get
    lib._jax.DistributedRuntimeClient.blocking_key_value_get_bytes
    """,
    COMPILE_CACHE,
)
JAXPR_KEY = Feature(
    "the jaxpr key",
    "0.10.2",
    "Programs are lowered, and only the compile is spared",
    """
    interpreters.mlir.lower_jaxpr_to_module <- module_name jaxpr num_const_args in_avals backend \
        ordered_effects platforms axis_context donated_args arg_names num_partitions \
        all_default_mem_kind lowering_parameters
    interpreters.mlir.LoweringResult -> module keepalive host_callbacks shape_poly_state
    interpreters.mlir.lower_per_platform <- ctx
    interpreters.mlir._lowerings; interpreters.mlir._platform_specific_lowerings
    interpreters.mlir._uncacheable_primitives; interpreters.partial_eval.lower_jaxpr2
    interpreters.pxla.MeshComputation <- hlo
    interpreters.pxla.MeshComputation.stablehlo
    dispatch.log_elapsed_time <- event
    interpreters.partial_eval.trace_to_jaxpr
    dispatch.JAXPR_TO_MLIR_MODULE_EVENT; compiler.use_detailed_logging
    compiler.log_persistent_cache_hit -> module_name cache_key
    config.Flag; config.config_ext.Config; config.config._value_holders
    core.Jaxpr; core.Literal; core.Primitive; core.Trace; core.Tracer; core.Var
    core.eqn_params_const_args; core.jaxpr_const_args; effects.Effect; effects.JaxprInputEffect
    lax.linalg.initialize_lapack; lib.gpu_solver.initialize_hybrid_kernels
    lib.xla_client.custom_call_targets; lib.xla_client.Device; lib.xla_client.HloSharding
    """,
    COMPILE_CACHE,
)
PARTITIONING = Feature(
    "caching JAX's own uses of custom_partitioning",
    "0.10.2",
    "Such programs are compiled at every start",
    "custom_partitioning._sharding_callbacks",
    JAXPR_KEY,
)
HOISTING = Feature(
    "hoisting constants",
    "0.10.2",
    "Each new value of a constant is compiled",
    """
    interpreters.pxla.lower_sharding_computation <- closed_jaxpr fun_name lowering_platforms \
        lowering_parameters
    interpreters.pxla.MeshComputation <- const_args
    interpreters.mlir.LoweringParameters -> hoist_constants_as_args
    interpreters.mlir.ir_constant -> val const_lowering aval
    interpreters.mlir.aval_to_ir_type; interpreters.mlir.dense_int_array
    interpreters.mlir.register_lowering
    lib.mlir.dialects.hlo.reshape; lib.mlir.dialects.hlo.slice
    core.new_jaxpr_eqn -> invars outvars primitive params effects
    core.ShapedArray; core.no_effects; core.physical_aval; core.shaped_abstractify
    dtypes.canonicalize_value; interpreters.pxla.MeshExecutable.shard_const_args
    core.pytype_aval_mappings; source_info_util.user_frames -> traceback
    interpreters.partial_eval.dce_jaxpr_consts -> jaxpr used_outputs instantiate
    """,
    JAXPR_KEY,
)
SKIPPING = Feature(
    "skipping the trace",
    "0.10.2",
    "Functions are traced, and only the compile is spared",
    """
    jit._cache_miss; jit._clear_cache; jit._fun; jit._jit_info; jit.__setstate__
    api_util.InternalFloatingPointError; api_util.maybe_recursive_nan_check
    config.trace_context; config.trace_context_names; config.config._value_holders
    config.config_ext.Config
    core.AbstractValue; core.DebugInfo; core.Jaxpr; core.Literal; core.Primitive; core.ShapedArray
    core.Trace; core.Tracer; core.eval_context; core.shaped_abstractify; core.trace_state_clean
    dispatch.check_arg; effects.Effect; lax.linalg.initialize_lapack
    lib.gpu_solver.initialize_hybrid_kernels
    interpreters.mlir.LoweringParameters; interpreters.mlir._platform_specific_lowerings
    interpreters.partial_eval._cached_abstract_eval; interpreters.partial_eval.lower_jaxpr2
    interpreters.partial_eval._partial_eval_jaxpr_custom_cached
    interpreters.partial_eval.trace_to_jaxpr.evict_weakref
    interpreters.pxla.MeshComputation <- hlo
    interpreters.pxla.MeshExecutable._unloaded_executable
    interpreters.pxla.MeshExecutable.shard_const_args; interpreters.pxla.UnloadedMeshExecutable.load
    lib._jax.PjitFunction; lib._jax.PjitFunctionCache; lib.xla_client.custom_call_targets
    pjit._get_fastpath_data -> executable out_tree args_flat out_flat effects \
        consts_for_constvars pgle_profiler const_args
    pjit._infer_params -> fun ji args kwargs
    pjit._infer_params <- fun ji args kwargs
    pjit._infer_params_cached; pjit._resolve_and_lower; pjit.convert_to_metaty
    pjit.get_ctx_mesh -> use_resource_env
    pjit.jax_jit.parse_arguments; pjit.pxla.is_default_layout
    compiler.log_persistent_cache_hit -> module_name cache_key
    dispatch.BACKEND_COMPILE_EVENT; dispatch.log_elapsed_time; interpreters.pxla.logger
    interpreters.pxla.MeshExecutable._in_shardings
    tree_util.default_registry.is_node; tree_util.tracing_registry
    util.weakref_lru_cache
    """,
    COMPILE_CACHE,
    reads_bytecode=True,
)
EVERY_JIT = Feature(
    "skipping for every jit",
    "0.10.2",
    "Only cached_jit skips its trace",
    """
    pjit._run_python_pjit <- p args_flat fun
    pjit._cpp_pjit == outs out_flat out_tree jaxpr executable pgle_profiler const_args
    """,
    SKIPPING,
)
PRECOMPILE = Feature(
    "precompile",
    "0.8.0",
    "Every signature fails",
    "config.config._value_holders; config.config_ext.unset",
    COMPILE_CACHE,
)
WORKERS = Feature(
    "precompile on an executor",
    "0.8.0",
    "Every signature fails",
    "compiler.backend_compile_and_load -> backend module executable_devices options host_callbacks",
    PRECOMPILE,
)
SAVING = Feature(
    "save",
    "0.8.0",
    "It raises NotImplementedError",
    "jit._fun; jit._jit_info",
)
LOADING = Feature(
    "load",
    "0.8.0",
    "It raises NotImplementedError",
    """
    export._export.Exported <- _get_vjp out_avals
    export._export.call_exported_p; interpreters.batching.fancy_primitive_batchers
    """,
)
JAXPR_PICKLING = Feature(
    "enable_jaxpr_pickling",
    "0.10.2",
    "It raises NotImplementedError",
    """
    core.AbstractToken; core.Jaxpr; core.JaxprEqnContext._create; core.Primitive
    core.trace_state_clean; config.State; custom_derivatives.custom_vjp; effects.Effect
    interpreters.partial_eval.DynamicJaxprTrace; interpreters.partial_eval.DynamicJaxprTracer
    layout.AutoLayoutSingleton; linear_util.EmptyStoreValue; linear_util.WrappedFun
    literals.TypedNdArray; named_sharding.UnspecifiedValue
    lib.xla_client.Client; lib.xla_client.Device; lib.xla_client.Traceback
    """,
)
NATIVE_EXPORT = Feature(
    "export_native",
    "0.10.2",
    "It raises NotImplementedError",
    "callback.pure_callback_p; lib.version; export._export.export <- _override_lowering_rules",
    SAVING,
)
FEATURES = [value for value in list(globals().values()) if isinstance(value, Feature)]


def resolve(name: str) -> Any:
    first, *rest = name.split(".")
    found = jax.jit(abs) if first == "jit" else importlib.import_module(f"jax._src.{first}")
    for attribute in rest:
        is_submodule = hasattr(found, "__path__") and not hasattr(found, attribute)
        if is_submodule and importlib.util.find_spec(f"{found.__name__}.{attribute}"):
            importlib.import_module(f"{found.__name__}.{attribute}")
        found = getattr(found, attribute)
    return found


def _check(need: str) -> None:
    name, *words = need.split()
    found = resolve(name)
    if words[:1] == ["=="]:
        inner = (each for each in found.__code__.co_consts if inspect.iscode(each))
        if not any(" ".join(words[1:]) in " ".join(code.co_varnames) for code in inner):
            raise TypeError("it unpacks other results")
    elif words:
        parameters, ours = inspect.signature(found).parameters, set(words[1:])
        named = (each for each in parameters.values() if not each.kind.name.startswith("VAR_"))
        required = {each.name for each in named if each.default is each.empty}
        if (lost := ours - parameters.keys()) and (words[0] == "<-" or lost == ours):
            raise TypeError(f"it has no parameter {min(lost)}")
        if words[0] == "->" and (new := required - ours):
            raise TypeError(f"it requires the parameter {min(new)}")


def _is_python_known() -> bool:
    return sys.version_info < (3, 15) and not sysconfig.get_config_var("Py_GIL_DISABLED")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]
