"""Tells the user's own files from those of libraries, so that reports point at the user's lines."""

import os
from collections.abc import Iterable

_PACKAGES = f"-packages{os.sep}"
_NOT_THE_USERS = (
    os.path.dirname(os.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen ",
)


def is_installed(path: object) -> bool:
    return type(path) is str and _PACKAGES in path


def is_users(path: str) -> bool:
    return not (is_installed(path) or path.startswith(_NOT_THE_USERS))


def nearest_users_line(lines: Iterable[tuple[str, int]]) -> str:
    """Of a stack's files and line numbers, innermost first. Empty if none is the user's."""
    return next((f"{path}:{number}" for path, number in lines if is_users(path)), "")


def short(place: str) -> str:
    """A library's file from its package on, and any other by its name alone."""
    return place.rpartition(_PACKAGES)[2] if is_installed(place) else os.path.basename(place)
