"""Sweeps with `hoist_constants`, beside JAX's own cache, which compiles each value."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np
from common import HERE, at_least, at_most, prepare, table
from whole_programs import run

PROGRAMS = sorted(path.stem for path in HERE.glob("swept/*.py"))
POINTS = (1, 2, 3, 4, 5)
STEADY = """
import importlib, statistics, sys, time, jax, jaxcache
jaxcache.initialize_cache(hoist_constants=True)
build = importlib.import_module(f"swept.{sys.argv[1]}").build
def seconds(call):
    start = time.perf_counter()
    for _ in range(5): jax.block_until_ready(call())
    return time.perf_counter() - start
seconds(shared := build(3))
assert any(event.hoisted_constants for event in jaxcache.stats().events)
jaxcache.initialize_cache(hoist_constants=False)
seconds(baked := build(3))
print(statistics.median(seconds(shared) / seconds(baked) for _ in range(101)))
"""
GROWTH = """
import json, pathlib, statistics, sys, time, jax, jaxcache
jaxcache.initialize_cache(hoist_constants=True)
def seconds(k):
    start = time.perf_counter()
    jax.jit(lambda x: jax.lax.scan(lambda c, _: (jax.lax.sin(c) * k, None), x, length=9)[0])(1.0)
    return time.perf_counter() - start
times = [seconds(1 + k / 7) for k in range(220)]
programs = len(list(pathlib.Path(sys.argv[1]).rglob("*.program")))
print(json.dumps([programs, statistics.median(times[200:]) / statistics.median(times[5:25])]))
"""


def python(cache, *arguments):
    environment = os.environ | {"JAXCACHE_DIR": cache}
    return subprocess.check_output([sys.executable, "-c", *arguments], env=environment, cwd=HERE)


def measure(name):
    def at(point, mode):
        os.environ["POINT"] = str(point)
        figures, printed = run(HERE / "swept" / f"{name}.py", mode, f"{scratch}/{mode}")
        return figures["after imports"], json.loads(printed.splitlines()[-1])

    seconds = {"tuned": [], "hoisting": [], "default": []}
    with tempfile.TemporaryDirectory() as scratch:
        at(1, "default")
        for point in POINTS:
            (tuned, expected), (ours, found) = at(point, "tuned"), at(point, "hoisting")
            np.testing.assert_allclose(found, expected, rtol=1e-3)
            if point >= 3:
                for mode, each in zip(seconds, (tuned, ours, at(1, "default")[0]), strict=True):
                    seconds[mode].append(each)
        steady = float(python(f"{scratch}/hoisting", STEADY, name).split()[-1])
    tuned, ours, warm = map(statistics.median, seconds.values())
    ratios = at_least(tuned / ours, 4), at_most(ours / warm, 1.25), at_most(steady, 1.1)
    return name, tuned, ours, *ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=PROGRAMS, help=", ".join(PROGRAMS))
    options = parser.parse_args()
    prepare()
    header = ["", "tuned (s)", "hoisting (s)", "speed-up", "/ an unchanged run", "steady / baked"]
    table("A new value, from the third on", header, [measure(name) for name in options.programs])
    with tempfile.TemporaryDirectory() as cache:
        programs, ratio = json.loads(python(cache, GROWTH, cache))
    rows = [["programs", at_most(programs, 3)], ["a first call / after 5", at_most(ratio, 1.1)]]
    table("After 200 values", ["", "measured"], rows)


if __name__ == "__main__":
    main()
