"""The commands that look after a cache, each as a real process."""

import html.parser
import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from harness import Project, audit, on_a_terminal, outcomes

from jaxcache._store import entry, locks

pytestmark = pytest.mark.xdist_group("cli")

ODD_NAME = "<script>alert(1)</script>[bold]é\x1b[2J"
PROGRAM = f"""
    @cached_jit
    def f(x): return jnp.sin(x)
    def odd(x): return x + 1
    odd.__name__ = {ODD_NAME!r}
    show(f(np.ones((2, 3), "float32")))
    if not sys.argv[1:]: show(cached_jit(odd)(1.0))
"""
COMMANDS = [
    "run",
    "stats",
    "list",
    "explain",
    "report",
    "prune",
    "clear",
    "verify",
    "pack",
    "unpack",
    "dir",
    "key",
    "doctor",
]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("template"))
    project.script(PROGRAM)
    project.run("main.py")
    project.run("main.py")
    return project


@pytest.fixture
def used(project, template):
    """A cache after a cold and a warm run."""
    shutil.copytree(template.cache, project.cache)
    project.script(PROGRAM)
    return project


def functions(project):
    return sorted(row["function"] for row in project.ask("list"))


def test_stats_add_up_all_processes(used):
    stats = used.ask("stats")
    size = sum(path.stat().st_size for path in used.cache.rglob("*") if path.is_file())
    assert (stats["size"], stats["max_size"], stats["programs"]) == (size, 10 * 2**30, 2)
    assert (stats["hits"], stats["traces_skipped"], stats["misses"], stats["hit_rate"]) == (
        2,
        2,
        2,
        0.5,
    )
    assert re.search(r"Hit rate +50%", used.cli("stats").stdout)


def test_looking_changes_nothing_and_imports_no_jax(used):
    before = {path: path.stat().st_mtime_ns for path in used.entries("*")}
    looking = ["stats", "list", "explain", "report", "verify", "dir", "pack a.zip"]
    for command in [*looking, "clear --dry-run", "prune --other-jax --dry-run", "run -- true"]:
        run = used.run(
            "-X",
            "importtime",
            "-m",
            "jaxcache",
            *command.split(),
            check=False,
            JAXCACHE_MAX_SIZE=1000,
        )
        assert run.returncode == (command == "verify"), run.stderr
        assert not re.search(r"\| +(jax|numpy)$", run.stderr, re.MULTILINE), command
    assert {path: path.stat().st_mtime_ns for path in used.entries("*")} == before


def test_a_cache_that_does_not_exist_is_empty_and_is_not_made(project):
    for command in ("stats", "list", "explain", "verify", "clear", "prune --max-size 0"):
        assert project.cli(*command.split()).stdout
    assert "No run is on record" in project.cli("report", check=False).stderr
    assert project.cli("dir").stdout == f"{project.cache}\n"
    assert project.ask("dir", "--dir", "other") == {"directory": str(project.source / "other")}
    assert not project.cache.exists()


def test_list_and_explain_keep_names_as_text(used):
    (row,) = used.ask("list", "f")
    assert (row["signature"], row["compile_seconds"] > 0) == ("f32[2,3]", True)
    assert functions(used) == [ODD_NAME, "f"]
    for command in (["list"], ["explain", "--all"]):
        for shown in (used.cli(*command).stdout, on_a_terminal(used, "-m", "jaxcache", *command)):
            assert "<script>alert(1)</script>[bold]é\\x1b[2J" in shown
            assert "\x1b[2J" not in shown
    assert used.cli("list", PYTHONIOENCODING="ascii").stdout.count("\\xe9") == 1
    assert len(used.ask("explain", "--all", "-n", "1")) == 1


def test_the_report_is_one_page_with_names_as_text(used):
    class Page(html.parser.HTMLParser):
        tags, texts, attributes = set(), [], set()

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)
            self.attributes.update(dict(attributes))

        def handle_data(self, text):
            self.texts.append(text)

    assert len(used.ask("report", "page.html")["events"]) == 2
    Page().feed((used.source / "page.html").read_text("utf-8"))
    assert "script" not in Page.tags
    assert not {"src", "href"} & Page.attributes
    assert Page.texts.count("<script>alert(1)</script>[bold]é\\x1b[2J") == 2
    assert Page.texts.count("Shortcut") == 1 + 2, "among the levels, and for each function"
    assert {"Jaxpr key", "Exact key"} <= set(Page.texts)


