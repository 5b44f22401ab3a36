"""An exception from a signal handler is the program's, wherever it lands."""

import ast
import functools
import signal

import pytest
from harness import outcomes
from manual import ROOT

from jaxcache._base.signals import suppress, unless_signalled

BROAD = {"Exception", "OSError", "RuntimeError", "TimeoutError"}
NOT_IN_THE_PROGRAM = ("_cli", "autostart", "native")


def plain(number, frame):
    raise TimeoutError


def without_arguments(number, frame):
    del number, frame
    raise TimeoutError


def only_once(*_):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError


class Callable:
    def __call__(self, *arguments):
        plain(0, None)


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")
@pytest.mark.parametrize(
    "handler",
    [plain, without_arguments, only_once, Callable(), functools.partial(without_arguments)],
)
def test_it_is_told_from_a_fault(handler, request):
    old = signal.signal(signal.SIGUSR1, handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, old))
    with suppress(OSError):
        (ROOT / "absent").read_text()
    with pytest.raises(TimeoutError), suppress(OSError):
        try:
            signal.raise_signal(signal.SIGUSR1)
        except unless_signalled(Exception):
            pass


def test_no_broad_clause_can_swallow_one():
    found = []
    for path in (ROOT / "jaxcache").rglob("*.py"):
        for node in (
            () if {*NOT_IN_THE_PROGRAM} & {*path.parts} else ast.walk(ast.parse(path.read_bytes()))
        ):
            if isinstance(node, ast.ExceptHandler):
                caught = getattr(node.type, "elts", [node.type])
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "contextlib.suppress":
                caught = node.args
            else:
                continue
            if BROAD & set(map(ast.unparse, caught)):
                found.append(f"{path.name}:{node.lineno}")
    assert found == []


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs POSIX signals")
@pytest.mark.parametrize("skip", [False, True])
def test_a_timeout_in_any_step_reaches_the_program_and_costs_no_entry(project, skip):
    project.script(f"""
        import signal
        from jaxcache._adapter import executables, stablehlo, toolchain
        from jaxcache._adapter.lowering import walk
        from jaxcache._guards.record.recording import Recording
        from jaxcache._store import entry
        jaxcache.initialize_cache(skip_tracing={skip})
        def handler(*_): raise TimeoutError("the program's")
        signal.signal(signal.SIGUSR1, handler)
        def f(x): return x + 1
        def interrupt(owner, name):
            original, fired = getattr(owner, name), []
            def step(*args):
                setattr(owner, name, original)
                fired.append(name)
                signal.raise_signal(signal.SIGUSR1)
            setattr(owner, name, step)
            jax.clear_caches()
            try:
                jax.jit(f)(1.0)
                assert not fired, name
            except TimeoutError:
                print(name)
            setattr(owner, name, original)
        jax.devices()[0].client.live_executables()  # Nothing is loaded in another thread then.
        for owner, name in [
            (Recording, "_hear"), (walk, "program_digest"), (toolchain, "option_parts"),
            (executables, "load"), (entry, "decode"),
        ]:
            if sys.argv[1:]: interrupt(owner, name)
        jax.clear_caches()
        show(jax.jit(f)(1.0))
    """)
    first = project.run("main.py", "interrupt")
    assert ("_hear" if skip else "program_digest") in first.stdout
    second = project.run("main.py", "interrupt")
    assert {"load", "decode"} <= {*second.stdout.split()}
    assert (first.warnings, second.warnings, second.compiles) == ([], [], 0)
    assert outcomes(project.run()) == ["skipped" if skip else "hit"]
