"""Entries at an fsspec URL, laid out as in a cache directory. Every request has a deadline."""

import datetime
import math
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from jaxcache._base.background import in_thread
from jaxcache._base.errors import describe_error
from jaxcache._base.redaction import url_without_credentials, without_credentials
from jaxcache._base.signals import suppress, unless_signalled
from jaxcache._store import clients, entry
from jaxcache._store.eviction import StoredFile

T = TypeVar("T")

_SLOWEST_UPLOAD = 2**19  # bytes a second
# Importing a cloud client asks nothing of the network, but takes seconds on a busy machine.
_IMPORT_TIMEOUT = 30.0
_LISTING_TIMEOUT = 600.0
_PART, _ABANDONED_AFTER_NS = re.compile(r"[0-9a-f]{32}\.part"), 3600 * 10**9
_TIME_FIELDS = ("mtime", "LastModified", "last_modified", "updated", "created")


class RemoteError(Exception):
    """The remote failed or ran out of time. The message holds no credentials."""


class Refused(RemoteError):
    """These credentials may not do that."""


class Remote:
    def __init__(self, url: str, timeout: float) -> None:
        self._url = url
        self.label = url_without_credentials(url)
        self.timeout = timeout
        self._filesystem: Any = None
        self._folder = ""
        self._last_writes: dict[str, float] = {}
        self._has_bucket = self._has_read = self._was_denied = self._has_swept = False

    def connect(self) -> None:
        if self._filesystem is None:
            self._request(lambda: clients.import_for(self._url), _IMPORT_TIMEOUT)
            filesystem, root = self._request(lambda: clients.open_for(self._url))
            self._folder = f"{root.rstrip('/')}/jaxcache-v{entry.FORMAT_VERSION}/entries"
            self._filesystem = filesystem

    def read(self, name: str, with_payload: bool = True, secret: str = "") -> bytes | None:
        """In chunks, so that a large entry may take long while a silent server may not."""
        self.connect()
        chunk = entry.LARGE if with_payload else 2**16
        start = time.monotonic()
        first = self._read_range(name, 0, chunk)
        if first is None:
            return None
        size = entry.claimed_size(first[: entry.PREFIX_SIZE])
        header_end = entry.PREFIX_SIZE + entry.check_prefix(first, size)[0]
        size = size if with_payload else header_end
        pieces, received, is_verified = [first], len(first), False
        while received < size and len(pieces[-1]) >= chunk:
            if received >= header_end and not is_verified:
                entry.decode_header(name, b"".join(pieces), secret)
                is_verified = True
            if time.monotonic() - start < self.timeout / 8:
                chunk *= 4
            start = time.monotonic()
            pieces.append(self._read_range(name, received, min(size, received + chunk)) or b"")
            received += len(pieces[-1])
        return b"".join(pieces)

    def _read_range(self, name: str, start: int, end: int) -> bytes | None:
        def read() -> bytes | None:
            try:
                data = self._filesystem.cat_file(f"{self._folder}/{name}", start=start, end=end)
            except FileNotFoundError as error:
                if not self._has_bucket:
                    clients.require_bucket(self._filesystem, self._folder, error)
                    self._has_bucket = True
                return None
            except unless_signalled(Exception) as error:
                if clients.is_past_the_end(error):
                    return b""
                if self._filesystem.async_impl and clients.is_denial(error):
                    self._was_denied = True  # The answer to a miss, for a role that may not list.
                    return None
                raise
            self._has_bucket = self._has_read = True
            return data

        return self._request(read)

    def write(self, name: str, data: bytes) -> None:
        self.connect()
        filesystem, path = self._filesystem, f"{self._folder}/{name}"

        def write() -> None:
            if filesystem.async_impl:  # An object store: no folders, and objects appear whole.
                filesystem.pipe_file(path, data)
                return
            filesystem.makedirs(self._folder, exist_ok=True)
            part = f"{self._folder}/{os.urandom(16).hex()}.part"
            try:
                filesystem.pipe_file(part, data)
                filesystem.mv(part, path)
            except unless_signalled(Exception):
                with suppress(Exception):
                    filesystem.rm_file(part)
                raise

        if clients.is_gcs(self._url):
            self._wait_for_turn(name)
        self._request(write, self.timeout + len(data) / _SLOWEST_UPLOAD)
        if self._was_denied and not self._has_read and not self.has(name):
            raise Refused("these credentials may write entries, but not read them")
        if not (filesystem.async_impl or self._has_swept):
            self.sweep()

    def _wait_for_turn(self, name: str) -> None:
        """GCS refuses a second write to a name within a second."""
        now = time.monotonic()
        turn = self._last_writes[name] = max(now, self._last_writes.get(name, -math.inf) + 1.1)
        time.sleep(turn - now)

    def sweep(self) -> None:
        """Remove the partial uploads of processes that were killed, or that gave up."""

        def sweep() -> None:
            for path in self._filesystem.ls(self._folder, detail=False):
                if _PART.fullmatch(path.rpartition("/")[2]):
                    with suppress(OSError):
                        age_ns = time.time_ns() - _modified_ns(self._filesystem.info(path))
                        if age_ns > _ABANDONED_AFTER_NS:
                            self._filesystem.rm_file(path)

        self._has_swept = True
        with suppress(RemoteError):
            self._request(sweep)

    def has(self, name: str) -> bool:
        self.connect()
        return self._read_range(name, 0, 1) is not None

    def remove(self, name: str) -> None:
        def remove() -> None:
            with suppress(FileNotFoundError):
                self._filesystem.rm_file(f"{self._folder}/{name}")

        self.connect()
        self._request(remove)

    def files(self) -> list[StoredFile]:
        """An entry's last use is its upload: object stores cannot note a read."""

        def listing() -> list[dict[str, Any]]:
            try:
                return self._filesystem.ls(self._folder, detail=True)
            except FileNotFoundError:
                return []

        self.has(f"{'0' * 64}.program")  # A dead server fails here, at the short deadline.
        return [
            StoredFile(_modified_ns(item), item["size"], item["name"])
            for item in self._request(listing, _LISTING_TIMEOUT)
            if item["type"] == "file" and entry.NAME.fullmatch(item["name"].rpartition("/")[2])
        ]

    def _request(self, work: Callable[[], T], timeout: float | None = None) -> T:
        """Clients retry for minutes and cannot be interrupted, so a late one is left behind."""
        timeout = min(timeout or self.timeout, threading.TIMEOUT_MAX)
        try:
            future = in_thread(work, "jaxcache-remote", daemon=True)
            error = future.exception(timeout)
        except unless_signalled(TimeoutError):
            raise RemoteError(f"no answer in {timeout:.3g} s (JAXCACHE_REMOTE_TIMEOUT)") from None
        except unless_signalled(RuntimeError) as refusal:  # No new threads, as at shutdown.
            error = refusal
        if error is not None:
            cleaned = Exception(without_credentials(str(error), self._url))
            kind = Refused if clients.is_denial(error) else RemoteError
            raise kind(describe_error(cleaned).replace("Exception", type(error).__name__, 1))
        return future.result()


def _modified_ns(item: dict[str, Any]) -> int:
    when = next((item[field] for field in _TIME_FIELDS if item.get(field)), time.time())
    if isinstance(when, str):
        when = datetime.datetime.fromisoformat(when)
    return int((when.timestamp() if isinstance(when, datetime.datetime) else when) * 1e9)
