"""A program's dealings with its remote: uploads in the background, and giving up on it."""

import threading
import time
from collections.abc import Callable

from jaxcache._base.errors import report_fault
from jaxcache._base.settings import Settings
from jaxcache._base.signals import suppress, unless_signalled
from jaxcache._store.layout import Layout
from jaxcache._store.remote import Refused, Remote, RemoteError
from jaxcache._store.unsent import Unsent

_UPLOADERS = 4
# A remote that answers just in time must not cost a timeout for each of a thousand small programs.
_SLOW_ANSWERS = 3
_TIMEOUTS_AT_EXIT = 5

Content = Callable[[], bytes | None]
"""None if there is nothing to send."""


class Sharing:
    def __init__(self, settings: Settings, layout: Layout) -> None:
        self._settings = settings
        self._remote = Remote(self._settings.remote, self._settings.remote_timeout)
        self.label = self._remote.label
        self.unsent = Unsent(layout, self.label)
        self._may_read = True
        self._may_write = self.is_writer = not (settings.readonly or settings.remote_readonly)
        self._failure = ""
        self._slow_answers = 0
        self._changed = threading.Condition()
        self._waiting: dict[str, Content] = {}
        self._offered: set[str] = set()
        self._uploaders = 0
        self._has_given_up = False

    def read(self, name: str) -> bytes | None:
        data = None
        if self._may_read:
            try:
                self._remote.connect()
                start = time.monotonic()
                data = self._remote.read(name, secret=self._settings.secret)
                is_slow = time.monotonic() - start > self._remote.timeout / 3
                self._slow_answers = (self._slow_answers + 1) * is_slow
                if self._slow_answers >= _SLOW_ANSWERS and len(data or b"") < 2**16:
                    raise RemoteError("it answers too slowly (JAXCACHE_REMOTE_TIMEOUT)")
            except RemoteError as error:
                self._may_read = self._may_write = False
                self._failure = f"cannot use the remote {self.label}: {error}"
        self._report(self._settings.strict)
        return data

    def peek(self, name: str) -> bytes | None:
        """For a guess. A failure is left for a real request to find."""
        with suppress(RemoteError):
            return self._remote.read(name, secret=self._settings.secret) if self._may_read else None
        return None

    def upload(self, name: str, content: Content, is_owed: bool = True) -> None:
        """What `is_owed` and does not arrive is left for a later run."""
        if self.is_writer and is_owed:
            self.unsent.add(name)
        if not self._may_write:
            return
        with self._changed, suppress(RuntimeError):  # No new threads at shutdown.
            self._waiting[name] = content
            self._offered.add(name)
            if self._uploaders < _UPLOADERS:
                threading.Thread(target=self._work, name="jaxcache-upload", daemon=True).start()
                self._uploaders += 1

    def upload_if_absent(self, name: str, content: Content) -> None:
        if name not in self._offered:
            self.upload(name, lambda: None if self._remote.has(name) else content())

    def _work(self) -> None:
        while job := self._next_job():
            name, content = job
            try:
                if data := content():
                    self._remote.write(name, data)
                self.unsent.discard(name)
            except unless_signalled(Exception) as error:
                if self._remote_has(name):
                    # A role may create objects and not replace them, and GCS takes only one write a
                    # second to a name. Neither says anything about new names.
                    if isinstance(error, Refused):
                        self.unsent.discard(name)
                    continue
                # Credentials that may only read are common, so reading goes on.
                self._may_write = False
                self._failure = f"cannot upload to the remote {self.label}: {error}"
                if isinstance(error, Refused):  # A later run would be refused too.
                    self.is_writer = False
                    for each in self.unsent.names():
                        self.unsent.discard(each)

    def _remote_has(self, name: str) -> bool:
        with suppress(RemoteError):
            return self._may_read and self._remote.has(name)
        return False

    def _next_job(self) -> tuple[str, Content] | None:
        with self._changed:
            if self._may_write and self._waiting:
                name = next(iter(self._waiting))
                return name, self._waiting.pop(name)
            self._waiting.clear()
            self._uploaders -= 1
            self._changed.notify_all()
            return None

    def flush(self, at_exit: bool = False) -> None:
        """Each upload has a deadline, and the first to miss it cancels the rest."""
        timeout = min(_TIMEOUTS_AT_EXIT * self._remote.timeout, threading.TIMEOUT_MAX)
        with self._changed:
            is_over = self._changed.wait_for(
                lambda: self._has_given_up or not self._uploaders, timeout if at_exit else None
            )
        if not is_over:
            self._may_write, self._has_given_up = False, True
            self._failure = (
                f"cannot upload to the remote {self.label} within {timeout:g} s of the exit "
                f"({_TIMEOUTS_AT_EXIT} times JAXCACHE_REMOTE_TIMEOUT). A later run sends the rest"
            )
        self._report(strict=False)

    def _report(self, strict: bool) -> None:
        failure, self._failure = self._failure, ""
        if failure:
            message = f"{failure}. This process will not try again."
            report_fault(("remote", self.label), message, strict=strict)
