"""A logistic regression with BlackJAX: tunes HMC, then runs several chains of it."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

RATE, WIDTH, SIZE = 0.5, 4, 50

random = np.random.default_rng(0)
features = random.normal(size=(SIZE, WIDTH)).astype("float32")
signs = np.sign(features.sum(1) + random.normal(size=SIZE)).astype("float32")


def log_posterior(weights):
    return jax.nn.log_sigmoid(signs * (features @ weights)).sum() - RATE * weights @ weights


tuning = blackjax.window_adaptation(blackjax.hmc, log_posterior, num_integration_steps=8)
(tuned, settings), _ = tuning.run(jax.random.key(1), jnp.zeros(WIDTH), num_steps=100)
sampler = blackjax.hmc(log_posterior, **settings)


@jax.jit
@jax.vmap
def chain(key):
    def draw(state, key):
        state, _ = sampler.step(key, state)
        return state, state.position

    return jax.lax.scan(draw, tuned, jax.random.split(key, 100))[1]


draws = chain(jax.random.split(jax.random.key(2), 4))
print(draws.mean((0, 1)), blackjax.diagnostics.potential_scale_reduction(draws))
print(blackjax.diagnostics.effective_sample_size(draws))
