"""Shapes a pulse that flips a decaying transmon, by gradients through dynamiqs."""

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np

RATE, WIDTH, SIZE = 0.5, 3, 5

lower = dq.destroy(WIDTH)
drift = -0.5 * lower.dag() @ lower.dag() @ lower @ lower
edges = np.linspace(0, 4, SIZE + 1)


def excited(amplitudes):
    drive = dq.pwc(edges, amplitudes, lower + lower.dag())
    found = dq.mesolve(
        drift + drive,
        [0.1 * lower],
        dq.fock_dm(WIDTH, 0),
        edges,
        exp_ops=[dq.fock_dm(WIDTH, 1)],
        progress_meter=False,
    )
    return found.expects[0, -1].real


@jax.jit
def climb(amplitudes):
    population, slope = jax.value_and_grad(excited)(amplitudes)
    return amplitudes + RATE * slope, population


amplitudes = jnp.full(SIZE, 0.2)
for step in range(3):
    amplitudes, population = climb(amplitudes)
    print(step, float(population))
print(float(excited(amplitudes)))
