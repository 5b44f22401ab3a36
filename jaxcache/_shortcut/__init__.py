"""Shortcuts: from a call straight to its exact key, while all that tracing read is unchanged.

    fingerprint   a digest of any Python value
    watcher       what runs, and what it opens, during a trace
    recorder      turns that into guards, each read before the trace can change it
    guards        what a guard's value is now
    records       guards and shortcuts in the store
    following     from a shortcut to a loaded program

A function's fingerprint holds its code and closure but not its globals. Those become guards only
if the function runs, so code that a trace never reaches can change freely.
"""
