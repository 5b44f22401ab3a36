"""Watches a Python call, turns what it read into guards, and checks them. No JAX.

A call can only get at an *old* object, one that was there before it, by a read: from its roots, or
from an object that it got earlier. So guards form a small program, in which each reads one thing
from an object that an earlier guard found. What the call makes itself needs no guard.

Imports point down this list:

    record/     from events to guards. `recording.py` is the way in.
    memo/       the reads that each entry of a memo owns
    effects/    whether the call changed anything; its output, and the replay of that
    observe/    the monitor, bytecode and hooks, which emit events and decide nothing
    model/      a class for each kind of read. `checker.py` is the way in.
    digest/     how each type of value is described
    policy/     trusted code, native callables and libraries, as data
    objects.py  reading an object without running its code
    patches.py  changes that last for the length of a watch

The rules of docs/skipping.md: where each is enforced, and its tests in tests/shortcut.

    1  Two kinds of code        policy/tiers.py, record/lines.py, digest/bindings.py,
                                digest/sources.py, digest/settings.py, ../_shortcut/subject.py
                                test_dependencies.py, test_declines.py
    2  Guard what was read      record/flow.py, record/escapes.py, model/object_reads.py
                                test_dependencies.py, ../guards/test_properties.py
    3  Native calls by list     policy/natives.py, policy/trusted_python.py, record/impurities.py,
                                record/corners.py, record/frames.py, record/imports.py
                                test_dependencies.py
    4  Memos                    memo/, record/memos.py, record/inheritance.py,
                                ../_shortcut/traces.py
                                test_dependencies.py, test_generated_programs.py
    5  The body runs once       ../_runtime/jits.py: `_settle` and `jit_called`
                                test_transparency.py, test_generated_programs.py
    6  Changes decline          effects/, record/recording.py: `_object_to_changes`
                                test_dependencies.py, test_transparency.py
    7  The program's objects    ../_shortcut/payload.py, ../_shortcut/copies.py
                                test_generated_programs.py, test_secrets_and_mocks.py
    8  One table of libraries   policy/libraries.py
                                test_library_table.py
    9  Watching breaks nothing  patches.py, observe/
                                test_transparency.py, test_secrets_and_mocks.py
"""
