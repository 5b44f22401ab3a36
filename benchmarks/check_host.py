"""Checks the three levels on this host's devices, then times them. It needs only JAX and jaxcache.

One process at a time uses the devices, as a TPU demands.
"""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import startup
from common import prepare, table

PROGRAM = """
import json, sys, jax, jax.numpy as jnp, numpy as np, jaxcache
from jax.experimental import pallas
jaxcache.initialize_cache(strict=True)
devices = jax.local_devices()
x = np.eye(8 * len(devices), 128, dtype="float32") * 3 + 1
def products(x): return jax.nn.softmax(x @ x.T)
def linear_algebra(x): return jnp.linalg.solve(x @ x.T, jnp.linalg.eigvalsh(x @ x.T))
def random_scan(x): return jax.lax.scan(
    lambda row, key: (row + jax.random.normal(key, row.shape),) * 2, x[0],
    jax.random.split(jax.random.key(0), 3))[1]
def callback(x): return jax.pure_callback(np.negative, x, jnp.sort(x))
def sharded(x): return x - x.mean(0)
def last_device(x): return jnp.cumsum(x, 1)
def double(x, out): out[...] = x[...] * 2
def kernel(x):
    x, how = x[:8], {"interpret": devices[0].platform == "cpu"}
    if devices[0].platform == "gpu":  # Triton, which needs no recent GPU.
        from jax.experimental.pallas import triton
        how["compiler_params"] = triton.CompilerParams()
    return pallas.pallas_call(double, jax.ShapeDtypeStruct(x.shape, x.dtype), **how)(x)
everywhere = jax.NamedSharding(jax.sharding.Mesh(devices, "i"), jax.P("i"))
if "cold" in sys.argv:  # Like devices share this entry.
    jax.jit(last_device)(jax.device_put(x, devices[0]))
calls = {f: x for f in (products, linear_algebra, random_scan, callback, kernel)}
calls |= {sharded: jax.device_put(x, everywhere), last_device: jax.device_put(x, devices[-1])}
results = {f.__name__: np.asarray(jax.jit(f)(given)).tolist() for f, given in calls.items()}
events = {event.function: vars(event) for event in jaxcache.stats().events}
hardware = f"{len(devices)} x {devices[0].device_kind}"
print(json.dumps([devices[0].platform, hardware, results, events]))
"""
RUNS = {
    "plain": {"JAXCACHE_DISABLE": "1"},
    "cold": {"JAXCACHE_SKIP_TRACING": "1"},
    "exact key": {"JAXCACHE_VERIFY": "1"},  # It lowers, and checks the jaxpr key against that.
    "jaxpr key": {},
    "shortcut": {"JAXCACHE_SKIP_TRACING": "1"},
}


def check():
    results, events = {}, {}
    with tempfile.TemporaryDirectory() as directory:
        for mode, variables in RUNS.items():
            environment = os.environ | variables | {"JAXCACHE_DIR": directory}
            said = subprocess.check_output([sys.executable, "-c", PROGRAM, mode], env=environment)
            platform, hardware, results[mode], events[mode] = json.loads(said)
    rows, is_sound = [], True
    for name, plain in results["plain"].items():
        cold, *warm = (results[mode][name] for mode in list(RUNS)[1:])
        exact, by_jaxpr, shortcut = (events[mode][name] for mode in list(RUNS)[2:])
        # Two compiles for a GPU may tune differently, and so round differently.
        row = [np.allclose(cold, plain, 1e-3, 1e-5), all(each == cold for each in warm)]
        row += [exact["outcome"], "yes" if by_jaxpr["was_lowered"] else "no", shortcut["outcome"]]
        rows.append([name, *row, by_jaxpr["lower_reason"] or shortcut["trace_reason"]])
        # On TPU only lowering can bind a callback. A compiled kernel's rule may have to run too.
        may_lower = (name, platform) == ("callback", "tpu") or (
            name == "kernel" and platform != "cpu"
        )
        is_sound &= row[:3] == [True, True, "hit"] and (may_lower or row[3:] == ["no", "skipped"])
    header = ["", "cold agrees with plain JAX", "warm equals cold", "exact key", "lowered"]
    table(hardware, [*header, "with skipping", "because"], rows)
    return is_sound


def main():
    prepare()
    is_sound = check()
    if "--no-timing" not in sys.argv:
        results = {name: startup.measure(name, 1, 3) for name in ("gauss_newton", "many_small")}
        startup.print_figures(results)
        startup.print_targets(results)
    sys.exit(0 if is_sound else "A check has failed: see the first table.")


if __name__ == "__main__":
    main()