def test_prune_what_this_job_did_not_use(used):
    stamp = used.write("stamp", "")
    used.run("main.py", "only f")
    assert used.ask("prune", "--unused-since", stamp, "--dry-run")["programs"] == 1
    assert len(functions(used)) == 2
    assert used.ask("prune", "--unused-since", "2020-01-01T00:00:00Z")["files"] == 0
    assert "Removed 1 program" in used.cli("prune", "--unused-since", stamp.stat().st_mtime).stdout
    assert [len(used.entries(kind)) for kind in ("program", "shortcut", "guards", "history")] == [
        1
    ] * 4
    assert outcomes(used.run("main.py", "only f")) == ["skipped"]
    audit(used.cache)


def test_prune_by_age_size_and_version(used):
    old, new = used.entries()
    os.utime(old, (time.time() - 3 * 86400,) * 2)
    assert used.ask("prune", "--older-than", "4d", "--other-jax")["files"] == 0
    assert used.ask("prune", "--older-than", "2d", "--dry-run")["programs"] == 1
    used.cli("prune", "--max-size", used.ask("stats")["size"] - 1)
    assert (used.entries(), len(used.entries("shortcut"))) == ([new], 1)
    stored = entry.decode(new.name, new.read_bytes())
    stored.header["parts"]["jax"] = "0.9.0"
    new.write_bytes(b"".join(entry.encode(new.name, stored.header, stored.payload())))
    assert used.ask("prune", "--other-jax")["programs"] == 1
    assert used.entries("shortcut") == used.entries("guards") == []
    audit(used.cache)


def test_clear_takes_only_its_own_files(used):
    others = [used.cache / "thesis.tex", used.cache / "jaxcache-v1" / "entries" / "notes.txt"]
    for path in others:
        path.write_text("mine")
    assert used.cli("clear", check=False, JAXCACHE_READONLY=1).returncode == 1
    assert used.ask("clear")["programs"] == 2
    assert used.entries("*") == others[1:]
    assert others[0].exists()
    assert used.ask("stats")["hits"] == 0


def test_verify_finds_and_repairs(used):
    assert used.ask("verify")["problems"] == []
    damaged, whole = used.entries()
    damaged.write_bytes((data := damaged.read_bytes())[:-1] + bytes([data[-1] ^ 1]))
    (used.cache / "jaxcache-v1" / "tmp" / f"{locks.new_name()}.part").write_text("half")
    (used.cache / "jaxcache-v1" / "ledger").unlink()
    found = used.cli("verify", check=False)
    assert found.returncode == 1
    for words in ("checksum is wrong", "leads to is gone", "dead process", "too few bytes"):
        assert words in found.stdout
    assert "6 problems, 6 repaired" in used.cli("verify", "--repair").stdout
    assert used.cli("verify", "--repair", check=False, JAXCACHE_SECRET="mistyped").returncode == 1
    assert used.entries() == [whole]
    audit(used.cache)


def test_a_bundle_warms_another_machine(used):
    used.run("main.py", "only f")
    everything = used.ask("pack", "all.zip")["entries"] - len(used.entries("playlist"))
    assert 0 < used.ask("pack", "--last-run", "last.zip")["entries"] < everything
    shutil.rmtree(used.cache)
    used.cli("unpack", "last.zip")
    assert functions(used) == ["f"]
    assert used.ask("prune", "--older-than", "0", "--dry-run")["programs"] == 1
    used.cli("unpack", "all.zip")
    assert used.run().traces_skipped == 2
    other = used.run(JAX_NUM_CPU_DEVICES=3, JAX_PLATFORMS="cpu")
    assert (other.misses, other.warnings) == (2, [])
    shutil.rmtree(used.cache)
    assert used.ask("unpack", "all.zip", JAXCACHE_MAX_SIZE=9000)["left_out"] > 0
    audit(used.cache, 9000)


def test_pack_and_unpack_say_what_they_moved(used):
    programs = f"{len(used.entries())} programs and "
    assert used.cli("pack", "all.zip").stdout.startswith(f"Packed {programs}")
    (again,) = used.cli("unpack", "all.zip").stdout.splitlines()
    assert again.startswith(f"Unpacked {programs}")
    small = used.cli("unpack", "--dir", "small", "all.zip", JAXCACHE_MAX_SIZE=9000)
    assert "did not fit" in small.stdout
    assert "Nothing is stored in" in used.cli("pack", "--dir", "mistyped", "none.zip").stdout


