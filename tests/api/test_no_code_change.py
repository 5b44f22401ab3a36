"""`jaxcache run` and `pytest --jaxcache`, on programs that do not know of jaxcache."""

import os
import re
import signal
import subprocess
import sys

import pytest
from harness import finish, on_a_terminal

PYTHON = ("--", sys.executable)


pytestmark = pytest.mark.slow


def test_run_caches_a_program_and_its_children(project):
    project.write(
        "main.py",
        """
        import os, subprocess, sys
        assert "jax" not in sys.modules and sys.hidden_one_ran
        os.environ["JAX_ENABLE_X64"] = "1"
        import jax
        print(jax.jit(lambda x: x + len(sys.argv))(1.0).dtype)
        if not sys.argv[1:]:
            subprocess.run([sys.executable, os.path.abspath(__file__), "child"], check=True, cwd="/")
    """,
    )
    hidden = project.write("site/sitecustomize.py", "import sys; sys.hidden_one_ran = True")
    search = os.pathsep.join([project.environment()["PYTHONPATH"], str(hidden.parent)])
    command = ("run", "--dir", "../cache", "--fail-on-miss", *PYTHON, "main.py")
    cold = project.cli(*command, check=False, PYTHONPATH=search, JAXCACHE_DIR=None)
    assert (cold.returncode, cold.stdout) == (3, "float64\n" * 2)
    assert cold.stderr.startswith("jaxcache: 0 hits (0 without tracing), 2 misses")
    assert cold.stderr.endswith("See `jaxcache explain --dir ../cache`.\n")
    assert len({event["process"] for event in project.ask("report")["events"]}) == 2
    warm = project.cli(*command, PYTHONPATH=search, JAXCACHE_DIR=None, JAXCACHE_READONLY=1)
    assert re.fullmatch(
        r"jaxcache: 2 hits \(0 without tracing\), 0 misses, \S+ s saved\njaxcache: spent .*\n",
        warm.stderr,
    )


@pytest.mark.parametrize("first", ["initialize_cache()", "cached_jit", "precompile"])
def test_run_leaves_a_program_that_uses_jaxcache_working(project, first):
    code = f"import jaxcache; jaxcache.{first}; import jax; jax.jit(lambda x: x + 1)(1.0)"
    assert project.cli("run", *PYTHON, "-c", code).stderr.startswith(
        "jaxcache: 0 hits (0 without tracing), 1 miss,"
    )


def test_run_passes_on_arguments_and_the_status(project):
    code = "import sys; print(sys.argv[1:]); sys.exit(7)"
    run = project.cli("run", *PYTHON, "-c", code, "--json", "--", "a b;$HOME", check=False)
    assert (run.returncode, run.stdout) == (7, "['--json', '--', 'a b;$HOME']\n")
    assert project.cli("run", "--", "no-such-command", check=False).returncode == 127


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_run_passes_on_a_signal_and_dies_of_it(project, number):
    code = (
        "import signal, time; signal.signal(2, signal.SIG_DFL); print(flush=True); time.sleep(100)"
    )
    process = project.start("-m", "jaxcache", "run", *PYTHON, "-c", code)
    process.stdout.readline()
    process.send_signal(number)
    run = finish(process, check=False)
    assert (run.returncode, run.stderr.startswith("jaxcache: 0 hits")) == (-number, True)


def test_ctrl_c_reaches_the_program_once(project):
    project.write(
        "main.py",
        """
        import signal, time
        seen = []
        signal.signal(signal.SIGINT, lambda *_: seen.append(1))
        print("ready", flush=True)
        while not seen: time.sleep(0.01)
        time.sleep(0.5)
        print("signals:", len(seen))
    """,
    )
    shown = on_a_terminal(
        project, "-m", "jaxcache", "run", *PYTHON, "main.py", type_after=(b"ready", b"\x03")
    )
    assert "signals: 1" in shown


def test_pytest_prints_one_summary_for_all_workers(project):
    project.write(
        "test_it.py",
        """
        import jax, pytest
        @pytest.mark.parametrize("n", range(4))
        def test_it(n):
            assert float(jax.jit(lambda x: x + n)(1.0)) == n + 1
    """,
    )
    cold = project.run("-m", "pytest", "--jaxcache", "-n", "2").stdout
    assert re.findall(r"jaxcache: .*misses", cold) == [
        "jaxcache: 0 hits (0 without tracing), 4 misses"
    ]
    project.write("pytest.ini", "[pytest]\njaxcache = true")
    assert "jaxcache: 4 hits (0 without tracing), 0 misses" in project.run("-m", "pytest").stdout
    project.write("pytest.ini", "[pytest]\njaxcache_skip_tracing = true")
    project.run("-m", "pytest")
    assert "4 hits (4 without tracing)" in project.run("-m", "pytest").stdout
    assert "4 hits (0 without" in project.run("-m", "pytest", JAXCACHE_SKIP_TRACING=0).stdout


def test_pytest_without_the_option_does_nothing(project):
    project.write(
        "test_it.py",
        """
        import sys
        def test_it():
            assert "jaxcache._api.pytest_plugin" in sys.modules and "jax" not in sys.modules
            import jax
            jax.jit(lambda x: x + 1)(1.0)
    """,
    )
    assert "jaxcache:" not in project.run("-m", "pytest").stdout
    assert (
        "jaxcache:"
        not in project.run("-m", "pytest", "-o", "jaxcache=true", "--no-jaxcache").stdout
    )
    assert not project.cache.exists()


def test_run_outlasts_a_missing_dependency_and_the_loss_of_its_temporary_folder(project):
    program = """if True:
        import os, shutil, sys
        sys.modules["msgpack"] = None
        import jax
        shutil.rmtree(os.environ["TMPDIR"])
    """
    scratch = project.write("scratch/file", "").parent
    run = project.cli("run", "--", sys.executable, "-c", program, TMPDIR=scratch)
    assert "runs uncached" in run.stderr and "no count" in run.stderr


@pytest.mark.parametrize("to_group", [True, False])
def test_a_signal_reaches_the_program_once(project, to_group):
    project.write(
        "main.py",
        """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR1})
        print(flush=True)
        while signal.sigwait({signal.SIGTERM, signal.SIGUSR1}) == signal.SIGUSR1:
            print("got one", flush=True)
    """,
    )
    with subprocess.Popen(
        [sys.executable, "-m", "jaxcache", "run", "--", sys.executable, "main.py"],
        cwd=project.source,
        env=project.environment(),
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)  # Or a second signal could merge with the first.
        (os.killpg if to_group else os.kill)(process.pid, signal.SIGUSR1)
        first = process.stdout.readline() if to_group else b""
        process.send_signal(signal.SIGCONT)
        first = first or process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert (first, process.stdout.read(), process.wait()) == (b"got one\n", b"", 0)
