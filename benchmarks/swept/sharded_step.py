"""A learning rate, for a data-parallel step on four CPU devices."""

import os

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_num_cpu_devices", 4)


def build(point):
    mesh, random = jax.sharding.Mesh(jax.devices("cpu"), "batch"), np.random.default_rng(0)
    layers = [random.normal(size=(64, 64)).astype("float32") / 8 for _ in range(12)]
    layers = jax.device_put(layers, jax.NamedSharding(mesh, jax.P()))
    x = random.normal(size=(256, 64)).astype("float32")
    x = jax.device_put(x, jax.NamedSharding(mesh, jax.P("batch")))

    def loss_of(layers, x):
        for weights in layers:
            x += jax.nn.gelu(jax.nn.standardize(x) @ weights)
        return jax.lax.pmean(jnp.mean(x**2), "batch")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("batch")), out_specs=jax.P())
    def train_step(layers, x):
        loss, grads = jax.value_and_grad(loss_of)(layers, x)
        return [w - 1e-3 * point * g for w, g in zip(layers, grads, strict=True)], loss

    return lambda: train_step(jax.block_until_ready(train_step(layers, x)[0]), x)[1]


if __name__ == "__main__":
    print(np.ravel(build(int(os.environ["POINT"]))()).tolist())