def test_a_bundle_of_format_1_still_opens(project):
    assert (
        project.ask("unpack", Path(__file__).parents[1] / "formats" / "bundle-1.zip")["refused"]
        == {}
    )
    assert functions(project) == ["double"]
    assert project.ask("verify")["problems"] == []


def test_a_bad_bundle_is_refused_and_writes_nowhere_else(used):
    good, other = used.entries()
    members = {
        good.name: good.read_bytes(),
        other.name: good.read_bytes(),
        "../../../escaped": b"text",
        f"{'a' * 64}.program": bytes(10**6),
    }
    shutil.rmtree(used.cache)

    def unpack(version=1, length=None, **variables):
        path = used.source / "bundle.zip"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
            for name, data in members.items():
                bundle.writestr(f"entries/{name}", data)
            names = dict.fromkeys([*members, f"{'b' * 64}.program"], 1)
            bundle.writestr(
                "jaxcache-bundle.json", json.dumps({"format": version, "entries": names})
            )
        path.write_bytes(path.read_bytes()[:length])
        run = used.cli("unpack", path, check=False, **variables)
        assert run.returncode == 1
        return run.stderr

    assert "Upgrade jaxcache" in unpack(version=2)
    assert "cut short" in unpack(length=1000)
    assert "unsigned" in unpack(JAXCACHE_SECRET="secret")
    assert not used.cache.exists()
    assert unpack().count("refused") == 4
    assert used.entries("*") == [good]
    assert not list(used.root.parent.rglob("escaped"))


def test_key_follows_the_environment(project):
    key = project.cli("key").stdout
    assert re.fullmatch(r"\w+-[0-9a-f]{16}\n", key)
    assert project.ask("key", JAXCACHE_DIR="elsewhere")["key"] == key.strip()
    assert project.cli("key", XLA_FLAGS="--xla_cpu_enable_fast_math=true").stdout != key


def test_doctor(project):
    shown = project.cli(
        "doctor",
        JAXCACHE_MAX_SIZE="2GiB",
        JAXCACHE_SECRET="hunter2",
        JAXCACHE_REMOTE=project.root / "remote",
    ).stdout
    assert re.search(r"JAXCACHE_MAX_SIZE +2.0 GiB +JAXCACHE_MAX_SIZE", shown)
    assert re.search(r"ok: round trip: .* without tracing\nok: remote", shown)
    assert "hunter2" not in shown
    assert list(project.cache.iterdir()) == []
    broken = project.cli(
        "doctor",
        "--json",
        check=False,
        JAXCACHE_DIR=project.write("file", ""),
        JAXCACHE_LAYERS="typo",
    )
    assert (broken.returncode, [check["ok"] for check in json.loads(broken.stdout)["checks"]]) == (
        1,
        [False] * 2,
    )


@pytest.mark.parametrize(
    ("command", "variables", "words"),
    [
        ("prune", {}, "Say what to prune"),
        ("prune --max-size 1,5GB", {}, "'1,5GB' is not valid"),
        ("prune --unused-since 1766600000000", {}, "a time in the past"),
        ("prune --unused-since no-such-stamp", {}, "a time in the past"),
        ("clear --remote", {}, "JAXCACHE_REMOTE"),
        ("run", {}, "Name a command"),
        ("stats", {"JAXCACHE_STRICT": "maybe"}, "JAXCACHE_STRICT='maybe'"),
    ],
)
def test_bad_usage_exits_with_2(project, command, variables, words):
    run = project.cli(*command.split(), check=False, **variables)
    assert (run.returncode, words in run.stderr) == (2, True), run.stderr


def test_the_installed_command_has_examples_for_everything():
    script = shutil.which("jaxcache", path=Path(sys.executable).parent)
    for command in COMMANDS:
        shown = subprocess.check_output([script, command, "--help"], text=True)
        assert f"examples:\n  jaxcache {command}" in shown


@pytest.mark.parametrize("command", ["list", "stats", "dir", "--help", "run -- true"])
def test_a_closed_output_is_no_error(project, command):
    launch = f"import os, sys; os.execlp('sh', 'sh', '-c', '\"$0\" -m jaxcache {command} %s', sys.executable)"
    assert "Traceback" not in project.run("-c", launch % ">&-").stderr
    assert "0 hits (" not in project.run("-c", launch % "2>&-").stdout
