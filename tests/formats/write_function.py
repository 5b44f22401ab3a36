"""Wrote function-1.jaxfn, under jax 0.10.2. A released fixture is never written again."""

import dataclasses
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxcache

TABLE = np.linspace(0, 1, 400, dtype="float32").reshape(100, 4)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    scale: jax.Array
    activation: str = dataclasses.field(metadata={"static": True})


class Result(NamedTuple):
    scores: jax.Array
    layer: Layer


def model(layer, x, mode):
    factor = jnp.linalg.cholesky(jnp.eye(4) * layer.scale)
    scores = getattr(jnp, layer.activation)(x @ factor) @ TABLE.T
    return Result(getattr(scores, mode)(-1), Layer(layer.scale + 1, layer.activation))


if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)  # No paths in the file.
    layer = Layer(np.float32(4), "tanh")
    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), "float32")
    signatures = [(layer, np.ones((2, 4), "float32"), "sum"), (layer, any_batch, "max")]
    jaxcache.save(sys.argv[1], model, signatures=signatures)
