import compileall
import os
import signal
import tempfile

import pytest
import s3_server
from harness import Project

import jaxcache

# Nothing from the caller's shell may steer the tests, or land in their real cache.
for name in list(os.environ):
    if name.startswith(("JAXCACHE_", "JAX_COMPILATION_CACHE")):
        del os.environ[name]
_scratch = tempfile.TemporaryDirectory()
os.environ["JAXCACHE_DIR"] = _scratch.name
# The programs under test write no bytecode, since they are edited faster than time stamps tick.
compileall.compile_dir(jaxcache.__path__[0], quiet=2)
# A shell's background job ignores Ctrl-C, and the programs under test would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.stop_processes()


@pytest.fixture(scope="session")
def s3_port():
    with s3_server.running() as port:
        yield port


# What CI's machines lack. With ONLY_EXPECTED_SKIPS=1, a test that skips for another reason fails.
EXPECTED_SKIPS = (
    "needs sys.monitoring",
    "that release does not run on this JAX",
    "this JAX has no Triton backend",
    "cannot mount a small disk",
    "switches users",
    "needs JAX's CUDA 12 plugin",  # The stage `platforms` has it.
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and "ONLY_EXPECTED_SKIPS" in os.environ:
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"An unexpected skip: {reason}"
    return report
