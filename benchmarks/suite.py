"""Part of Optax's own test suite with no cache, with JAX's and with `pytest --jaxcache`."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

from common import prepare, table

TESTS = [
    "optax/schedules",
    "optax/tree_utils/_tree_math_test.py",
    "optax/tree_utils/_casting_test.py",
]


def fetch(scratch):
    command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "optax"]
    subprocess.check_call([*command, "-d", scratch, f"optax=={version('optax')}"])
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
        archive.extractall(scratch, filter="data")
    source = scratch / f"optax-{version('optax')}"
    subprocess.check_call([sys.executable, "-m", "compileall", "-q", source / "optax"])
    return source


def run(source, tests, options, variables):
    """The seconds taken, and each test's outcome."""
    command = [sys.executable, "-m", "pytest", "--junitxml=outcomes.xml", *options, *tests]
    start = time.perf_counter()
    subprocess.run(command, cwd=source, env=os.environ | variables, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    cases = ElementTree.parse(source / "outcomes.xml").iter("testcase")
    return seconds, {(c.get("classname"), c.get("name")): [e.tag for e in c] for c in cases}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", default=TESTS)
    tests = parser.parse_args().tests
    prepare()
    with tempfile.TemporaryDirectory() as scratch:
        source = fetch(Path(scratch))
        builtin = {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/builtin"}
        tuned = {
            "JAX_COMPILATION_CACHE_DIR": f"{scratch}/tuned",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        modes = {
            "JAX's cache": ([], builtin),
            "JAX's cache, tuned": ([], tuned),
            "--jaxcache": (["--jaxcache"], {"JAXCACHE_DIR": f"{scratch}/ours"}),
        }
        plain, expected = run(source, tests, [], {})
        rows = [["no cache", plain, "", "", ""]]
        for label, mode in modes.items():
            (cold, first), (warm, second) = run(source, tests, *mode), run(source, tests, *mode)
            rows.append([label, cold, warm, plain / warm, first == second == expected])
    passed = sum(not tags for tags in expected.values())
    header = ["", "cold (s)", "warm (s)", "warm speed-up", "same outcomes"]
    table(f"Optax {version('optax')}: {len(expected)} tests, of which {passed} pass", header, rows)


if __name__ == "__main__":
    main()
