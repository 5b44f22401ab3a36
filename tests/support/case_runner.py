"""Writes a table of cases out as files, and runs them all before and after their edits."""

import json
import os
import re
import shutil
import textwrap

from harness import PRELUDE, finish

HEADER = (
    PRELUDE
    + """\
import dataclasses, functools, types
from pathlib import Path
from unittest import mock
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
import probe
cleanup = probe.cleanup.enter_context
patch = lambda *arguments: cleanup(mock.patch.object(*arguments))
setenv = lambda name, value: cleanup(mock.patch.dict(os.environ, {name: value}))
if "ONE_LINE" in os.environ:
    jaxcache.initialize_cache(skip_tracing=True)
    def cached_jit(f, **options):
        is_ours = {"depends_on", "skip_tracing"} & options.keys()
        return (jaxcache.cached_jit if is_ours else jax.jit)(f, **options)
X, D = np.array([1, 2, 3], "float32"), np.array(jax.devices("cpu"))
"""
)


def write_cases(project, cases, edited, folder="."):
    shutil.rmtree(project.source)
    for name, text in cases.items():
        text = re.sub(
            r"<<(.*?)\|(.*?)>>", r"\2" if edited else r"\1", textwrap.dedent(text), flags=re.S
        )
        main, *others = re.split(r"(?m)^--- ", text.replace("CASE", f"case_{name}"))
        call = "" if "show(" in main else "\nshow(cached_jit(f)(X))"
        project.write(f"{folder}/case_{name}.py", f"{HEADER}{main}{call}\n")
        for other in others:
            path, _, text = other.partition("\n")
            is_own_module = path.endswith(".py") and not path.startswith("site-packages")
            project.write(f"{folder}/{path}" if is_own_module else path, text)


def run_cases(project, cases, **variables):
    search = [project.environment()["PYTHONPATH"], project.source, project.source / "site-packages"]
    process = project.start(
        "-m",
        "scenarios",
        *(f"case_{name}" for name in cases),
        PYTHONPATH=os.pathsep.join(map(str, search)),
        JAX_NUM_CPU_DEVICES=4,
        **variables,
    )
    results = json.loads(finish(process).stdout.rpartition("RESULTS")[2])
    return {name.removeprefix("case_"): result for name, result in results.items()}


def run_before_and_after(project, cases):
    """Each run is a fresh process, with a hash seed of its own."""
    runs = {}
    for edited, names in (
        (False, ["plain", "cold", "warm"]),
        (True, ["plain edited", "edited"]),
        (False, ["reverted"]),
    ):
        write_cases(project, cases, edited)
        for name in names:
            runs[name] = run_cases(
                project, cases, JAXCACHE_DISABLE=int("plain" in name), PYTHONHASHSEED=len(runs) + 1
            )
    return {case: {name: run[case] for name, run in runs.items()} for case in cases}


def run_installed_under_one_line(project, cases, runs):
    """The same code as an installed package, through plain `jax.jit`. Adds to `runs`."""
    project.cache = project.root / "another cache"
    for edited, names in ((False, ["cold", "warm"]), (True, ["edited"])):
        write_cases(project, cases, edited, "site-packages")
        for seed, name in enumerate(names, 7 + 2 * edited):
            for case, run in run_cases(project, cases, ONE_LINE=1, PYTHONHASHSEED=seed).items():
                runs[case][f"installed {name}"] = run
    return runs


def check_results(runs):
    assert "crashed" not in str(runs["plain"]["shown"] + runs["plain edited"]["shown"])
    for name, run in runs.items():
        assert run["shown"] == runs["plain edited" if "edited" in name else "plain"]["shown"], name


def check_change(runs):
    check_results(runs)
    assert runs["plain"]["shown"] != runs["plain edited"]["shown"], "the edit changes nothing"
    for name, run in runs.items():
        assert run["skipped"] == name.endswith(("warm", "reverted")), (name, run["reason"])
