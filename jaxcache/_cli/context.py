"""What every command starts from."""

import dataclasses
import functools
from typing import TYPE_CHECKING

from jaxcache._base.settings import Settings

if TYPE_CHECKING:  # `jaxcache run` opens no store, and must not wait for its imports.
    from jaxcache._store.directory import Directory
    from jaxcache._store.journal import Pages, Run

OK, FAILED, BAD_USAGE, MISSED = 0, 1, 2, 3


class Failure(Exception):
    """Ends the command with this message and status."""

    def __init__(self, message: str, status: int = FAILED) -> None:
        super().__init__(message)
        self.status = status


@dataclasses.dataclass
class Cache:
    """Not a `Store`, which evicts as it opens: looking at a cache must not change it."""

    settings: Settings

    @functools.cached_property
    def journal(self) -> "Pages":
        from jaxcache._store import journal
        from jaxcache._store.directory import Directory

        return journal.read(Directory(self.settings.directory, 0), self.settings.secret)

    @functools.cached_property
    def directory(self) -> "Directory":
        from jaxcache._store.directory import Directory

        # Without a variable, the bound is the one that programs have set in their code.
        bound = None if "max_size" in self.settings.sources else self.journal.bound
        return Directory(self.settings.directory, bound or self.settings.max_size)

    def require_writable(self) -> None:
        if self.settings.readonly:
            raise Failure("JAXCACHE_READONLY is on, so the cache was left as it is.")

    def last_run(self) -> "Run":
        if not self.journal.runs:
            raise Failure(f"No run is on record in {self.settings.directory}.")
        return self.journal.runs[-1]
