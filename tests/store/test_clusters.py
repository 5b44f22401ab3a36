"""File systems and platforms that answer in their own ways. Each mocks one system call."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from harness import audit, outcomes

from jaxcache._base.settings import Settings
from jaxcache._cli import child
from jaxcache._store import locks, remote
from jaxcache._store.store import Store

NAME, OTHER = (f"{letter * 64}.program" for letter in "ab")
posix_only = pytest.mark.skipif(os.name != "posix", reason="mocks flock")


@posix_only
@pytest.mark.parametrize("number", [524, 37, 5])
def test_any_failure_to_lock_means_no_locks(project, number):
    project.script(f"""
        import fcntl
        def flock(*_): raise OSError({number}, "Unknown error")
        fcntl.flock = flock
        jaxcache.initialize_cache()
        def f(x): return x + 1
        show(jax.jit(f)(1.0))
    """)
    assert ["has no file locks" in warning for warning in project.run().warnings] == [True]
    assert outcomes(project.run()) == ["hit"]


@posix_only
def test_another_nodes_work_is_not_taken_for_a_death(tmp_path, monkeypatch):
    def on(node):
        monkeypatch.setattr(locks, "_kernel", lambda: node * 12)
        return Store(Settings(directory=tmp_path))

    monkeypatch.setattr("fcntl.flock", lambda *_: None)  # Each node's locks are its own.
    first = on("1")
    first.put(NAME, {}, b"program")
    part = tmp_path / "jaxcache-v1" / "tmp" / f"{locks.new_name()}.part"
    part.write_bytes(b"half")
    with first.crashes.loading(NAME):
        assert [on(node).crashes.count(NAME) for node in "234"] == [0, 0, 0]
        assert part.exists()
        for path in (part, *tmp_path.glob("*/crashes/*")):
            os.utime(path, (time.time() - 7200,) * 2)
        assert (on("2").crashes.count(NAME), part.exists()) == (1, False)
    first.close()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("refusals", "kept"), [(2, b"new"), (10**6, b"old")])
def test_windows_replaces_no_file_that_is_being_read(tmp_path, monkeypatch, refusals, kept):
    store, replace, left = Store(Settings(directory=tmp_path, strict=True)), os.replace, [refusals]
    store.put(NAME, {}, b"old")

    def refusing(*paths):
        left[0] -= 1
        if left[0] >= 0:
            raise PermissionError(13, "Access is denied")
        replace(*paths)

    monkeypatch.setattr(locks, "IS_WINDOWS", True)
    monkeypatch.setattr(os, "replace", refusing)
    assert store.put(NAME, {}, b"new")
    assert store.get(NAME).entry.payload() == kept
    audit(tmp_path)


@posix_only
def test_on_windows_run_starts_the_python_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    monkeypatch.setattr(child, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(child, "signal", SimpleNamespace(signal=lambda *_: None, SIGINT=2))
    monkeypatch.setattr(subprocess, "call", lambda command, **_: command)
    python = os.path.join(os.path.dirname(sys.executable), "python")
    assert child.wait_for(["python", "-V"], {}) == [python, "-V"]


class Bucket:
    """Answers as GCS does."""

    async_impl, protocol = True, ("gs",)

    def __init__(self, may_replace):
        self.objects, self.times, self.may_replace = {}, {}, may_replace

    def cat_file(self, path, start, end):
        if path not in self.objects:
            raise FileNotFoundError(path)
        return self.objects[path][start:end]

    def call(self, *_, **__):
        return {}

    def pipe_file(self, path, data):
        if path in self.objects and not self.may_replace:
            raise OSError("Forbidden: does not have storage.objects.delete access")
        if time.monotonic() - self.times.get(path, -9) < 1:
            raise OSError("429 exceeded the rate limit for object mutation operations")
        self.objects[path], self.times[path] = data, time.monotonic()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("may_replace", [False, True])
def test_uploads_to_gcs_go_on_after_an_overwrite(tmp_path, monkeypatch, may_replace):
    bucket = Bucket(may_replace)
    monkeypatch.setattr(remote.clients, "import_for", lambda _: None)
    monkeypatch.setattr(remote.clients, "open_for", lambda _: (bucket, "bucket"))
    store = Store(Settings(directory=tmp_path / "a", remote="gs://bucket", strict=True))
    for name, payload in ((NAME, b"old"), (NAME, b"new"), (OTHER, b"other")):
        store.put(name, {}, payload)
        store.flush()
    elsewhere = Store(Settings(directory=tmp_path / "b", remote="gs://bucket", strict=True))
    found = [elsewhere.get(name).entry.payload() for name in (NAME, OTHER)]
    assert found == [b"new" if may_replace else b"old", b"other"]
    assert list(tmp_path.glob("a/*/unsent/*")) == []
