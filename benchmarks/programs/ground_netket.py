"""Looks for the ground state of a Heisenberg ring with NetKet, with a small perceptron."""

import netket as nk
import optax

RATE, WIDTH, SIZE = 0.02, 12, 6

ring = nk.graph.Chain(SIZE)
spins = nk.hilbert.Spin(0.5, SIZE, total_sz=0)
energy = nk.operator.Heisenberg(spins, ring)
neighbours = nk.operator.spin.sigmaz(spins, 0) @ nk.operator.spin.sigmaz(spins, 1)
state = nk.vqs.MCState(
    nk.sampler.MetropolisExchange(spins, graph=ring, n_chains=8),
    nk.models.MLP(hidden_dims=(WIDTH, WIDTH)),
    n_samples=64,
    seed=1,
    sampler_seed=2,
)
search = nk.driver.VMC_SR(energy, optax.sgd(RATE), variational_state=state, diag_shift=0.05)
search.run(3, show_progress=False)
print(state.expect(energy).mean, state.expect(neighbours).mean)
