"""Layers, remotes and signatures."""

import os
import shutil
import tracemalloc

import pytest
import s3_server
from harness import audit, events_of, free_port, outcomes

from jaxcache._base.redaction import url_without_credentials, without_credentials
from jaxcache._base.settings import Settings
from jaxcache._store import entry
from jaxcache._store.store import Store

PROGRAM = """
    @cached_jit
    def f(x): return (x * np.random.default_rng(0).random(400_000)).sum()  # More than one chunk.
    show(f(2.0))
"""
MANY = """
    jaxcache.initialize_cache()
    for n in range(6): show(jax.jit(lambda x: x + n)(1.0))
"""


def on_a_new_machine(project, **variables):
    shutil.rmtree(project.cache, ignore_errors=True)
    return project.run(**variables)


def test_layers_are_read_and_never_written(project):
    project.script(PROGRAM)
    cold = project.run()
    layer = project.cache.rename(project.root / "layer")
    before = {path: path.stat().st_mtime_ns for path in layer.rglob("*")}
    warm = project.run(JAXCACHE_LAYERS=f"typo{os.pathsep}{layer}")
    assert (outcomes(warm), warm.shown, project.entries()) == (["skipped"], cold.shown, [])
    assert ["cannot read the layer" in warning for warning in warm.warnings] == [True]
    assert {path: path.stat().st_mtime_ns for path in layer.rglob("*")} == before
    (program,) = layer.glob("*/entries/*.program")
    program.write_bytes(b"damaged")
    assert "damaged" in events_of(project.run(JAXCACHE_LAYERS=layer))[0].reason
    assert outcomes(project.run(JAXCACHE_LAYERS=layer)) == ["skipped"]
    assert program.read_bytes() == b"damaged"


def test_a_remote_fills_the_local_cache(project):
    project.script(PROGRAM)
    remote = project.root / "remote"
    cold = project.run(JAXCACHE_REMOTE=remote, JAXCACHE_REMOTE_READONLY=1)
    assert not remote.exists()
    on_a_new_machine(project, JAXCACHE_REMOTE=remote)
    assert sorted(path.suffix for path in remote.glob("*/*/*")) == [
        ".guards",
        ".lowering",
        ".program",
        ".shortcut",
    ]
    warm = on_a_new_machine(project, JAXCACHE_REMOTE=f"file://{remote}")
    assert (outcomes(warm), warm.shown, warm.warnings) == (["skipped"], cold.shown, [])
    assert outcomes(project.run()) == ["skipped"]
    audit(project.cache)
    assert (
        project.ask("prune", "--remote", "--older-than", "1h", JAXCACHE_REMOTE=remote)["files"] == 0
    )
    assert (
        project.ask("prune", "--remote", "--max-size", "1KB", JAXCACHE_REMOTE=remote)["files"] == 4
    )
    assert (list(remote.glob("*/*/*")), len(project.entries())) == ([], 1)


def test_with_a_secret_only_signed_entries_load(project):
    project.script(PROGRAM)
    remote = {"JAXCACHE_REMOTE": project.root / "remote"}
    project.run(**remote)
    assert (
        "unsigned"
        in events_of(on_a_new_machine(project, JAXCACHE_SECRET="one", **remote))[0].reason
    )
    assert outcomes(on_a_new_machine(project, JAXCACHE_SECRET="one", **remote)) == ["skipped"]

    # Someone who can write there, and so can set any checksum, swaps in a pickle of their own.
    (path,) = project.root.glob("remote/*/entries/*.shortcut")
    signed = path.read_bytes()
    payload = b"cos\nmkdir\n(Vplanted\ntR."
    forged = b"".join(entry.encode(path.name, entry.decode(path.name, signed).header, payload))
    path.write_bytes(forged[:94] + signed[94:126] + forged[126:])
    shutil.copytree(project.root / "remote", project.root / "layer")
    (event,) = events_of(
        on_a_new_machine(project, JAXCACHE_SECRET="one", JAXCACHE_LAYERS="../layer", **remote)
    )
    assert (event.outcome, "wrongly signed" in event.trace_reason) == ("hit", True)
    assert not (project.source / "planted").exists()
    (trusting,) = events_of(on_a_new_machine(project, JAXCACHE_LAYERS="../layer"))
    assert "the shortcut failed" in trusting.trace_reason, "without the secret it is opened"


