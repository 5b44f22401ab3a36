"""The tests that a library ships, with no cache, with JAX's and with `pytest --jaxcache`."""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from common import at_least, prepare, table

TESTS = [
    "optax/schedules",
    "optax/tree_utils/_tree_math_test.py",
    "optax/tree_utils/_casting_test.py",
]


def run(tests, scratch, options=(), **variables):
    """The seconds taken, and each test's outcome."""
    command = [sys.executable, "-m", "pytest", "--junitxml=outcomes.xml", "-pno:cacheprovider"]
    command += ["--continue-on-collection-errors", *options, *tests]
    start = time.perf_counter()
    subprocess.run(command, cwd=scratch, env=os.environ | variables, capture_output=True)
    seconds = time.perf_counter() - start
    cases = ElementTree.parse(Path(scratch, "outcomes.xml")).iter("testcase")
    return seconds, {(c.get("classname"), c.get("name")): [e.tag for e in c] for c in cases}


def installed(path):
    package, _, rest = path.partition("/")
    return Path(importlib.util.find_spec(package).origin).parent / rest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", default=TESTS, help="packages, or paths in them")
    parser.add_argument("--verify", action="store_true", help="no peer; JAXCACHE_VERIFY=1 twice")
    parser.add_argument("--skipping", action="store_true", help="with --jaxcache-skip-tracing")
    options = parser.parse_args()
    tests = list(map(installed, options.tests))
    prepare()
    with tempfile.TemporaryDirectory() as scratch:
        tuned = {
            "JAX_COMPILATION_CACHE_DIR": f"{scratch}/tuned",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        flags = ["--jaxcache", *["--jaxcache-skip-tracing"] * options.skipping]
        ours = {"options": flags, "JAXCACHE_DIR": f"{scratch}/ours"}
        if options.verify:
            ours["JAXCACHE_VERIFY"] = "1"
        peer = {} if options.verify else {"tuned, cold": tuned, "tuned, warm": tuned}
        modes = {"jaxcache, cold": ours, **peer, "jaxcache, warm": ours}
        run(tests, scratch, ["--collect-only"])  # For pytest's bytecode.
        plain, expected = run(tests, scratch)
        seconds, rows = {}, [["no cache", plain, ""]]
        for label, mode in modes.items():
            seconds[label], outcomes = run(tests, scratch, **mode)
            names = sorted(n for n in outcomes | expected if outcomes.get(n) != expected.get(n))
            rows.append([label, seconds[label], ", ".join(map(".".join, names)) or "none"])
    passed = sum(not tags for tags in expected.values())
    table(f"{len(expected)} tests, of which {passed} pass", ["", "s", "other outcomes"], rows)
    if peer:
        gain = seconds["tuned, warm"] / seconds["jaxcache, warm"]
        print(f"\nWarm, tuned / jaxcache: {at_least(gain, 1.5)}")


if __name__ == "__main__":
    main()
