"""The seed and the data of a small regression, for NUTS in NumPyro."""

import os

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS


def build(point):
    random = np.random.default_rng(point)
    x = random.normal(size=20).astype("float32")
    y = (2 * x + random.normal(size=20)).astype("float32")

    def model():
        slope = numpyro.sample("slope", dist.Normal(0, 5))
        numpyro.sample("y", dist.Normal(slope * x, 1), obs=y)

    @jax.jit
    def sample():
        # A fixed step, since adaptation turns a difference in the last bit into another chain.
        kernel = NUTS(model, step_size=0.05, adapt_step_size=False, adapt_mass_matrix=False)
        chain = MCMC(kernel, num_warmup=20, num_samples=50, progress_bar=False)
        chain.run(jax.random.key(point))
        return chain.get_samples()["slope"].mean()

    return sample


if __name__ == "__main__":
    print(np.ravel(build(int(os.environ["POINT"]))()).tolist())
