"""Programs that reach JAX's platform-specific lowering rules, and what those emit."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import sparse

from jaxcache._adapter import stablehlo

MATRIX = jax.ShapeDtypeStruct((8, 8), "float32")


def with_sparse(make):
    def case(x):
        with jax._src.config.bcoo_cusparse_lowering(True):
            return make(x, nse=8) @ x[0], make(x, nse=8) @ x, make(x, nse=8).todense()

    return case


def ragged(x):
    mesh = jax.sharding.AbstractMesh((1,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    sizes = np.zeros(1, "int32")

    def exchange(x):
        return lax.ragged_all_to_all(x, x, sizes, sizes, sizes, sizes, axis_name="i")

    return jax.shard_map(exchange, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))(x)


CASES = {
    "solve": lambda x: jnp.linalg.solve(x, x),
    "cholesky": jnp.linalg.cholesky,
    "cholesky_update": lambda x: lax.linalg.cholesky_update(x, x[0]),
    "qr": jnp.linalg.qr,
    "pivoted qr": lambda x: lax.linalg.qr(x, pivoting=True),
    "svd": jnp.linalg.svd,
    "eigh": jnp.linalg.eigh,
    "eig": jnp.linalg.eig,
    "complex eig": lambda x: jnp.linalg.eig(x * 1j),
    "hybrid eig": lambda x: lax.linalg.eig(x, implementation=lax.linalg.EigImplementation.LAPACK),
    "schur": lax.linalg.schur,
    "hessenberg": lax.linalg.hessenberg,
    "tridiagonal": lax.linalg.tridiagonal,
    "tridiagonal_solve": lambda x: lax.linalg.tridiagonal_solve(x[0], x[1], x[2], x),
    "triangular_solve": lambda x: lax.linalg.triangular_solve(x, x),
    "symmetric_product": lambda x: lax.linalg.symmetric_product(x, x),
    "random": lambda x: jax.random.normal(jax.random.key(x[0, 0].astype("int32")), (4,)),
    "special": lambda x: (lax.lgamma(x), lax.digamma(x), lax.erf(x), lax.tan(x), lax.asin(x)),
    "top_k": lambda x: (lax.top_k(x, 2), lax.approx_max_k(x, 2)),
    "empty": lambda x: lax.empty((3,), "float32"),
    "pure_callback": lambda x: jax.pure_callback(np.sin, x, x),
    "print": lambda x: jax.debug.print("{}", x, ordered=True),
    "csr": with_sparse(sparse.CSR.fromdense),
    "coo": with_sparse(sparse.COO.fromdense),
    "bcsr": with_sparse(sparse.BCSR.fromdense),
    "spsolve": lambda x: sparse.linalg.spsolve(x[0], jnp.arange(8), jnp.arange(9), x[1]),
    "host memory": lambda x: jax.device_put(x, jax.memory.Space.Host),
    "ragged_all_to_all": ragged,
}


def emitted_for(platform):
    """The custom calls, and the cases that JAX cannot lower for it here."""
    targets, refused = set(), []
    for name, case in CASES.items():
        try:
            lowered = jax.jit(case).trace(MATRIX).lower(lowering_platforms=(platform,))
            targets |= stablehlo.identity(lowered.compiler_ir()).targets
        except (RuntimeError, ValueError, AttributeError) as error:  # Or a library is absent.
            refused.append(f"{name}: {error}"[:150])
    return targets, refused
