"""Runs a script, and reports the time from the end of its imports: `timed_program.py SCRIPT`."""

import ast
import importlib
import json
import os
import resource
import sys
import time
import types
from pathlib import Path


def time_guard_checks(records):
    find = records.find

    def timed(*arguments):
        start = time.perf_counter()
        try:
            return find(*arguments)
        finally:
            figures["checks"] += time.perf_counter() - start

    records.find = timed


figures = {"checks": 0.0, "tracing": 0.0}
del sys.argv[0]
path = sys.argv[0]
statements = ast.parse(Path(path).read_text()).body
count = 1 + max(i for i, s in enumerate(statements) if isinstance(s, ast.Import | ast.ImportFrom))
imports, rest = (
    compile(ast.Module(part, []), path, "exec") for part in (statements[:count], statements[count:])
)
this, program = sys.modules["__main__"], types.ModuleType("__main__")
sys.modules["__main__"], program.__file__ = program, path
exec(imports, vars(program))
if os.environ.get("JAXCACHE_SKIP_TRACING"):
    time_guard_checks(importlib.import_module("jaxcache._shortcut.records"))
start = time.perf_counter()
exec(rest, vars(program))
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
memory = peak / (2**20 if sys.platform == "darwin" else 2**10)
if "jaxcache" in sys.modules:
    figures["tracing"] = sys.modules["jaxcache"].stats().trace_seconds
print(json.dumps({"after imports": seconds, "memory": memory, **figures}))
