"""Each way in spares what it says, by JAX's log and XLA's dumps."""

import functools
import shutil

import pytest
from witness import witnessed

PROGRAM = """
import jax, numpy as np
{set_up}
def f(x): return jax.numpy.linalg.solve(x, x[0])
def test_f(): print("result", {jit}(f)(np.eye(3) + 1))
if __name__ == "__main__": test_f()
"""
WAYS = {
    "one line": ("import jaxcache; jaxcache.initialize_cache()", "jax.jit", ""),
    "run": ("", "jax.jit", "-m jaxcache run -- PYTHON"),
    "pytest": ("", "jax.jit", "-m pytest -pno:logging -s --jaxcache"),
    "skipping decorator": ("import jaxcache", "jaxcache.cached_jit", ""),
    "skipping line": (
        "import jaxcache; jaxcache.initialize_cache(skip_tracing=True)",
        "jax.jit",
        "",
    ),
    "skipping run": ("", "jax.jit", "-m jaxcache run --skip-tracing -- PYTHON"),
    "skipping pytest": ("", "jax.jit", "-m pytest -pno:logging -s --jaxcache-skip-tracing"),
}


def result(run):
    (line,) = (line for line in run.stdout.splitlines() if "result" in line)
    return line


@pytest.mark.parametrize("way", WAYS)
def test_later_runs_and_other_machines_do_not_compile_and_trace_unless_asked_not_to(project, way):
    set_up, jit, launcher = WAYS[way]
    project.write("main.py", PROGRAM.format(set_up=set_up, jit=jit))
    command = [project.python if word == "PYTHON" else word for word in launcher.split()]
    run = functools.partial(
        witnessed, project, *command, "main.py", JAXCACHE_REMOTE=project.root / "remote"
    )
    cold, warm = run(), run()
    shutil.rmtree(project.cache)
    elsewhere = run()
    assert ("f" in cold.traced, cold.compiled) == (True, ["f"])
    assert warm.compiled == elsewhere.compiled == []
    assert warm.traced == elsewhere.traced == ([] if "skipping" in way else cold.traced)
    assert result(cold) == result(warm) == result(elsewhere) == result(run(JAXCACHE_DISABLE=1))
