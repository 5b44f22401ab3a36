"""Start-up with no cache, with JAX's own and with jaxcache: medians of interleaved processes."""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

from common import HERE, at_least, at_most, prepare, table

WORKLOADS = ["transformer", "ode", "physics", "gauss_newton", "many_small"]
CACHES = ["builtin", "tuned", "initialize_cache", "cached_jit"]


def run(workload, mode, directory, variables=None):
    start = time.perf_counter()
    command = [sys.executable, HERE / "first_call.py", workload, mode, directory]
    output = subprocess.check_output(command, env=os.environ | (variables or {}), text=True)
    report = json.loads(output.splitlines()[-1]) if mode != "save_bare" else {}
    return report | {"process": time.perf_counter() - start}


def measure(workload, repeats, warm_repeats):
    """The median of each figure, by (mode, cold or warm)."""
    is_jitted = workload != "many_small"
    caches = CACHES if is_jitted else CACHES[:-1]
    runs = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        if is_jitted:
            run(workload, "save_bare", scratch)
        for repeat in range(repeats):
            cold = ["none", *caches]
            for mode in cold[repeat % len(cold) :] + cold[: repeat % len(cold)]:
                runs[mode, "cold"].append(run(workload, mode, f"{scratch}/{mode}{repeat}"))
        for _ in range(warm_repeats):
            for mode in caches:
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
    def row(label, ours, peer, target, figure="first call", slack=0.0):
        ratios = (
            at_most(r[ours][figure] / (r[peer][figure] + slack), target) if ours in r else ""
            for r in results.values()
        )
        return [label, f"{target}", *ratios]

    exact_cold, exact_warm = ("initialize_cache", "cold"), ("initialize_cache", "warm")
    skip_cold, skip_warm = ("cached_jit", "cold"), ("cached_jit", "warm")
    none, tuned_cold, tuned_warm = ("none", "cold"), ("tuned", "cold"), ("tuned", "warm")
    recording = 1.25 if sys.version_info >= (3, 12) else 1.6
    rows = [
        row("initialize_cache warm / tuned", exact_warm, tuned_warm, 1.05),
        row("initialize_cache cold / none", exact_cold, none, 1.15),
        row("initialize_cache cold / tuned", exact_cold, tuned_cold, 1.0),
        row("initialize_cache cold memory / tuned", exact_cold, tuned_cold, 1.1, "memory"),
        row("initialize_cache warm memory / tuned", exact_warm, tuned_warm, 1.1, "memory"),
        row("cached_jit warm / tuned", skip_warm, tuned_warm, 1.0),
        # 1.2 x bare + 50 ms is 1.2 x (bare + 50 ms / 1.2).
        row("cached_jit warm / (bare + 42 ms)", skip_warm, ("bare", "warm"), 1.2, slack=0.05 / 1.2),
        row("cached_jit cold / none", skip_cold, none, recording),
        row("cached_jit cold memory / tuned", skip_cold, tuned_cold, 1.1, "memory"),
    ]
    table("Ratios", ["", "at most", *results], rows)
    if set(WORKLOADS[:3]) <= set(results):
        gain = statistics.geometric_mean(
            results[name][tuned_warm]["first call"] / results[name][skip_warm]["first call"]
            for name in WORKLOADS[:3]
        )
        print(f"\nWarm, tuned / cached_jit, geometric mean of the first three: {at_least(gain, 4)}")


def print_steady_state():
    import jax

    import jaxcache

    def step(tree):
        return jax.tree.map(lambda x: x + 1, tree)

    rows = []
    x = jax.numpy.ones(4)
    for label, tree, number in (("one array", x, 2000), ("500 leaves", [x] * 500, 20)):
        functions = [jax.jit(lambda tree: step(tree)), jaxcache.cached_jit(lambda tree: step(tree))]
        timers = [timeit.Timer("f(tree)", globals={"f": f, "tree": tree}) for f in functions]
        rounds = [[timer.timeit(number) / number * 1e6 for timer in timers] for _ in range(51)]
        plain, ours = map(statistics.median, zip(*rounds, strict=True))
        rows.append([label, plain, ours, at_most(ours / plain, 1.2)])
    table("Steady-state call (µs)", ["", "jax.jit", "cached_jit", "ratio, at most 1.2"], rows)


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
        import jaxcache

        jaxcache.initialize_cache(directory)
        print_steady_state()


if __name__ == "__main__":
    main()
