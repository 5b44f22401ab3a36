"""One process of the start-up benchmark: `first_call.py WORKLOAD MODE DIRECTORY`."""

import hashlib
import json
import pickle
import resource
import sys
import time
from pathlib import Path

import jax
import numpy as np
from workloads import WORKLOADS


def set_up(mode, directory):
    """Turn on the mode's cache, and return its jit."""
    if mode == "tuned":
        jax.config.update("jax_compilation_cache_dir", directory)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if mode in ("default", "skipping", "cached_jit"):
        import jaxcache

        jaxcache.initialize_cache(directory, strict=True, skip_tracing=mode != "default")
        if mode == "cached_jit":
            return jaxcache.cached_jit
    return jax.jit


def save_bare(function, arguments, path):
    """Store the executable with the least that running it takes. JAX has no public way to."""
    lowered = jax.jit(function).lower(*arguments)
    compiled = lowered.compile()
    parts = compiled._executable._unloaded_executable
    constants = [np.asarray(constant) for constant in compiled._params.const_args]
    needs = (
        constants,
        parts.kept_var_idx,
        len(parts.host_callbacks),
        "lapack" in lowered.as_text(),
    )
    path.write_bytes(
        pickle.dumps((parts.backend.serialize_executable(parts.xla_executable), needs))
    )


def run_bare(arguments, path):
    """The floor for any cache: no key, no checks, no decompression."""
    from jaxlib import lapack, xla_client

    data, (constants, kept, callbacks, needs_lapack) = pickle.loads(path.read_bytes())
    if needs_lapack:
        lapack._lapack.initialize()
    device = jax.devices()[0]
    unused = [lambda *_: sys.exit("no workload calls back unless it fails")] * callbacks
    executable = device.client.deserialize_executable(
        data, xla_client.DeviceList((device,)), None, unused
    )
    inputs = [x for i, x in enumerate(constants + jax.tree.leaves(arguments)) if i in kept]
    return executable.execute(jax.device_put(inputs))


def main(workload, mode, directory):
    jit = set_up(mode, directory)
    function, arguments = WORKLOADS[workload]()
    jax.devices()
    bare_file = Path(directory, "executable")
    if mode == "save_bare":
        return save_bare(function, arguments, bare_file)
    start = time.perf_counter()
    if mode == "bare":
        result = run_bare(arguments, bare_file)
    else:
        result = (function if workload == "many_small" else jit(function))(*arguments)
    leaves = jax.block_until_ready(jax.tree.leaves(result))
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    report = {
        "first call": seconds,
        "memory": peak / (2**20 if sys.platform == "darwin" else 2**10),
        "result": hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in leaves)).hexdigest(),
    }
    if "jaxcache" in sys.modules:
        stats = sys.modules["jaxcache"].stats()
        report["compiled"] = stats.misses + stats.bypasses
        report["skipped"] = stats.traces_skipped
        report["trace_reasons"] = [e.trace_reason for e in stats.events if e.trace_reason]
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
