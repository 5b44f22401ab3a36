"""How the cost of first calls grows: with unread data, with their number, and with constants."""

import json
import os
import statistics
import subprocess
import sys
import tempfile

from common import at_most, prepare, table

START = """
import json, resource, sys, time, jax, numpy as np
is_ours = sys.argv[1] in ("default", "skipping")
if is_ours:
    import jaxcache
    jaxcache.initialize_cache(strict=True, skip_tracing=sys.argv[1] == "skipping")
size = int(sys.argv[2])
def timed(function, *arguments):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start
def finish(figure):
    last = is_ours and jaxcache.stats().events[-1]
    is_spared = last and (last.outcome == "skipped" or sys.argv[1] == "default")
    print(json.dumps([figure, not last or (is_spared and not last.was_lowered)]))
"""
UNREAD = """
class Model:
    def step(self, x):
        for _ in range(100):
            x = jax.numpy.sin(x) * self.k
        return x
model = Model()
model.k, model.data = 3.0, {data}
finish(timed(jax.jit(model.step), np.ones(8)))
"""
ARRAYS = UNREAD.format(data="[np.ones(2**27) for _ in range(size)]")
OBJECTS = UNREAD.format(data="[Model() for _ in range(size)]")
MANY = """
def make(n):
    def step(x):
        return x * n
    return jax.jit(step)
finish([timed(make(n), np.ones(8)) for n in range(size)])
"""
LONG = """
def step(x):
    for n in range(size):
        x = jax.lax.sin(x) * n
    return x
finish(timed(jax.jit(step), np.ones(8)))
"""
CONSTANT = """
table = np.random.default_rng(0).random(size, "float32")
jax.jit(lambda x: (x * table).sum())(1.0).block_until_ready()
finish(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def run(program, size, directory, mode):
    variables = {"JAXCACHE_DIR": directory}
    if mode == "tuned":
        variables["JAX_COMPILATION_CACHE_DIR"] = directory
        variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    command = [sys.executable, "-c", START + program, mode, str(size)]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def cold_and_warm(program, size, mode, warm_runs=1):
    with tempfile.TemporaryDirectory() as directory:
        (cold, _), *warm = (run(program, size, directory, mode) for _ in range(1 + warm_runs))
    if not all(is_spared for _, is_spared in warm):
        sys.exit("A warm run lowered, or traced though it was to skip.")
    return cold, *(figure for figure, _ in warm)


def unread(program, size):
    """Cold and warm: the time with the data, over the time without it."""
    rounds = [[cold_and_warm(program, each, "skipping") for each in (size, 0)] for _ in range(5)]
    return [statistics.median(a[state] / b[state] for a, b in rounds) for state in (0, 1)]


def main():
    prepare()
    rows = []
    for label, *case in (("4 GiB of arrays", ARRAYS, 4), ("a million objects", OBJECTS, 10**6)):
        for state, ratio in zip(("cold", "warm"), unread(*case), strict=True):
            rows.append([f"skipping, a first call beside {label} / without, {state}", 1.2, ratio])
    for mode in ("default", "skipping"):
        (cold, *many), (_, *few) = (cold_and_warm(MANY, size, mode, 3) for size in (1020, 102))
        late, early = statistics.median(cold[980:]), statistics.median(cold[5:45])
        rows.append([f"{mode}, around the 1,000th function / the 25th, cold", 1.2, late / early])
        many, few = (statistics.median(map(sum, runs)) for runs in (many, few))
        rows.append([f"{mode}, ten times the programs, warm", 12, many / few])
    (_, *long), (_, *short) = (cold_and_warm(LONG, size, "default", 5) for size in (5000, 500))
    ratio = statistics.median(long) / statistics.median(short)
    rows.append(["default, ten times the equations, warm", 12, ratio])
    ours, tuned, plain = (
        cold_and_warm(CONSTANT, 25_000_000, mode)[1] for mode in ("default", "tuned", "none")
    )
    rows.append(["peak memory with a 100 MB constant, warm / tuned", 1.15, ours / tuned])
    rows = [[label, str(target), at_most(ratio, target)] for label, target, ratio in rows]
    table("Ratios", ["", "at most", "measured"], [*rows, ["the same / no cache", "", ours / plain]])


if __name__ == "__main__":
    main()
