"""Tunes a linear policy for Brax's reacher, by gradients through its spring physics."""

import jax
import jax.numpy as jnp
import optax
from brax import envs

RATE, WIDTH, SIZE = 0.01, 4, 6

arm = envs.create("reacher", backend="spring", episode_length=50, batch_size=WIDTH)
optimizer = optax.adam(RATE)


def reward_of(gains, start):
    def advance(state, _):
        state = arm.step(state, jnp.tanh(state.obs @ gains))
        return state, state.reward.mean()

    return jax.lax.scan(advance, start, length=SIZE)[1].sum()


@jax.jit
def improve(gains, moments, start):
    reward, slope = jax.value_and_grad(reward_of)(gains, start)
    change, moments = optimizer.update(-jnp.nan_to_num(slope), moments)
    return gains + change, moments, reward


start = jax.jit(arm.reset)(jax.random.PRNGKey(0))
gains = jnp.zeros((start.obs.shape[-1], arm.action_size))
moments = optimizer.init(gains)
for step in range(3):
    gains, moments, reward = improve(gains, moments, start)
    print(step, float(reward))
print(float(jax.jit(reward_of)(gains, start)))
