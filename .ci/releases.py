"""Runs a real program cold and warm, beside plain `jax.jit`, on releases of JAX. Needs uv.

python .ci/releases.py                 every release from 0.8.0 that the index serves
python .ci/releases.py --each-minor    the oldest, and the last of each minor version
python .ci/releases.py 0.9.2 newest --python python3.14
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST, SKIPS_FROM = "0.8.0", "0.10.2"


def numbers(version):
    return [int(number) for number in version.split(".")]


def served(python):
    command = [python, "-m", "pip", "index", "versions", "jax"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    versions = re.search(r"Available versions: (.*)", listing)[1].split(", ")
    return sorted((v for v in versions if numbers(v) >= numbers(OLDEST)), key=numbers)


def check(python, version):
    with tempfile.TemporaryDirectory() as scratch:
        uv = ["uv", "-q"]
        subprocess.check_call([*uv, "venv", "-p", python, f"{scratch}/env"])
        inside = f"{scratch}/env/bin/python"
        for requirement in (f"jax=={version}", f"{ROOT}[native]"):  # As a user with a JAX does.
            subprocess.check_call([*uv, "pip", "install", "-p", inside, requirement])
        variables = os.environ | {"JAXCACHE_DIR": f"{scratch}/cache"}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)

        def run(mode):
            command = [inside, ROOT / ".ci" / "release_program.py", mode]
            done = subprocess.run(
                command, cwd=scratch, env=variables, capture_output=True, text=True
            )
            if done.returncode:
                raise RuntimeError(done.stderr[-2000:])
            return json.loads(done.stdout.splitlines()[-1])

        try:
            plain, cold, warm = run("plain"), run("cold"), run("warm")
        except RuntimeError as error:
            return [str(error)]
    has_jaxpr_key = numbers(version) >= numbers(SKIPS_FROM)
    skips = has_jaxpr_key and warm["python_can_skip"]
    uncached = ["with_callback"] if version == OLDEST else []  # 0.8.0 cannot load a callback.
    expectations = {
        "installing jaxcache changed JAX": warm["jax"] == version,
        "the results differ": plain["results"] == cold["results"] == warm["results"],
        "the warm run compiled": "simulate" in cold["compiles"] and warm["compiles"] == uncached,
        "the body ran too often or too seldom": (cold["traces"], warm["traces"]) == (1, not skips),
        "it lowered too often or too seldom": warm["lowerings"] == (not has_jaxpr_key),
        f"it warned: {warm['warnings']}": len(warm["warnings"]) == (not skips),
        f"features are missing: {warm['surprises']}": not warm["surprises"],
    }
    return [problem for problem, holds in expectations.items() if not holds]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("versions", nargs="*")
    parser.add_argument("--each-minor", action="store_true")
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    every = served(options.python)
    versions = [every[-1] if v == "newest" else v for v in options.versions] or every
    if options.each_minor:
        versions = dict.fromkeys([every[0], *{tuple(numbers(v)[:2]): v for v in every}.values()])
    has_failed = False
    with ThreadPoolExecutor(2) as pool:
        outcomes = pool.map(lambda version: check(options.python, version), versions)
        for version, problems in zip(versions, outcomes, strict=True):
            print(f"jax {version}: {'; '.join(problems) or 'ok'}", flush=True)
            has_failed |= bool(problems)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
