"""`pytest --jaxcache`. Without the option this does nothing, and it never imports JAX itself."""

import os
from typing import Any

import pytest

from jaxcache._base import events, runs, summary
from jaxcache._runtime.runtime import stats


def pytest_addoption(parser: pytest.Parser) -> None:
    purpose = "cache every JAX compile on disk, for later runs and for all xdist workers"
    group = parser.getgroup("jaxcache")
    group.addoption("--jaxcache", action="store_true", default=None, help=purpose)
    group.addoption(
        "--no-jaxcache", action="store_false", dest="jaxcache", help="override the ini option"
    )
    parser.addini("jaxcache", purpose, type="bool", default=False)
    purpose = "the same, and let every jit skip its trace when it can"
    group.addoption("--jaxcache-skip-tracing", action="store_true", help=purpose)
    parser.addini("jaxcache_skip_tracing", purpose, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    option = config.getoption("jaxcache")
    skips = config.getoption("jaxcache_skip_tracing") or config.getini("jaxcache_skip_tracing")
    if (skips or config.getini("jaxcache")) if option is None else option:
        from jaxcache._api.autostart import _jaxcache_on_import
        from jaxcache._base import settings

        try:
            is_undecided = settings.resolve().skip_tracing is None
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
        os.environ.update(runs.variables())
        if skips and is_undecided:
            os.environ["JAXCACHE_SKIP_TRACING"] = "1"
        _jaxcache_on_import.install()
        config.pluginmanager.register(_Summary(), "jaxcache-summary")


class _Summary:
    def __init__(self) -> None:
        self._workers: list[dict[str, Any]] = []

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output["jaxcache"] = {k: v for k, v in vars(stats()).items() if k != "events"}

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._workers.append(getattr(node, "workeroutput", {}).get("jaxcache", {}))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        total = stats()
        for counts in self._workers:
            events.add_up(total, counts)
        terminalreporter.write_line(summary.in_full(total))
