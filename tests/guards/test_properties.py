"""Rule 2: random Python programs and mutations, against the guards alone.

Each program reads some slots of a random object graph, by random means, and adds them up. A change
to a slot that it read must fail a guard. A change to any other slot must not.
"""

import functools
import random
import subprocess
import sys
import types

import pytest
from no_jax import holds, record

from jaxcache._guards.model.read import Root

PRELUDE = """\
import argparse, dataclasses, functools, operator, threading, types
class Plain: pass
class Slotted: __slots__ = ("a", "b", "c")
class Local(threading.local): pass
class Proxy:
    def __init__(self): self.__dict__["fields"] = {}
    def __getattr__(self, name): return self.fields[name]
    def __setattr__(self, name, value): self.fields[name] = value
class Guarded:
    def __getattribute__(self, name): return super().__getattribute__(name)
"""
# How to make a holder, and whether its reads are still seen one by one once we lose sight of it.
HOLDERS = {
    "Plain()": True,
    "Slotted()": True,
    "Local()": True,
    "Proxy()": True,
    "Guarded()": True,
    "argparse.Namespace()": True,
    "types.ModuleType('m')": True,
    "types.SimpleNamespace()": False,
    "type('C', (), {})": False,
    "{}": False,
}
# Each keeps sight of the holder `{0}`, or else loses it.
SEEN = ["{0}.{1}", "getattr({0}, '{1}')"]
LOST = [
    "(lambda o: o.{1})({0})",
    "operator.attrgetter('{1}')({0})",
    "getattr({0}, '{1}'.lower())",
    "[o.{1} for o in [{0}]][0]",
    "next(map(getattr, [{0}], ['{1}']))",
]
SEEN_ITEM, LOST_ITEM = (
    ["{0}['{1}']", "{0}.get('{1}', 0)"],
    ["dict({0})['{1}']", "{0}['{1}'.lower()]"],
)
# Each makes `{0}()` give the expression.
ROUTES = [
    "def {0}(): return {1}",
    "{0} = lambda: {1}",
    "def {0}():\n    if False:\n        return UNREAD\n    return {1}",
    "def {0}():\n    for _ in range(2):\n        value = {1}\n    return value",
    "def {0}():\n    def inner(): return {1}\n    return inner()",
    "def {0}():\n    try:\n        raise KeyError\n    except KeyError:\n        return {1}",
    "def {0}(): return next({1} for _ in 'x')",
    "def {0}():\n    def values():\n        yield 0\n        yield {1}\n    return sum(values())",
    'def {0}(): return eval("{1}")',
    "{0} = functools.partial(lambda _: {1}, 0)",
    "{0} = functools.cache(lambda: {1})",
    "{0} = (lambda g: lambda: g())(lambda: {1})",
    "class {0}_c:\n    def __call__(self): return {1}\n{0} = {0}_c()",
    "class {0}_c:\n    p = property(lambda self: {1})\n{0}_o = {0}_c()\ndef {0}(): return {0}_o.p",
    "class {0}_c:\n    @classmethod\n    def m(cls): return {1}\ndef {0}(): return {0}_c.m()",
    "def {0}():\n    class Inner: value = {1}\n    return Inner.value",
]


def generate(rng):
    """The program's lines, then the slots that it reads, and those that it surely does not."""
    lines, slots, holders = ["UNREAD = 1"], {"UNREAD": None}, {}

    def build(path, depth):
        holders[path] = kind = rng.choice(list(HOLDERS))
        lines.append(f"{path} = {kind}")
        for name in "abc":
            child = f"{path}['{name}']" if kind == "{}" else f"{path}.{name}"
            if depth and rng.random() < 0.4:
                build(child, depth - 1)
            else:
                lines.append(f"{child} = {len(lines)}")
                slots[child] = None

    build("root", 2)
    read, widened, calls = set(), set(), []
    for index in range(rng.randrange(1, 4)):
        path = expression = "root"
        is_in_sight = True
        while path in holders:
            name, is_dict = rng.choice("abc"), holders[path] == "{}"
            loses = rng.random() < 0.3
            if (loses or not is_in_sight) and not HOLDERS[holders[path]]:
                widened.add(path)
            # What comes out of an instance's own code is out of sight too.
            is_in_sight = (
                is_in_sight and not loses and holders[path] not in ("Proxy()", "Guarded()")
            )
            # With `super`, a slot can be read past the hook.
            if (holders[path] == "Proxy()" and loses) or holders[path] == "Slotted()":
                widened.add(path)
            ways = ((SEEN, LOST), (SEEN_ITEM, LOST_ITEM))[is_dict][loses]
            expression = rng.choice(ways).format(expression, name)
            path = f"{path}['{name}']" if is_dict else f"{path}.{name}"
        read.add(path)
        lines.append(rng.choice(ROUTES).format(f"g{index}", expression))
        calls.append(f"g{index}()")
    lines.append(f"def main(): return {' + '.join(calls)}")
    unread = [s for s in slots if s not in read and not any(s.startswith(w) for w in widened)]
    return lines, sorted(read), unread


_compiled = functools.cache(lambda text: compile(text, "program.py", "exec"))


def load(lines, change=""):
    """As a new process would: every object is another one."""
    module = types.ModuleType("program")
    for text in (PRELUDE, "\n".join(lines), change):
        exec(_compiled(text), vars(module))
    sys.modules["program"] = module
    return module.main, [Root("main", "main", module.main)]


@pytest.mark.parametrize("seed", range(4))
def test_just_what_was_read_is_guarded(seed, monkeypatch):
    monkeypatch.setitem(sys.modules, "program", None)
    rng = random.Random(seed)
    for _ in range(500):
        lines, read, unread = generate(rng)
        text = "\n".join(lines)
        main, roots = load(lines)
        result, recorded = record(main, roots)
        assert holds(recorded, load(lines)[1]), text
        main, roots = load(lines, change := f"{rng.choice(read)} += 1000")
        assert not holds(recorded, roots), f"{text}\nstale after {change}"
        assert main() != result
        main, roots = load(lines, change := f"{rng.choice(unread)} += 1000")
        assert holds(recorded, roots), f"{text}\nneedless after {change}"
        assert main() == result


def test_the_guards_import_no_jax():
    code = "import sys, jaxcache._guards.record.recording; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
