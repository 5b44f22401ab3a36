"""Unedited programs with JAX's own cache at its best, and under `jaxcache run`."""

import argparse
import collections
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import HERE, at_least, at_most, prepare, table

PROGRAMS = sorted(path.stem for path in HERE.glob("programs/*.py"))
LAUNCHERS = {"default": ["--"], "skipping": ["--skip-tracing", "--"]}
LAUNCHERS["hoisting"] = ["--hoist-constants", "--"]
# Each with its figure, the two cases, and the targets for one program and for the mean.
RATIOS = {
    "default": {
        "warm speed-up": ("after imports", "tuned warm", "default warm", at_least, 1, 2),
        "as a process": ("process", "tuned warm", "default warm", at_least, 1, 1),
        "cold / tuned": ("after imports", "default cold", "tuned cold", at_most, 1.1, 1.1),
        "warm memory / tuned": ("memory", "default warm", "tuned warm", at_most, 1.15, 1.15),
    },
    "skipping": {
        "warm speed-up": ("after imports", "tuned warm", "skipping warm", at_least, 1, 4),
        "as a process": ("process", "tuned warm", "skipping warm", at_least, 1, 1),
        "warm / default": ("after imports", "skipping warm", "default warm", at_most, 1.05, 1.05),
        "cold / tuned": ("after imports", "skipping cold", "tuned cold", at_most, 1.3, 1.3),
    },
}


def run(script, mode, directory):
    """The figures, and what the program printed."""
    launcher = []
    variables = {"KERAS_BACKEND": "jax", "JAXCACHE_DIR": directory, "PYTHONHASHSEED": "0"}
    if mode in LAUNCHERS:
        launcher = [sys.executable, "-m", "jaxcache", "run", *LAUNCHERS[mode]]
    else:
        variables["JAX_COMPILATION_CACHE_DIR"] = directory
        variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    command = [*launcher, sys.executable, HERE / "timed_program.py", script]
    start = time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(re.findall(r"(?m)^\w*(?:Error|Exception).*|$", done.stderr)[0])
    printed, _, report = done.stdout.strip().rpartition("\n")
    return json.loads(report) | {"process": seconds}, printed


def measure(script, options):
    """The median of each figure, by mode and by cold or warm. The runs are interleaved."""
    modes = ["tuned", "default", *["skipping"] * options.skipping]
    plan = [(mode, "cold", n) for n in range(options.repeats) for mode in modes]
    plan += [(mode, "warm", 0) for _ in range(options.warm_repeats) for mode in modes]
    runs, outputs = collections.defaultdict(list), set()
    with tempfile.TemporaryDirectory() as scratch:
        for mode, state, number in plan:
            figures, printed = run(script, mode, f"{scratch}/{mode}{number}")
            runs[f"{mode} {state}"].append(figures)
            outputs.add(tuple(re.findall(options.results, printed)))
        if options.skipping and options.explain:
            explain = ["-m", "jaxcache", "explain", "--dir", f"{scratch}/skipping0"]
            print(script.stem, flush=True)
            subprocess.run([sys.executable, *explain])
    if len(outputs) != 1 or not all(outputs):
        sys.exit(f"{script}: the results differ between modes, or there are none")
    return {
        case: {name: statistics.median(each[name] for each in found) for name in found[0]}
        for case, found in runs.items()
    }


def show(results, modes):
    cases = list(next(iter(results.values())))
    rows = [[name, *(r[case]["after imports"] for case in cases)] for name, r in results.items()]
    table("Seconds after the imports", ["", *cases], rows)
    for mode in modes:
        cells = []
        for figure, upper, lower, judge, target, target_of_mean in RATIOS[mode].values():
            ratios = [r[upper][figure] / r[lower][figure] for r in results.values()]
            mean = judge(statistics.geometric_mean(ratios), target_of_mean)
            cells.append([*(judge(ratio, target) for ratio in ratios), mean])
        rows = zip([*results, "geometric mean"], *cells, strict=True)
        table(f"Ratios, {mode}", ["", *RATIOS[mode]], rows)


def show_guard_checks(results):
    """The tracing that is spared is the default's, less what is left with skipping on."""
    rows = []
    for name, cases in results.items():
        default, skipping = cases["default warm"], cases["skipping warm"]
        checks, spared = skipping["checks"], default["tracing"] - skipping["tracing"]
        ratio = at_most(checks / spared, 0.2) if spared > 0 else "nothing spared"
        rows.append([name, checks, spared, ratio])
    table("Guard checks", ["", "checks (s)", "tracing spared (s)", "ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"scripts, or some of {', '.join(PROGRAMS)}"
    parser.add_argument("programs", nargs="*", default=PROGRAMS, help=names)
    parser.add_argument("--repeats", type=int, default=3, help="cold runs of each mode")
    parser.add_argument("--warm-repeats", type=int, default=5, help="warm runs of each mode")
    parser.add_argument("--skipping", action="store_true", help="also with --skip-tracing")
    parser.add_argument("--explain", action="store_true", help="and say what did not skip")
    parser.add_argument("--results", default=".+", help="a pattern for the lines that must agree")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    prepare()
    results = {}
    for program in options.programs:
        script = HERE / "programs" / f"{program}.py" if program in PROGRAMS else Path(program)
        try:
            results[script.stem] = measure(script, options)
        except RuntimeError as error:
            print(f"{program} is left out, since it fails: {error}")
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    show(results, ["default", *["skipping"] * options.skipping])
    if options.skipping:
        show_guard_checks(results)


if __name__ == "__main__":
    main()
