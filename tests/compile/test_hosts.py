"""Real processes under `jax.distributed`, on loopback."""

import shutil

import jax
import pytest
from harness import events_of, outcomes
from hosts import START, run_hosts

pytestmark = pytest.mark.slow

PROGRAM = (
    START
    + """
    @cached_jit
    def f(x): return x.sum()
    @cached_jit
    def local(x): return x + jax.process_index()
    show([float(f(x)), float(local(0.0))])
"""
)


def check(runs, expected):
    total = len(runs) * (len(runs) + 1) / 2
    assert [run.shown for run in runs] == [
        [["list", f"[0]{total}", f"[1]{host}.0"]] for host in range(len(runs))
    ]
    assert [outcomes(run) for run in runs] == [[expected]] * len(runs)


@pytest.mark.parametrize("count", [2, 4])
def test_hosts_load_together_or_compile_together(project, count):
    project.script(PROGRAM)
    check(run_hosts(project, count), "miss")
    warm = run_hosts(project, count)
    check(warm, "skipped")
    assert [(run.compiles, outcomes(run, "local")) for run in warm] == [(0, ["skipped"])] * count
    shutil.rmtree(project.root / "disk1")
    wiped = run_hosts(project, count)
    check(wiped, "miss")
    assert "another host could not load it" in events_of(wiped[0])[0].reason
    assert "another host could not skip" in events_of(wiped[0])[0].trace_reason


def test_a_shared_disk_is_safe_and_no_host_waits_on_a_lock(project):
    project.script(
        PROGRAM
        + """
    from jaxcache._store.store import Store
    producing, locked = Store.producing, []
    Store.producing = lambda store, name, what: locked.append(what) or producing(store, name, what)
    def spanning(x): return x.max()
    jax.jit(spanning)(x)
    assert not locked
    """
    )
    check(run_hosts(project, 2, disk=lambda _: 0), "miss")
    check(run_hosts(project, 2, disk=lambda _: 0), "skipped")


def test_hosts_that_receive_the_binary_store_it_too(project):
    project.script(PROGRAM)
    check(run_hosts(project, 2, JAX_SHARE_BINARY_BETWEEN_HOSTS=1), "miss")
    check(run_hosts(project, 2), "hit")


def test_a_host_that_compiles_alone_waits_only_so_long(project):
    project.script(
        START
        + """
    def f(x): return x.sum()
    if me == 0: jax.jit(f).lower(x).compile()
    """
    )
    run_hosts(project, 2)
    alone, _ = run_hosts(project, 2, JAXCACHE_LOCK_TIMEOUT=1)
    assert "did not say within 1 s" in events_of(alone)[0].reason


def test_hosts_skip_together_or_trace_together(project):
    program = (
        START
        + """
    K = 2
    OWN = int(os.environ.get("OWN", 0)) if me == 1 else 0
    def f(x): return x.sum() * K if OWN < 5 else None
    def made(): return jnp.arange(count) * K
    def hidden(n): return jax.lax.with_sharding_constraint(jnp.ones(count) * n, sharding)
    results = jax.jit(f)(x), jax.jit(made, out_shardings=sharding)(), jax.jit(hidden)(3.0)
    show([np.asarray(each.addressable_data(0)) for each in results])
    """
    )

    def run(expected, **variables):
        runs = run_hosts(project, 2, **variables)
        for name, outcome in zip(("f", "made", "hidden"), expected.split(), strict=True):
            assert [outcomes(each, name) for each in runs] == [[outcome]] * 2
        return [each.shown for each in runs]

    def plain():
        return [each.shown for each in run_hosts(project, 2, JAXCACHE_DISABLE=1)]

    project.script(program)
    assert run("miss miss miss") == run("skipped skipped hit") == (expected := plain())
    assert run("hit skipped hit", OWN=1) == expected, "a guard fails on one host alone"
    project.script(program.replace("K = 2", "K = 3"))
    assert run("miss miss hit") == plain() != expected


def test_one_host_uploads_and_all_download(project):
    project.script(
        """
    from jaxcache._store.remote import Remote
    write = Remote.write
    Remote.write = lambda remote, name, data: print(name[65:]) or write(remote, name, data)
    """
        + START
        + """
    def f(x): return x.sum()
    show(jax.jit(f)(x))
    """
    )
    remote = {"JAXCACHE_REMOTE": project.root / "remote"}
    uploads = sum(run.stdout.count("program") for run in run_hosts(project, 2, **remote))
    # An older XLA gives each CPU host its own topology, and so its own program.
    assert uploads == (1 if jax.__version_info__ >= (0, 12, 2) else 2)
    elsewhere = run_hosts(project, 2, disk=lambda host: host + 2, **remote)
    assert [outcomes(run) for run in elsewhere] == [["skipped"]] * 2


def test_without_a_coordinator_each_host_loads_alone(project):
    """As on a TPU pod. Here the hosts need one to find each other, so it is hidden afterwards."""
    project.script(
        START
        + """
    from types import SimpleNamespace
    from jaxcache._adapter import hosts
    hosts.distributed = SimpleNamespace(global_state=SimpleNamespace(client=None, num_processes=1))
    """
        + PROGRAM.removeprefix(START)
    )
    check(run_hosts(project, 2), "miss")
    check(run_hosts(project, 2), "skipped")


def test_hosts_agree_on_which_constants_to_hoist(project):
    project.script(
        START
        + """
    k = float(os.environ["K"])
    @jax.jit
    def f(x): return (x * k).sum()
    print("sum", float(f(x)))
    """
    )

    def versions(k):
        runs = run_hosts(project, 2, K=k, JAXCACHE_HOIST_CONSTANTS=1)
        assert all(f"sum {3.0 * k}" in run.stdout for run in runs)
        (version,) = {(e.outcome, bool(e.hoisted_constants)) for r in runs for e in events_of(r)}
        return version

    assert [versions(k) for k in (1, 2, 3)] == [("miss", False), ("miss", True), ("hit", True)]
    shutil.rmtree(project.root / "disk1")  # It no longer knows that the constant varies.
    assert versions(4)[0] == "miss"
