"""Starts real processes under `jax.distributed`, on loopback."""

from harness import finish, free_port

START = """
    jaxcache.initialize_cache(strict=True, skip_tracing=True)
    port, count, me = map(int, sys.argv[1:])
    address = f"127.0.0.1:{port}"
    from functools import partial
    from jaxlib import _jax
    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    jax.distributed.initialize(address, count, me, coordinator_bind_address=address, cluster_detection_method="deactivate")
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
    x = jax.make_array_from_callback((count,), sharding, lambda _: np.array([me + 1.0], "float32"))
"""


def run_hosts(project, count, disk=lambda host: host, **variables):
    port = free_port()
    hosts = [
        project.start(
            "main.py",
            port,
            count,
            host,
            JAXCACHE_DIR=project.root / f"disk{disk(host)}",
            JAX_PLATFORMS="cpu",
            **variables,
        )
        for host in range(count)
    ]
    return [finish(host) for host in hosts]
