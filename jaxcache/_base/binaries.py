"""Tells builds of a large native library apart without reading all of it.

jaxlib's binaries carry no build id, and two custom builds can share a version. But an installer
has already hashed each file, in the distribution's RECORD, and samples of the file show whether
something else was copied over it since.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from jaxcache._base.signals import unless_signalled

_SUFFIXES = (".so", ".dylib", ".dll", ".pyd")
_SAMPLES, _SAMPLE_SIZE = 16, 4096
# Copying an environment writes its files in any order, but within minutes.
_INSTALL_SECONDS = 600


def identify_binaries(places: Iterable[Path]) -> str:
    """One digest for the libraries in these folders, and these files. Paths do not count."""
    digest = hashlib.sha256()
    for place in places:
        if place.is_dir():
            files = sorted(place / name for name in os.listdir(place) if name.endswith(_SUFFIXES))
        else:
            files = [place] if place.is_file() else []
        record, installed = _record_of(place) if files else ("", 0.0)
        for file in files:
            status = file.stat()
            digest.update(sample_file(file, status.st_size))
            if status.st_size > _SAMPLES * _SAMPLE_SIZE:
                recorded = record.partition(f"/{file.name},sha256=")[2].partition("\n")[0].strip()
                is_as_installed = recorded and status.st_mtime < installed + _INSTALL_SECONDS
                digest.update((recorded if is_as_installed else str(status.st_mtime_ns)).encode())
    return digest.hexdigest()[:32]


def sample_file(path: Path | str, size: int) -> bytes:
    """The size, and evenly spread pieces of the file: all of it, if it is small."""
    step = max(_SAMPLE_SIZE, (size - _SAMPLE_SIZE) // (_SAMPLES - 1))
    pieces = [str(size).encode()]
    with open(path, "rb", buffering=0) as file:
        for offset in range(0, size, step):
            file.seek(offset)
            pieces.append(file.read(_SAMPLE_SIZE))
    return b"".join(pieces)


def _record_of(place: Path) -> tuple[str, float]:
    """The RECORD files of the distributions that may own `place`, and when they were written."""
    for package in [place, *place.parents][:4]:
        # jax_plugins/xla_cuda13 belongs to jax_cuda13_pjrt, so only the first word must agree.
        stem = package.name.partition("_")[0]
        try:
            names = sorted(os.listdir(package.parent))
            records = [
                package.parent / name / "RECORD"
                for name in names
                if name.endswith(".dist-info") and name.startswith((f"{stem}-", f"{stem}_"))
            ]
            if records:
                text = "\n".join(record.read_text(errors="replace") for record in records)
                return text, max(record.stat().st_mtime for record in records)
        except unless_signalled(OSError):
            continue
    return "", 0.0
