"""Buckets as they really answer, on servers on loopback."""

import os
import shutil
import time

import gcs_server
import pytest
import s3_server
from harness import outcomes

PROGRAM = """
    jaxcache.initialize_cache(skip_tracing=True)
    def f(x): return x * 3
    show(jax.jit(f)(2.0))
"""
pytestmark = pytest.mark.xdist_group("s3")


def on_a_new_machine(project, **variables):
    shutil.rmtree(project.cache, ignore_errors=True)
    return project.run(**variables)


def unsent(project):
    return sorted(path.suffix for path in project.cache.glob("*/unsent/*"))


@pytest.fixture
def s3(s3_port):
    """Settings for a new bucket, given the port to go through."""
    bucket = f"bucket-{os.urandom(4).hex()}"
    s3_server.client(s3_port).create_bucket(Bucket=bucket)
    remote = {"JAXCACHE_REMOTE": f"s3://{bucket}/team", "JAXCACHE_REMOTE_TIMEOUT": 30}
    return lambda port=s3_port: s3_server.variables(port) | remote


@pytest.mark.ecosystem
def test_a_role_that_may_not_list_the_bucket(project, s3, s3_port):
    project.script(PROGRAM)
    with s3_server.denying(s3_port, lambda method, status: status == 404) as port:
        cold, warm = project.run(**s3(port)), on_a_new_machine(project, **s3(port))
    assert (cold.warnings, warm.warnings, outcomes(warm)) == ([], [], ["skipped"])


@pytest.mark.ecosystem
@pytest.mark.parametrize(
    ("denied", "code", "words", "owed"),
    [
        ("GET", "AccessDenied", "may write entries, but not read them", 0),
        ("PUT", "AccessDenied", "cannot upload", 0),
        ("GET PUT", "InvalidAccessKeyId", "cannot use the remote", 4),
    ],
)
def test_other_refusals_warn_once(project, s3, s3_port, denied, code, words, owed):
    project.script(PROGRAM)
    with s3_server.denying(s3_port, lambda method, _: method in denied, code) as port:
        run = project.run(**s3(port))
    assert [words in warning for warning in run.warnings] == [True]
    assert len(unsent(project)) == owed


@pytest.mark.ecosystem
def test_the_exit_has_one_deadline_and_a_later_run_sends_the_rest(project, s3, s3_port):
    # Alone, so large an upload may take 50 s.
    project.script(PROGRAM.replace("x * 3", "x * np.random.default_rng(0).random(7_000_000)"))
    with s3_server.relay(s3_port, 600, only=b"PUT") as (port, _):
        hung = project.run(**s3(port) | {"JAXCACHE_REMOTE_TIMEOUT": 2})
    assert ["within 10 s of the exit" in warning for warning in hung.warnings] == [True]
    assert unsent(project) == [".guards", ".lowering", ".program", ".shortcut"]
    assert (project.run(**s3()).warnings, unsent(project)) == ([], [])
    assert outcomes(on_a_new_machine(project, **s3())) == ["skipped"]


@pytest.mark.ecosystem
def test_gcs_shares_prunes_and_misses_its_bucket(project):
    project.script(PROGRAM, before=gcs_server.NO_GRPC)
    with gcs_server.running(project.root, "bucket") as variables:
        settings = variables | {"JAXCACHE_REMOTE_TIMEOUT": 30}
        missing = project.run(**settings, JAXCACHE_REMOTE="gs://typo/team")
        assert ["bucket does not exist" in warning for warning in missing.warnings] == [True]
        settings["JAXCACHE_REMOTE"] = "gs://bucket/team"
        cold, warm = on_a_new_machine(project, **settings), on_a_new_machine(project, **settings)
        assert (cold.warnings, warm.warnings, outcomes(warm)) == ([], [], ["skipped"])
        assert warm.shown == project.plain().shown
        assert project.ask("prune", "--remote", "--older-than", "0", **settings)["files"] == 4


def test_a_remote_that_was_down_gets_its_entries_later(project):
    project.script(PROGRAM)
    remote = project.write("remote", "A file, where a folder should be.")
    assert len(project.run(JAXCACHE_REMOTE=remote).warnings) == 1
    remote.unlink()
    assert outcomes(project.run(JAXCACHE_REMOTE=remote)) == ["skipped"]
    assert outcomes(on_a_new_machine(project, JAXCACHE_REMOTE=remote)) == ["skipped"]


def test_abandoned_partial_uploads_are_removed(project):
    project.script(PROGRAM)
    settings = {"JAXCACHE_REMOTE": project.source / "remote"}
    in_flight = project.write(f"remote/jaxcache-v1/entries/{'a' * 32}.part", "half")
    for command in (["main.py"], ["-m", "jaxcache", "prune", "--remote", "--older-than", "9d"]):
        abandoned = project.write(f"remote/jaxcache-v1/entries/{'b' * 32}.part", "half")
        os.utime(abandoned, (time.time() - 7200,) * 2)
        project.run(*command, **settings)
        assert (in_flight.exists(), abandoned.exists()) == (True, False)
