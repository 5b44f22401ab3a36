"""Keeps full garbage collections out of a program's start. The collector stays on throughout.

A full collection visits all that the imports made: 0.1 to 0.5 s with a few large libraries.
"""

import contextlib
import gc
import sys
import time
from collections.abc import Iterator

_PATIENT = 999_983
_outer: list[int] = []
_START_SECONDS, _GROWTH = 60.0, 2


class _Start:
    began = 0.0
    blocks = 0
    is_over = sys.version_info >= (3, 14)  # Its collections are incremental.


def postpone_full_collection() -> None:
    """Restart the count that leads to one, if it is near. Young garbage is collected as ever.

    Python makes one when its heap has grown by a quarter. For a minute, the heap may double.
    """
    if _Start.is_over or 2 * gc.get_count()[2] < gc.get_threshold()[2] or not gc.isenabled():
        return
    now, blocks = time.monotonic(), sys.getallocatedblocks()
    if not _Start.blocks:
        _Start.began, _Start.blocks = now, blocks
    # What the program has frozen must stay so. Python 3.12 starts with a few hundred.
    _Start.is_over = now > _Start.began + _START_SECONDS or gc.get_freeze_count() > 1000
    if _Start.is_over:
        return
    if blocks > _GROWTH * _Start.blocks:
        gc.collect()
        _Start.blocks = sys.getallocatedblocks()
    else:
        gc.collect(1)
        gc.freeze()  # Which is the one way to zero the count.
        gc.unfreeze()


@contextlib.contextmanager
def patient() -> Iterator[None]:
    """For a burst of our own short-lived objects."""
    first, *rest = gc.get_threshold()
    if not 0 < first < _PATIENT:  # Also while another thread is here.
        yield
        return
    _outer[:] = [first]
    gc.set_threshold(_PATIENT, *rest)
    try:
        yield
    finally:
        restore()


def restore() -> None:
    """Unless the program has chosen a threshold of its own since."""
    first, *rest = gc.get_threshold()
    if first == _PATIENT and _outer:
        gc.set_threshold(_outer[0], *rest)
