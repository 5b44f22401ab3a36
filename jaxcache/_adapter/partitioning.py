"""The rules of `custom_partitioning`, which XLA calls while it compiles.

A module names them by an address. JAX's own, as for cuDNN attention, count by JAX's files and by
what they are given. Anyone else's cannot be cached.
"""

from jax._src import custom_partitioning

from jaxcache._adapter.lowering import rules
from jaxcache._adapter.lowering.options import Options
from jaxcache._adapter.lowering.tokens import Tokens, digest


def digest_of_rules(address: bytes, platform: str) -> str:
    """Raises Declined unless they are JAX's own."""
    fields = dict(vars(custom_partitioning._sharding_callbacks[address]))
    del fields["module_context"]  # The module and the compile options show what is read of it.
    for name in ("in_tree", "out_tree"):
        fields[name] = fields[name].unflatten(range(fields[name].num_leaves))
    # The rules trace and lower what each device runs, so all that lowering reads counts too.
    return digest(
        (Tokens().of(fields), rules.for_platform(platform).digest, Options.now().digest)
    ).hex()
