"""A JAX that lacks an internal costs only the feature that needs it."""

import ast
import json
import re
from pathlib import Path

import jax
import pytest

from jaxcache._adapter import features

NEEDS = {need.split()[0] for feature in features.FEATURES for need in feature.each_need()}
# Attributes of objects that exist only once a backend does. Their absence is caught where they
# are read, and costs that one call its shortcut.
READ_UNDER_GUARD = {"_device_assignment", "_logical_device_ids", "_base_array", "_committed"}
READ_UNDER_GUARD |= {"_hlo", "_executable", "_impl", "_hlo_sharding"}
JAXCACHES_OWN = {"_file", "_jitted", "_options", "_contents", "_values", "_last"}
PYTHONS_OWN = {"_asdict", "_make", "_fields", "_replace", "_getframe"}


def dotted(node):
    if isinstance(node, ast.Attribute):
        return (start := dotted(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def private_names(path):
    """Each `module.name` that the file takes from `jax._src`, and each private attribute."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    modules = {
        alias.asname or alias.name: f"{node.module}.{alias.name}".removeprefix("jax._src.")
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jax._src")
        for alias in node.names
    }
    for node in nodes:
        if isinstance(node, ast.Attribute):
            owner = dotted(node.value) or ""
            if owner in modules:
                yield f"{modules[owner]}.{node.attr}"
            elif node.attr.startswith("_") and not node.attr.endswith("__") and owner != "self":
                yield node.attr


def test_the_lists_of_needs_are_complete():
    words = {word for need in NEEDS for word in need.split(".")} | {"_get_vjp"}  # A parameter.
    words |= READ_UNDER_GUARD | JAXCACHES_OWN | PYTHONS_OWN
    undeclared = {
        f"{path.name}: {name}"
        for path in Path(features.__file__).parent.rglob("*.py")
        for name in private_names(path)
        if name not in words and not any(f"{need}.".startswith(f"{name}.") for need in NEEDS)
    }
    assert undeclared == set()


def test_this_jax_has_every_feature_that_it_is_new_enough_for():
    assert [f.problem for f in features.FEATURES if f.problem and not f.is_too_new] == []


@pytest.mark.parametrize("lost", sorted(NEEDS))
def test_each_need_decides_only_the_features_that_name_it(monkeypatch, lost):
    real = features.resolve
    monkeypatch.setattr(features, "resolve", lambda name: real(name + "_gone" * (name == lost)))
    for feature in features.FEATURES:
        monkeypatch.setitem(vars(feature), "problem", "")
        del vars(feature)["problem"]

    def rests_on_it(feature):
        names = [need.split()[0] for need in feature.each_need()]
        return lost in names or bool(feature.builds_on and rests_on_it(feature.builds_on))

    for feature in features.FEATURES:
        assert (lost in feature.problem) == (rests_on_it(feature) and not feature.is_too_new)


SABOTAGE = """
    import importlib, inspect, operator, sys
    def lose(module, path, parameter=None):
        '''JAX goes on working, as after a rename. Only a look-up from jaxcache fails.'''
        owner, _, name = path.rpartition(".")
        owner = operator.attrgetter(owner)(importlib.import_module(module)) if owner else importlib.import_module(module)
        real = getattr(owner, name)
        if parameter == "unused":  # By JAX itself, here.
            return delattr(owner, name)
        if parameter:
            def renamed(*args, **kwargs): return real(*args, **kwargs)
            old = inspect.signature(real)
            renamed.__signature__ = old.replace(parameters=[
                p.replace(name="renamed") if p.name == parameter else p for p in old.parameters.values()])
            return setattr(owner, name, renamed)
        def look_up(self, wanted):
            if wanted == name and sys._getframe(1).f_globals["__name__"].startswith("jaxcache"):
                raise AttributeError(wanted)
            return object.__getattribute__(self, wanted)
        owner.__class__ = type("Module", (type(owner),), {"__getattribute__": look_up})
    if len(sys.argv) > 1:
        lose(*sys.argv[1:])
"""
EVERYTHING = """
    jaxcache.initialize_cache()
    def f(x): return jnp.linalg.solve(x, x[0]) + 1
    X = np.eye(3, dtype="float32") * 2
    show(cached_jit(f)(X))
    show(cached_jit(lambda x: x * 2)(X))
    for name, use in {
        "save": lambda: jaxcache.save("f.jaxfn", f, X),
        "load": lambda: jaxcache.load("f.jaxfn")(X),
        "enable_jaxpr_pickling": jaxcache.enable_jaxpr_pickling,
    }.items():
        try: use()
        except NotImplementedError as error: print("refused:", error)
"""


@pytest.mark.parametrize(
    ("lost", "gone"),
    {
        "compiler _cache_read cache_key": "the compile cache",
        "cache_key custom_hook": "the compile cache",
        "lib.xla_client AutotuneCacheMode unused": "the GPU autotuning cache",
        "pjit _get_fastpath_data out_flat": "skipping the trace",
        "pjit _resolve_and_lower": "skipping the trace",
        "config trace_context_names": "skipping the trace",
        "compiler use_detailed_logging": "the jaxpr key",
        "compiler _is_executable_in_cache": "",
        "compiler _compile_and_share_module cache_key": "",
        "linear_util EmptyStoreValue unused": "enable_jaxpr_pickling",
    }.items(),
)
def test_without_an_internal_the_rest_works_and_one_message_says_so(project, lost, gone):
    module, name, *parameter = lost.split()
    if module.startswith("lib."):
        module, name = "lib", f"{module[4:]}.{name}"
    arguments = ("main.py", f"jax._src.{module}", name, *parameter)
    name = name.rpartition(".")[2]
    project.script(EVERYTHING, before=SABOTAGE)
    cold, warm = project.run(*arguments), project.run(*arguments)
    assert cold.shown == warm.shown == project.plain().shown
    messages = cold.warnings + [line for line in cold.stdout.splitlines() if "refused:" in line]
    assert len(messages) == bool(gone)
    assert all(gone in message and name in message for message in messages)
    assert warm.compiles == 0
    assert (warm.traces_skipped == 0) == (gone in ("the compile cache", "skipping the trace"))
    assert bool(project.entries()) == (gone != "the compile cache")


def test_a_parameter_that_jax_adds_or_moves_is_no_break(project):
    project.script(
        "show(cached_jit(lambda x: x + 1)(1.0))",
        before="""
        from jax._src import compiler
        import inspect
        source = inspect.getsource(compiler.compile_or_get_cached).replace("_cache_read(", "_cache_read(7, ")
        exec(source, vars(compiler))
        old = compiler._cache_read
        compiler._cache_read = lambda novelty, module_name, cache_key, compile_options, *more: old(
            module_name, cache_key, compile_options, *more)
    """,
    )
    cold, warm = project.run(), project.run()
    assert (cold.compiles, warm.compiles, warm.traces_skipped, warm.warnings) == (1, 0, 1, [])


def test_each_cache_of_traces_in_jaxs_source_has_a_hook():
    """A cached function that takes a function and traces it would hide what that one reads."""
    from jaxcache._adapter.trace_hooks import CACHES

    root, found = Path(jax.__file__).parent / "_src", set()
    for path in root.rglob("*.py"):
        pattern = r"(?m)^@.*cache.*\n(?:@.*\n)*def (\w+)\(\s*(?:f|fn|fun|func|computation)\b((?:.*\n)(?:[ )].*\n|\n)*)"
        for name, body in re.findall(pattern, path.read_text("utf-8")):
            if "trace_to_jaxpr" in body:
                found.add((".".join(path.relative_to(root).with_suffix("").parts), name))
    assert found
    assert found <= {(module, name) for module, names in CACHES.items() for name in names}


def test_doctor_shows_each_feature(project):
    rows = json.loads(project.cli("doctor", "--json").stdout)["features"]
    assert rows == [
        {"feature": f.name, "ok": not f.problem, "problem": f.problem} for f in features.FEATURES
    ]


def test_the_table_in_the_docs_is_true():
    page = (Path(__file__).parents[2] / "docs" / "platforms.md").read_text("utf-8")
    rows = [line.replace("`", "").lower().split("|") for line in page.splitlines()]
    table = {row[1].strip(): row[2].strip() for row in rows if len(row) == 5}
    assert {f.name.lower(): f.since for f in features.FEATURES}.items() <= table.items()
