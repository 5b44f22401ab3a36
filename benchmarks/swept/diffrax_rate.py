"""A rate in a stiff reaction, for an implicit solver in Diffrax."""

import os

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np


def build(point):
    rate = 0.3 * point

    def field(t, y, _):
        made, lost = rate * y[0], 30.0 * y[1] * y[1] + 10.0 * y[1] * y[2]
        return jnp.stack([-made, made - lost, lost])

    @eqx.filter_jit
    def solve(y0):
        controller = diffrax.PIDController(rtol=1e-5, atol=1e-7)
        term, solver = diffrax.ODETerm(field), diffrax.Kvaerno5()
        return diffrax.diffeqsolve(term, solver, 0, 2, 0.01, y0, stepsize_controller=controller).ys

    y0 = jnp.array([1.0, 0.0, 0.0])
    return lambda: solve(y0)


if __name__ == "__main__":
    print(np.ravel(build(int(os.environ["POINT"]))()).tolist())
