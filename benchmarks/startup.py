"""Start-up with no cache, with JAX's own and with jaxcache: medians of interleaved processes."""

import argparse
import collections
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

from common import HERE, at_most, prepare, table

WORKLOADS = ["transformer", "ode", "physics", "gauss_newton", "many_small"]
CACHES = ["tuned", "default", "skipping"]


def run(workload, mode, directory, variables=None):
    start = time.perf_counter()
    command = [sys.executable, HERE / "first_call.py", workload, mode, directory]
    output = subprocess.check_output(command, env=os.environ | (variables or {}), text=True)
    report = json.loads(output.splitlines()[-1]) if mode != "save_bare" else {}
    return report | {"process": time.perf_counter() - start}


def measure(workload, repeats, warm_repeats):
    """The median of each figure, by (mode, cold or warm)."""
    is_jitted = workload != "many_small"
    runs = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        if is_jitted:
            run(workload, "save_bare", scratch)
        for repeat in range(repeats):
            cold = ["none", *CACHES]
            for mode in cold[repeat % len(cold) :] + cold[: repeat % len(cold)]:
                runs[mode, "cold"].append(run(workload, mode, f"{scratch}/{mode}{repeat}"))
        for _ in range(warm_repeats):
            for mode in CACHES:
                runs[mode, "warm"].append(run(workload, mode, f"{scratch}/{mode}0"))
            if is_jitted:
                runs["bare", "warm"].append(run(workload, "bare", scratch))
    if len({report["result"] for reports in runs.values() for report in reports}) != 1:
        sys.exit(f"{workload}: the results differ between modes")
    return {
        case: {
            figure: statistics.median(report[figure] for report in reports)
            for figure in ("first call", "process", "memory")
        }
        for case, reports in runs.items()
    }


def print_figures(results):
    cases = [("none", "cold"), *((mode, run) for run in ("cold", "warm") for mode in CACHES)]
    cases.append(("bare", "warm"))
    for figure, unit in (("first call", "s"), ("process", "s"), ("memory", "MiB at peak")):
        rows = [
            [", ".join(case), *(r[case][figure] if case in r else "" for r in results.values())]
            for case in cases
        ]
        table(f"{figure.capitalize()} ({unit})", ["", *results], rows)


def print_targets(results):
    def row(label, ours, peer, target, figure="first call"):
        ratios = (at_most(r[ours][figure] / r[peer][figure], target) for r in results.values())
        return [label, f"{target}", *ratios]

    tuned_cold, tuned_warm = ("tuned", "cold"), ("tuned", "warm")
    rows = [
        row("warm / tuned", ("default", "warm"), tuned_warm, 1),
        row("cold / tuned", ("default", "cold"), tuned_cold, 1.1),
        row("warm memory / tuned", ("default", "warm"), tuned_warm, 1.15, "memory"),
        row("cold memory / tuned", ("default", "cold"), tuned_cold, 1.15, "memory"),
        row("skipping, warm / tuned", ("skipping", "warm"), tuned_warm, 0.5),
        row("skipping, cold / tuned", ("skipping", "cold"), tuned_cold, 1.3),
    ]
    table("Ratios", ["", "at most", *results], rows)


def print_steady_state(directory):
    """The plain function has its fast path before jaxcache is set up. The others are loaded."""
    import jax

    def step(tree):
        return jax.tree.map(lambda x: x + 1, tree)

    x = jax.numpy.ones(4)
    cases = {"one array": (x, 2000), "500 leaves": ([x] * 500, 20)}
    plain = jax.jit(lambda tree: step(tree))
    for tree, _ in cases.values():
        plain(tree)

    import jaxcache

    jaxcache.initialize_cache(directory)
    for _ in ("cold", "warm"):
        ours = [jit(lambda tree: step(tree)) for jit in (jax.jit, jaxcache.cached_jit)]
        for function, (tree, _) in itertools.product(ours, cases.values()):
            function(tree)
    rows = []
    for label, (tree, number) in cases.items():
        timers = [timeit.Timer("f(tree)", globals={"f": f, "tree": tree}) for f in (plain, *ours)]
        rounds = [[timer.timeit(number) / number * 1e6 for timer in timers] for _ in range(101)]
        ratios = (statistics.median(each[n] / each[0] for each in rounds) for n in (1, 2))
        micros = statistics.median(each[0] for each in rounds)
        rows.append([label, micros, *(at_most(ratio, 1.05) for ratio in ratios)])
    header = ["", "plain (µs)", "initialize_cache / plain", "cached_jit / plain"]
    table("A steady-state call; at most 1.05", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3, help="cold runs of each mode")
    parser.add_argument("--warm-repeats", type=int, default=5, help="warm runs of each mode")
    options = parser.parse_args()
    prepare()
    results = {w: measure(w, options.repeats, options.warm_repeats) for w in options.workloads}
    print_figures(results)
    print_targets(results)
    with tempfile.TemporaryDirectory() as directory:
        print_steady_state(directory)


if __name__ == "__main__":
    main()
