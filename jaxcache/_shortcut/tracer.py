"""Traces and lowers a call, under watch if it may leave a shortcut."""

import functools
import time
from typing import NamedTuple

from jaxcache._adapter import ambient, programs
from jaxcache._adapter.programs import Lowered
from jaxcache._base.errors import objection_for
from jaxcache._base.objections import Cause, Objection
from jaxcache._base.signals import unless_signalled
from jaxcache._guards.digest.framework import Framework
from jaxcache._guards.effects import capture
from jaxcache._guards.record import recording
from jaxcache._guards.record.recording import Recorded
from jaxcache._shortcut.subject import Subject, Target


class Traced(NamedTuple):
    trace: object
    """As JAX's own slow path would have it."""
    lowered: Lowered | None
    """None if it did not lower. The call that follows then fails in JAX's own words."""
    trace_seconds: float
    lower_seconds: float
    failure: Objection | None
    """Why it did not lower."""
    outputs_of_lowering: int
    """How many of the recording's outputs, at their end."""
    recorded: Recorded | None = None


def trace(target: Target, subject: Subject | None, framework: Framework) -> Traced:
    """It raises only what tracing raises."""
    if subject is None:
        return _lower(target)
    body = functools.partial(_lower, target)
    traced, recorded = recording.record(body, subject.roots, framework, target.repeats_text)
    return traced._replace(recorded=recorded)


def _lower(target: Target) -> Traced:
    current, options, start = recording.current(), ambient.all_options(), time.perf_counter()
    outputs = listener.outputs if (listener := capture.current()) else []
    trace = programs.trace(target.jit, target.call)
    middle, count = time.perf_counter(), len(outputs)
    try:
        lowered, failure = Lowered(trace), None
    except unless_signalled(Exception) as error:
        lowered, failure = None, objection_for(error)
    if current and ambient.all_options()[: len(options)] != options:
        current.object_to("tracing changes an option of JAX's", Cause.SIDE_EFFECT)
    seconds = (middle - start, time.perf_counter() - middle)
    return Traced(trace, lowered, *seconds, failure, len(outputs) - count)
