"""`precompile` against a serial loop, and a remote on loopback against a local hit."""

import argparse
import collections
import os
import statistics
import subprocess
import sys
import tempfile
import time

from common import HERE, at_least, at_most, prepare, table
from startup import run

sys.path.append(str(HERE.parent / "tests" / "support"))
import s3_server
from harness import free_port

LENGTHS = """
import sys, time, jax, jax.numpy as jnp, jaxcache
jaxcache.initialize_cache(sys.argv[2])
def attend(weights, x):
    for layer in weights:
        q, k, v = jnp.einsum("ld,cde->cle", x, layer)
        x = jax.nn.standardize(x + jax.nn.softmax(q @ k.T) @ v)
    return x
shape = lambda *dimensions: jax.ShapeDtypeStruct(dimensions, "float32")
signatures = [([shape(3, 64, 64)] * 4, shape(n, 64)) for n in range(16, 513, 16)]
jax.devices()
start = time.perf_counter()
if sys.argv[1] == "serial":
    for signature in signatures:
        jax.jit(attend).lower(*signature).compile()
else:
    f = jaxcache.cached_jit(attend, skip_tracing=sys.argv[1] == "with shortcuts")
    assert not any(report.error for report in jaxcache.precompile(f, signatures))
print(time.perf_counter() - start)
"""


def compare_precompile(repeats):
    times = collections.defaultdict(list)
    for _ in range(repeats):
        for mode in ("serial", "with shortcuts", "without shortcuts"):
            with tempfile.TemporaryDirectory() as cache:
                output = subprocess.check_output([sys.executable, "-c", LENGTHS, mode, cache])
            times[mode].append(float(output))
    medians = {mode: statistics.median(each) for mode, each in times.items()}
    serial = medians.pop("serial")
    rows = [[mode, serial, ours, at_least(serial / ours, 1.15)] for mode, ours in medians.items()]
    header = ["", "serial loop (s)", "precompile (s)", "speed-up, at least 1.15"]
    table("32 lengths of an attention model", header, rows)


def compare_remotes(workload, repeats, scratch, port):
    def s3(port):
        return s3_server.variables(port) | {"JAXCACHE_REMOTE": "s3://bucket"}

    s3_server.client(port).create_bucket(Bucket="bucket")
    remotes = {"file system": {"JAXCACHE_REMOTE": f"{scratch}/remote"}, "S3": s3(port)}
    for label, variables in remotes.items():
        run(workload, "cached_jit", f"{scratch}/{label}", variables)
    runs = collections.defaultdict(list)
    for repeat in range(repeats):
        runs["local hit"].append(run(workload, "cached_jit", f"{scratch}/S3"))
        for label, variables in remotes.items():
            runs[label].append(run(workload, "cached_jit", f"{scratch}/{label}{repeat}", variables))
    if any(
        report["compiled"] or not report["skipped"] for each in runs.values() for report in each
    ):
        sys.exit("A warm run traced or compiled.")
    medians = {
        label: [statistics.median(r[figure] for r in each) for figure in ("first call", "process")]
        for label, each in runs.items()
    }
    call, process = medians["local hit"]
    rows = [
        [label, first, at_most(first / call, 1.3), whole, at_most(whole / process, 1.3)]
        for label, (first, whole) in medians.items()
    ]
    header = ["", "first call (s)", "ratio", "process (s)", "ratio"]
    table(f"An empty disk and a warm remote, {workload}; at most 1.3", header, rows)
    with s3_server.relay(port, delay=600) as (silent, _):
        compare_dead({"none": {}, "refuses": s3(free_port()), "never answers": s3(silent)}, repeats)


def compare_many(repeats, scratch, port):
    s3_server.client(port).create_bucket(Bucket="many")
    with s3_server.relay(port, delay=0.05) as (slow, _):
        variables = s3_server.variables(slow) | {"JAXCACHE_REMOTE": "s3://many"}
        run("many_small", "default", f"{scratch}/many", variables)
        rounds = [
            [run("many_small", "default", f"{scratch}/many{n}", variables) for n in pair]
            for pair in (("", repeat) for repeat in range(repeats))
        ]
    if any(report["compiled"] for pair in rounds for report in pair):
        sys.exit("A warm run compiled.")
    local, empty = (statistics.median(pair[n]["process"] for pair in rounds) for n in (0, 1))
    header = ["local hits (s)", "an empty disk (s)", "added, at most 2"]
    table("200 programs, S3 at 50 ms", header, [[local, empty, at_most(empty - local, 2)]])


def compare_dead(remotes, repeats):
    program = (
        "import jax, jaxcache; jaxcache.initialize_cache()\n"
        "for n in range(10): jax.jit(lambda x: x + n)(1.0)"
    )
    times = collections.defaultdict(list)
    for _ in range(repeats):
        for label, variables in remotes.items():
            with tempfile.TemporaryDirectory() as cache:
                environment = os.environ | variables | {"JAXCACHE_DIR": cache}
                start = time.perf_counter()
                subprocess.check_call([sys.executable, "-Wignore", "-c", program], env=environment)
                times[label].append(time.perf_counter() - start)
    base = statistics.median(times.pop("none"))
    rows = [[label, at_most(statistics.median(each) - base, 3)] for label, each in times.items()]
    table("A dead S3 remote", ["", "added to the process (s), at most 3"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="transformer")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    prepare()
    compare_precompile(options.repeats)
    with tempfile.TemporaryDirectory() as scratch, s3_server.running() as port:
        compare_remotes(options.workload, options.repeats, scratch, port)
        compare_many(options.repeats, scratch, port)


if __name__ == "__main__":
    main()
