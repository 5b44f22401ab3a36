"""Relaxes a jammed mixture of soft discs with jax-md, then shakes it in a heat bath."""

import jax
import numpy as np
from jax_md import energy, minimize, quantity, simulate, space

RATE, WIDTH, SIZE = 0.01, 9.0, 64

between, move = space.periodic(WIDTH)
diameters = np.array([[1.0, 1.2], [1.2, 1.4]], "float32")
overlap = energy.soft_sphere_pair(between, species=np.arange(SIZE) % 2, sigma=diameters)
begin_descent, descend = minimize.fire_descent(overlap, move)
begin_bath, shake = simulate.nvt_langevin(overlap, move, dt=RATE, kT=0.01)


@jax.jit
def relax(positions):
    return jax.lax.fori_loop(0, 40, lambda _, each: descend(each), begin_descent(positions))


@jax.jit
def bathe(state):
    def advance(state, _):
        return shake(state), quantity.pressure(overlap, state.position, WIDTH)

    return jax.lax.scan(advance, state, length=20)


scatter, noise = jax.random.split(jax.random.PRNGKey(0))
packed = relax(WIDTH * jax.random.uniform(scatter, (SIZE, 2))).position
print(float(overlap(packed)))
state, pressures = bathe(begin_bath(noise, packed))
print(float(pressures.mean()), float(quantity.kinetic_energy(momentum=state.momentum)))
