"""Rules 7 and 9: what a trace read stays out of the cache, and watching disturbs nobody."""

import pytest
from harness import outcomes

from jaxcache._store import entry

HOLDERS = {
    "a callback's closure": "jax.debug.callback(lambda v, key=os.environ['TOKEN']: len(key), x)",
    "a static field": "Label(os.environ['TOKEN'])",
    "a hidden log record": "logging.getLogger('app').debug('token %s', os.environ['TOKEN'])",
    "a redacted log record": "redacting.warning('token %s', os.environ['TOKEN'])",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_secret_does_not_reach_the_cache(project, holder):
    project.script(f"""
        import dataclasses, logging
        jaxcache.initialize_cache(skip_tracing=True)
        @jax.tree_util.register_static
        @dataclasses.dataclass(frozen=True)
        class Label: text: str
        def redact(record):
            record.args = ("***",)
            return True
        redacting = logging.getLogger("redacting")
        redacting.addFilter(redact)
        @jax.jit
        def f(x): return x + 1, {HOLDERS[holder]}
        f(1.0)
    """)
    for _ in ("cold", "warm"):
        assert "hunter2" not in project.run(TOKEN="hunter2hunter2").stderr
    assert project.entries("shortcut")
    for path in project.entries("*"):
        stored = entry.decode(path.name, path.read_bytes())
        assert b"hunter2" not in stored.payload() + repr(stored.header).encode(), path.suffix


@pytest.mark.parametrize(
    "mocked",
    [
        "mock.patch('os.environ', {'K': '3'})",
        "mock.patch.object(log, 'warning', seen.append)",
    ],
)
def test_a_mock_is_seen(project, mocked):
    project.script(f"""
        import contextlib, logging
        from unittest import mock
        jaxcache.initialize_cache(skip_tracing=True)
        log, seen = logging.getLogger("app"), []
        @jax.jit
        def f(x):
            log.warning("tracing")
            return x * int(os.environ.get("K", 2))
        with {mocked} if sys.argv[1:] else contextlib.nullcontext():
            print(f(1.0), seen)
    """)
    project.run()
    assert outcomes(project.run()) == ["skipped"]
    assert project.run("main.py", "mocked").stdout == project.plain("main.py", "mocked").stdout


def test_another_thread_can_pickle_a_class_that_a_trace_is_reading(project):
    project.script("""
        import threading, cloudpickle
        class Model:
            k = 2
            def __call__(self, x): return x * self.k
        model, copies = Model(), []
        inside, done = threading.Event(), threading.Event()
        def ship():
            inside.wait()
            try: copies.append(cloudpickle.dumps(model))
            finally: done.set()
        threading.Thread(target=ship).start()
        @cached_jit
        def f(x):
            y = model(x)
            inside.set(), done.wait()
            return y
        f(1.0)
        assert b"jaxcache" not in copies[0]
        print(cloudpickle.loads(copies[0])(3))
    """)
    assert int(project.run().stdout) == 6
