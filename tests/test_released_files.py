"""What each release stored still opens. The release's own code writes it, taken from git."""

import io
import shutil
import subprocess
import tarfile

import jax
import pytest
from harness import outcomes
from manual import ROOT

# Each with the newest JAX that it runs on.
RELEASES = {"0387c66": (0, 12, 1), "14f653c": (0, 12, 2)}
MODEL = """
    import dataclasses
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Pair:
        first: jax.Array
        second: jax.Array
    def f(x): return jax.lax.scan(lambda s, row: (s + jax.nn.relu(row), s), x[0], jnp.linalg.inv(x))
    def paired(x): return Pair(x + 1, x * 2)
    X = np.eye(3, dtype="float32") * 2 + 1
    import cloudpickle, pickle
    from pathlib import Path
"""
WRITE = """
    assert "release" in jaxcache.__file__
    jaxcache.initialize_cache(strict=True)
    jaxcache.enable_jaxpr_pickling()
    show((cached_jit(f)(X), jax.jit(jnp.tanh)(X), jnp.cumsum(X)))
    jaxcache.save("f.jaxfn", f, X)
    jaxcache.save("paired.jaxfn", paired, X)
    stored = {
        "jaxpr": jax.make_jaxpr(f)(X),
        "function": cached_jit(f, depends_on=["v1"]),
        "saved": jaxcache.load("f.jaxfn"),
        "stats": jaxcache.stats(),
        "others": [jaxcache.CacheError("a"), jaxcache.Signature(1, a=2), jaxcache.precompile(jnp.sin, [(X,)])],
        "names": [getattr(jaxcache, name) for name in jaxcache.__all__],
    }
    Path("all.pickle").write_bytes(cloudpickle.dumps(stored))
"""
USE_THE_CACHE = """
    jaxcache.initialize_cache(strict=True)
    show((cached_jit(f)(X), jax.jit(jnp.tanh)(X), jnp.cumsum(X)))
"""
USE_THE_FILES = """
    stored = pickle.loads(Path("all.pickle").read_bytes())
    expected = jax.tree.leaves(jax.jit(f)(X))
    for result in (
        jaxcache.load("f.jaxfn")(X),
        stored["saved"](X),
        stored["function"](X),
        jax.core.eval_jaxpr(stored["jaxpr"].jaxpr, stored["jaxpr"].consts, X),
    ):
        np.testing.assert_array_equal(*(np.vstack(jax.tree.leaves(each)) for each in (result, expected)))
    np.testing.assert_array_equal(jaxcache.load("paired.jaxfn")(X).second, X * 2)
    assert type(stored["stats"]) is jaxcache.Stats
    print(stored["stats"].events[0].source)
    assert stored["stats"].spared_by == stored["stats"].events[0].spared_by == {}
    error, signature, (report,) = stored["others"]
    assert (type(error), signature.kwargs, report.outcome) == (jaxcache.CacheError, {"a": 2}, "compiled")
    assert all(getattr(jaxcache, each.__name__) is each for each in stored["names"])
    show(len(stored["names"]))
"""


def check_out(project, commit):
    """The variables under which a process imports that release."""
    if jax.__version_info__[:3] > RELEASES[commit]:
        pytest.skip("that release does not run on this JAX")
    archive = subprocess.run(["git", "archive", commit, "jaxcache"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(project.root / "release", filter="data")
    return {"PYTHONPATH": f"{project.root / 'release'}:{ROOT / 'tests' / 'support'}"}


@pytest.mark.parametrize("commit", RELEASES)
def test_what_a_release_wrote_still_opens(project, commit):
    search = check_out(project, commit)
    project.script(MODEL + WRITE)
    written = project.run(**search)
    project.cli("pack", "bundle.zip", **search)

    project.script(MODEL + USE_THE_CACHE)
    for is_from_bundle in (False, True):
        if is_from_bundle:
            project.cache = project.root / "unpacked"
            assert project.ask("unpack", "bundle.zip")["refused"] == {}
        assert project.ask("verify")["problems"] == []
        assert "f" in [row["function"] for row in project.ask("list")]
        first, second = project.run(), project.run()
        assert first.shown == second.shown == written.shown
        assert (first.compiles, outcomes(first), outcomes(second)) == (0, ["hit"], ["skipped"])
    project.cli("explain")

    project.script(MODEL + USE_THE_FILES)
    opened = project.run()
    assert opened.shown == [["int", "17"]]
    assert ("main.py" in opened.stdout) == (commit != "0387c66"), "its events had no source"


def test_a_releases_parcel_and_playlist_still_fill_an_empty_disk(project):
    project.script("""
        jaxcache.initialize_cache(strict=True)
        show([jax.jit(lambda x: x + n)(1.0) for n in range(12)])
        print("release" in jaxcache.__file__)
    """)
    remote = {"JAXCACHE_REMOTE": project.root / "remote"}
    written = project.run(**check_out(project, "14f653c"), **remote)
    shutil.rmtree(project.cache)
    programs = list(project.root.glob("remote/*/*/*.program"))
    for program in programs:  # So that only the parcel can serve them.
        program.unlink()
    later = project.run(**remote)
    assert (written.stdout.split(), later.stdout.split()) == (["True"], ["False"])
    assert (len(programs), later.hits, later.compiles, later.shown) == (12, 12, 0, written.shown)
