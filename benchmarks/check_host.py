"""Checks jaxcache on this host's devices, then times it there. It needs only JAX and jaxcache.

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
jaxcache.initialize_cache(strict=True, skip_tracing=True)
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
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pallas.pallas_call(double, shape, interpret=devices[0].platform != "tpu")(x)
everywhere = jax.NamedSharding(jax.sharding.Mesh(devices, "i"), jax.P("i"))
if "cold" in sys.argv:  # Like devices share this entry.
    jax.jit(last_device)(jax.device_put(x, devices[0]))
calls = {f: x for f in (products, linear_algebra, random_scan, callback, kernel)}
calls |= {sharded: jax.device_put(x, everywhere), last_device: jax.device_put(x, devices[-1])}
results = {f.__name__: np.asarray(jax.jit(f)(given)).tolist() for f, given in calls.items()}
events = {e.function: [e.outcome, e.trace_reason] for e in jaxcache.stats().events}
print(json.dumps([f"{len(devices)} x {devices[0].device_kind}", results, events]))
"""


def check():
    with tempfile.TemporaryDirectory() as directory:

        def run(mode):
            variables = {"JAXCACHE_DIR": directory, "JAXCACHE_DISABLE": str(mode == "plain")}
            command = [sys.executable, "-c", PROGRAM, mode]
            return json.loads(subprocess.check_output(command, env=os.environ | variables))

        (hardware, plain, _), (_, cold, _), (_, warm, events) = map(run, ("plain", "cold", "warm"))
    rows = [
        # Two compiles for a GPU may tune differently, and so round differently.
        [name, np.allclose(cold[name], plain[name], 1e-3, 1e-5), warm[name] == cold[name]]
        + events[name]
        for name in plain
    ]
    header = ["", "cold agrees with plain JAX", "warm equals cold", "warm", "traced because"]
    table(hardware, header, rows)
    return all(row[1] and row[2] and row[3] == "skipped" for row in rows)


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
