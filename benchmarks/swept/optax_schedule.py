"""A schedule's peak and a weight decay, for a small transformer in Flax."""

import os

import flax.linen as nn
import jax
import numpy as np
import optax


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(3):
            x += nn.SelfAttention(num_heads=4)(nn.LayerNorm()(x))
            x += nn.Dense(32)(nn.gelu(nn.Dense(128)(nn.LayerNorm()(x))))
        return nn.Dense(1)(x)


def build(point):
    schedule = optax.warmup_cosine_decay_schedule(1e-5, 1e-3 * point, 2, 10)
    optimizer = optax.adamw(schedule, weight_decay=0.01 * point)
    x = np.random.default_rng(0).normal(size=(8, 16, 32)).astype("float32")
    params = jax.jit(Encoder().init)(jax.random.key(0), x)
    state = jax.jit(optimizer.init)(params)

    @jax.jit
    def train_step(params, state, x):
        loss, grads = jax.value_and_grad(lambda p: (Encoder().apply(p, x) ** 2).mean())(params)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, loss

    def run():
        now = params, state
        for _ in range(3):
            *now, loss = train_step(*now, x)
        return loss

    return run


if __name__ == "__main__":
    print(np.ravel(build(int(os.environ["POINT"]))()).tolist())
