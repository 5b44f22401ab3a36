"""What jaxcache adds: bookkeeping, guards on large arrays, and the command line's start."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from common import HERE, at_most, prepare, table

# The share is taken within one process: between two, noise is larger than the share.
BOOKKEEPING = """
import time, jax, jaxcache, workloads
from jaxcache._runtime.runtime import runtime
jaxcache.initialize_cache()
spent = 0.0
def timed(function):
    def wrapper(*arguments):
        global spent
        start = time.perf_counter()
        function(*arguments)
        spent += time.perf_counter() - start
    return wrapper
runtime.report = timed(runtime.report)
run, _ = workloads.many_small()
jax.devices()
start = time.perf_counter()
jax.block_until_ready(run())
timed(runtime.close)()
print(100 * spent / (time.perf_counter() - start - spent))
"""
GUARDS = """
import time, jax, jaxcache, numpy as np
tables = [np.full(62_500_000, n, np.float32) for n in range(4)]
@jaxcache.cached_jit
def step(x):
    sum(range(10**8))  # A trace that takes less CPU time than its guards is not skipped.
    return x * sum(float(table[0]) for table in tables)
jax.devices()
start = time.perf_counter()
step(1.0)
print(time.perf_counter() - start if jaxcache.stats().traces_skipped else "nan")
"""


def python(cache, *arguments):
    environment = os.environ | {"JAXCACHE_DIR": cache}
    return subprocess.check_output([sys.executable, *arguments], env=environment, cwd=HERE)


def warm(cache, program):
    python(cache, "-c", program)
    return statistics.median(float(python(cache, "-c", program)) for _ in range(7))


def start_up(cache, *arguments):
    def once():
        start = time.perf_counter()
        python(cache, "-m", "jaxcache", *arguments)
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(7))


def main():
    prepare()
    with tempfile.TemporaryDirectory() as cache:
        rows = [
            ["bookkeeping in a warm many_small (%)", 5, at_most(warm(cache, BOOKKEEPING), 5)],
            ["warm first call with guards on 1 GB (s)", 1, at_most(warm(cache, GUARDS), 1)],
        ]
        for command in ("dir", "stats", "list", "explain", "run -- true"):
            seconds = start_up(cache, *command.split())
            rows.append([f"jaxcache {command} (s)", "0.3", at_most(seconds, 0.3)])
    table("Overheads", ["", "at most", "measured"], rows)


if __name__ == "__main__":
    main()