def test_an_unknown_protocol_is_one_warning_without_its_password(project):
    project.script(MANY)
    run = project.run(
        JAXCACHE_DIR="nosuch://me:hunter2hunter2@host/x?token=abcdefgh",
        XDG_CACHE_HOME=project.cache,
        HOME=project.root,
    )
    assert (run.misses, len(run.warnings)) == (6, 1)
    assert "nosuch://***@host/x?***" in run.warnings[0]
    assert "hunter2" not in run.stderr


def test_credentials_are_dropped_from_a_clients_error(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-the-environment")
    error = "bad from-the-environment, p@ssword1 and signature9 at https://host/a?X-Amz-Signature=1"
    url = "ftp://me:p%40ssword1@host/a?sig=signature9"
    assert without_credentials(error, url) == "bad ***, *** and *** at https://host/a?***"


@pytest.fixture
def port(s3_port):
    return s3_port


@pytest.mark.ecosystem
@pytest.mark.xdist_group("s3")
class TestS3:
    @pytest.fixture
    def bucket(self, port):
        name = f"bucket-{os.urandom(4).hex()}"
        s3_server.client(port).create_bucket(Bucket=name)
        return name

    def settings(self, port, bucket, timeout=30):
        remote = {"JAXCACHE_REMOTE": f"s3://{bucket}/team", "JAXCACHE_REMOTE_TIMEOUT": timeout}
        return s3_server.variables(port) | remote

    def test_it_shares_heals_and_prunes(self, project, port, bucket):
        project.script(PROGRAM)
        settings, client = self.settings(port, bucket), s3_server.client(port)
        cold = project.run(**settings)
        keys = [item["Key"] for item in client.list_objects_v2(Bucket=bucket)["Contents"]]
        for key in keys:
            body = client.get_object(Bucket=bucket, Key=key)["Body"].read()
            client.put_object(Bucket=bucket, Key=key, Body=body[:-9] if "program" in key else b"")
        damaged = on_a_new_machine(project, **settings)
        assert (damaged.shown, len(damaged.warnings)) == (cold.shown, 1)
        assert "damaged" in events_of(damaged)[0].reason
        warm = on_a_new_machine(project, **settings)
        assert (outcomes(warm), warm.shown, warm.warnings) == (["skipped"], cold.shown, [])
        assert project.ask("prune", "--remote", "--older-than", "0", **settings)["files"] == 4
        assert client.list_objects_v2(Bucket=bucket)["KeyCount"] == 0

    def survives(self, project, words, settings):
        project.script(MANY)
        run = on_a_new_machine(project, **settings)
        assert (run.misses, len(project.entries())) == (6, 6)
        assert [words in warning for warning in run.warnings] == [True], run.stderr
        assert "dummy" not in run.stderr

    def test_down(self, project):
        self.survives(project, "cannot use the remote", self.settings(free_port(), "bucket", 2))

    def test_no_bucket(self, project, port):
        self.survives(project, "bucket does not exist", self.settings(port, "missing"))

    def test_silent(self, project, port, bucket):
        with s3_server.relay(port, 600) as (slow, requests):
            self.survives(project, "no answer in 2 s", self.settings(slow, bucket, 2))
        assert len(requests) <= 1

    def test_slow(self, project, port, bucket):
        with s3_server.relay(port, 1.7, only=b"GET") as (slow, requests):
            self.survives(project, "too slowly", self.settings(slow, bucket, 5))
        assert requests.count(b"GET") == 3

    def test_uploads_that_hang_do_not_hang_the_exit(self, project, port, bucket):
        with s3_server.relay(port, 600, only=b"PUT") as (slow, _):
            self.survives(project, "cannot upload", self.settings(slow, bucket, 4))


@pytest.mark.parametrize(
    "url", ["x://user:correct horse@h/p", "file:/user:horse@h/p", "x://h?k=a horse"]
)
def test_a_badly_spelled_url_keeps_its_password(url):
    assert "horse" not in url_without_credentials(url)


@pytest.mark.parametrize("place", ["layers", "remote"])
def test_a_large_unsigned_entry_is_refused_unread(tmp_path, place):
    name, shared = "0" * 64 + ".program", tmp_path / "shared"
    Store(Settings(directory=shared)).put(name, {}, os.urandom(2**25))
    places = {"layers": (shared,), "remote": str(shared)}
    store = Store(Settings(directory=tmp_path / "own", secret="secret", **{place: places[place]}))
    tracemalloc.start()
    problem = store.get(name).problem
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "unsigned" in problem and peak < 2**24
