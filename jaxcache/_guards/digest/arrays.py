"""The digest of an array's whole content."""

from typing import Any

import numpy as np
from blake3 import blake3

_PIECE_BYTES = 2**24  # So that a strided array is never copied whole.


def content_digest(array: np.ndarray[Any, Any]) -> bytes:
    array = np.asarray(array)  # A plain view, with none of a subclass's methods.
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    dtype = array.dtype
    output = blake3(f"{dtype.name} {dtype.str} {array.shape}".encode())
    step = max(1, _PIECE_BYTES // max(1, array.itemsize))
    for start in range(0, array.size if array.itemsize else 0, step):
        output.update(flat[start : start + step].view(np.uint8).data)
    return output.digest()
