"""Exported libraries beside `jax.jit`, on one core: time per call, and size.

python benchmarks/native.py
"""

import math
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxcache

ROUNDS, SECONDS = 9, 0.2
TIMER = """
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "model.h"
int main(int argc, char **argv) {
  static float in[MODEL_IN0_COUNT], out[MODEL_OUT0_COUNT];
  struct timespec start, end;
  long calls = atol(argv[1]);
  if (fread(in, sizeof in, 1, stdin) != 1 || model(in, out) || model(in, out)) return 1;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (long i = 0; i < calls; i++) model(in, out);
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf("%g", (end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) * 1e-9) / calls);
}
"""
rng = np.random.default_rng(0)


def normal(*shape):
    return (rng.normal(size=shape) / math.sqrt(math.prod(shape[:-1]))).astype("float32")


def layers(apply, shapes, x):
    weights = [normal(*shape) for shape in shapes]

    def f(x):
        for weight in weights:
            x = jnp.tanh(apply(x, weight))
        return x

    return f, x, sum(weight.nbytes for weight in weights)


def convolve(x, kernel):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


def solve(a):
    return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(a @ a.T + jnp.eye(len(a))), True), a[0])


MODELS = {
    "tiny (8 elements)": lambda: (lambda x: jnp.tanh(x) * 2 + x.sum(), normal(8), 0),
    "MLP 3 x 64, batch 1": lambda: layers(jnp.matmul, [(64, 64)] * 3, normal(1, 64)),
    "MLP 4 x 1024, batch 256": lambda: layers(jnp.matmul, [(1024, 1024)] * 4, normal(256, 1024)),
    "CNN 3 x 32, 64 x 64 image": lambda: layers(
        convolve, [(3, 3, 32, 32)] * 3, normal(1, 64, 64, 32)
    ),
    "Cholesky solve, 32": lambda: (solve, normal(32, 32), 0),
    "Cholesky solve, 512": lambda: (solve, normal(512, 512), 0),
}


def time_jit(jitted, x, calls):
    start = time.perf_counter()
    for _ in range(calls):
        jitted(x).block_until_ready()
    return (time.perf_counter() - start) / calls


def measure(f, x, weight_bytes, folder):
    library = jaxcache.export_native(f, x, directory=folder)[1]
    (folder / "main.c").write_text(TIMER)
    command = ["cc", "-O2", "main.c", "-L.", "-lmodel", "-Wl,-rpath,$ORIGIN"]
    subprocess.run(command, cwd=folder, check=True)
    jitted, on_device = jax.jit(f), jax.device_put(x)
    time_jit(jitted, on_device, 2)
    calls = math.ceil(SECONDS / time_jit(jitted, on_device, 3))
    native, jit = [], []
    for _ in range(ROUNDS):
        output = subprocess.check_output([folder / "a.out", str(calls)], input=x.tobytes())
        native.append(float(output))
        jit.append(time_jit(jitted, on_device, calls))
    return *map(statistics.median, (native, jit)), library.stat().st_size - weight_bytes


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Before XLA counts the cores.
    print(f"jax {jax.__version__}; medians of {ROUNDS} interleaved rounds\n")
    print(
        "| Function | Library | `jax.jit` | Ratio | Size without weights |\n|---|--:|--:|--:|--:|"
    )
    for name, make in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            native, jit, size = measure(*make(), Path(folder))
        times = f"{native * 1e6:,.2f} µs | {jit * 1e6:,.1f} µs"
        print(f"| {name} | {times} | {native / jit:.3f} | {size / 1000:.0f} KB |", flush=True)


if __name__ == "__main__":
    main()
