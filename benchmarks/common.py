"""What the benchmarks share: a clean environment, and Markdown tables."""

import compileall
import os
import platform
from importlib.metadata import version
from pathlib import Path

import jaxcache

HERE = Path(__file__).parent


def prepare():
    """Drop the caller's cache settings, and precompile bytecode so that imports time fairly."""
    for name in list(os.environ):
        if name.startswith(("JAXCACHE_", "JAX_COMPILATION_CACHE", "JAX_PERSISTENT_CACHE")):
            del os.environ[name]
    for folder in (HERE, Path(jaxcache.__file__).parent):
        compileall.compile_dir(folder, quiet=2)
    print(
        f"Python {platform.python_version()}, jax {version('jax')}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    )


def table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{x:.2f}" if isinstance(x, float) else str(x) for x in row), "|")


def at_most(value, target):
    return f"{value:.2f}" + ("" if value <= target else " (missed)")


def at_least(value, target):
    return f"{value:.2f}" + ("" if value >= target else " (missed)")
