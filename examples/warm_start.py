"""Runs one program in two fresh processes on a new cache: a cold start, then a warm one."""

import subprocess
import sys
import tempfile
import time


def program(cache_directory: str) -> None:
    import jax
    import jax.numpy as jnp
    import numpy as np

    import jaxcache

    jaxcache.initialize_cache(cache_directory)

    def energy(q):
        for step in range(12):
            q = q + 0.01 * jnp.sin(jnp.roll(q, 1) - q) * jnp.cos(q * step) / jnp.linalg.norm(q)
        return jnp.sum(q**2)

    @jax.jit
    def force(q):
        return -jax.grad(energy)(q)

    start = time.perf_counter()
    result = np.asarray(force(np.linspace(0, 1, 32)))
    seconds = time.perf_counter() - start
    stats = jaxcache.stats()
    unlowered = sum(not event.was_lowered for event in stats.events)
    print(
        f"first call {seconds:.2f} s, {stats.misses} compiled, "
        f"{unlowered} loaded without lowering, result {result.sum():.6f}"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        program(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as directory:
            for label in ("Cold", "Warm"):
                print(f"{label} start: ", end="", flush=True)
                subprocess.run([sys.executable, __file__, directory], check=True)
