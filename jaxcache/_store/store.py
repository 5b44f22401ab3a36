"""The store as the cache sees it: the directory, then its layers, then the remote.

Every fault becomes a miss and one warning.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from jaxcache._base.errors import report_fault
from jaxcache._base.settings import Settings
from jaxcache._base.signals import suppress, unless_signalled
from jaxcache._store import entry, parcel
from jaxcache._store.crashes import Crashes
from jaxcache._store.directory import Directory
from jaxcache._store.entry import DamagedEntry, Entry, UntrustedEntry
from jaxcache._store.eviction import NOTES_SHARE
from jaxcache._store.held_entry import HeldEntry
from jaxcache._store.journal import Journal
from jaxcache._store.sharing import Sharing
from jaxcache._store.waiting import WaitedInVain, wait_for_turn

_KEPT_IN_MEMORY = 2**23


class Lookup(NamedTuple):
    entry: Entry | None
    problem: str = ""
    """What was wrong with the entry, if there was one."""


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.directory = Directory(settings.directory, settings.max_size)
        self.is_writable = not settings.readonly and settings.max_size > 0
        self._layers = [Directory(path, 0) for path in settings.layers]
        self._problems: dict[str, str] = {}
        """Why an entry was removed, for whoever misses it next."""
        self._start()
        self._has_made_xla_folder = False
        if not (settings.readonly or settings.disable):
            # A directory that we cannot write is only worth a warning once there is a miss.
            with suppress(OSError):
                self.directory.tidy()

    def after_fork(self) -> None:
        self.crashes.close(is_owner=False)
        self._start()

    def _start(self) -> None:
        """Set up all that has threads or work in hand."""
        layout = self.directory.layout
        self.journal = Journal(self.settings)
        self.crashes = Crashes(layout, self.is_writable)
        self._sharing = Sharing(self.settings, layout) if self.settings.remote else None
        self._fetched: dict[str, bytes] = {}
        """What came from the remote before anyone asked. It is not verified."""
        self._used: dict[str, None] = {}
        self._has_uploaded = False

    def close(self) -> None:
        self.crashes.close()
        self.journal.flush()
        if self._sharing:
            self._sharing.flush(at_exit=True)

    def get(self, name: str, *, remote: bool = True) -> Lookup:
        problem = ""
        for lookup in self.lookups(name, remote=remote):
            if lookup.entry:
                return lookup
            problem = problem or lookup.problem
        return Lookup(None, problem or self._problems.get(name, ""))

    def lookups(self, name: str, *, remote: bool = True, fill: bool = True) -> Iterator[Lookup]:
        """What each place has under the name, the nearest first. With `fill`, keep the remote's."""
        for directory in (self.directory, *self._layers):
            yield self._noted(name, self._get_from(directory, name))
        if remote and self._sharing and not name.endswith(entry.NOTES):
            if name in self._fetched:
                take = self._fetched.pop if fill else self._fetched.get
                yield self._noted(name, self._download(name, lambda n: take(n, None), fill))
            yield self._noted(name, self._download(name, self._sharing.read, fill))

    def _noted(self, name: str, lookup: Lookup) -> Lookup:
        if lookup.entry and self._sharing and not name.endswith(entry.NOTES):
            self._used[name] = None
        return lookup

    def _get_from(self, directory: Directory, name: str) -> Lookup:
        is_main = directory is self.directory
        try:
            data = directory.read(name, secret=self.settings.secret)
            if data is None:
                if not is_main:
                    os.stat(directory.path)  # A mistyped layer deserves a warning.
                return Lookup(None)
            found = entry.decode(name, data, self.settings.secret)
        except DamagedEntry as damage:
            if is_main:
                self.remove(name)
            return Lookup(None, self._refuse(name, directory.path, f"was damaged: {damage}"))
        except UntrustedEntry as reason:
            return Lookup(None, f"the stored entry was not loaded: {reason}")
        except MemoryError:
            return Lookup(None, "the stored entry does not fit in memory")
        except unless_signalled(OSError) as error:
            if not is_main:
                self.report(directory.path, f"cannot read the layer {directory.path} ({error}).")
                return Lookup(None)
            self._report(error)
            return Lookup(None, f"the stored entry could not be read: {error.strerror}")
        if is_main:
            self.touch(name)
        return Lookup(found)

    def _download(self, name: str, read: Callable[[str], bytes | None], fill: bool) -> Lookup:
        try:
            data = read(name)
            if data is None:
                return Lookup(None)
            found = entry.decode(name, data, self.settings.secret)
        except DamagedEntry as damage:
            place = self._sharing and self._sharing.label
            return Lookup(None, self._refuse(name, place, f"was damaged: {damage}"))
        except UntrustedEntry as reason:
            return Lookup(None, f"the remote's entry was not loaded: {reason}")
        if fill and self.is_writable:
            self._write(name, [data])
        return Lookup(found)

    def peek(self, name: str, remote: bool = False) -> Entry | None:
        """For a guess: it reports no fault, and does not count as a use."""
        if found := self._read_quietly(name):
            return found[1]
        with suppress(DamagedEntry, UntrustedEntry):
            data = self._fetched.get(name)
            if remote and self._sharing and not data:
                data = self._sharing.peek(name)
            if data:
                whole = entry.decode(name, data, self.settings.secret)
                self._fetched[name] = data
                return whole
        return None

    def _read_quietly(self, name: str, largest: float = float("inf")) -> tuple[bytes, Entry] | None:
        secret = self.settings.secret
        for directory in (self.directory, *self._layers):
            with suppress(OSError, DamagedEntry, UntrustedEntry, MemoryError):
                if directory.size_of(name) <= largest and (
                    data := directory.read(name, True, secret)
                ):
                    return data, entry.decode(name, data, secret)
        return None

    def note_use(self, name: str) -> None:
        """Of an entry that was peeked at."""
        if name in self._fetched:
            self.get(name)
        else:
            self.touch(name)
            self._used.update({name: None} if self._sharing else {})

    def payload_later(self, name: str, found: Entry) -> Callable[[], bytes]:
        """What gives the payload also once it is evicted, and takes little memory till then."""
        if len(found.compressed) > _KEPT_IN_MEMORY and os.name == "posix":
            for directory in (self.directory, *self._layers):
                with suppress(OSError):
                    return HeldEntry(directory.hold(name), name, self.settings.secret).payload
        return found.payload

    def fetch_parcel(self, name: str) -> bool:
        """Whether the remote had it. Its entries are then looked up without a request."""
        with suppress(DamagedEntry, UntrustedEntry):
            if data := self._sharing and self._sharing.read(name):
                self._fetched |= parcel.decode(name, data, self.settings.secret)
        return bool(self._fetched)

    def send_parcel(self, aliases: list[str], notes: list[str], is_new: bool) -> None:
        """Upload the notes and the small entries that this process has used, as one."""
        names, is_worth_it = [*notes, *self._used], len(self._used) >= parcel.FEWEST_MEMBERS

        def read(name: str) -> bytes:
            found = ((each, self._read_quietly(each, parcel.LARGEST_MEMBER)) for each in names)
            members = ((each, stored[0]) for each, stored in found if stored)
            return parcel.encode(name, members, self.settings.secret)

        if self._sharing and (is_new or self._has_uploaded) and is_worth_it:
            self._used, self._has_uploaded = {}, False
            for name in aliases:
                self._sharing.upload(name, functools.partial(read, name), is_owed=False)

    def exists(self) -> bool:
        """A cache that was removed, as a temporary one is, must stay gone at exit."""
        return os.path.isdir(self.directory.layout.entries)

    def header(self, name: str) -> dict[str, Any] | None:
        """The verified header, if this machine has the entry. It does not count as a use."""
        for directory in (self.directory, *self._layers):
            with suppress(OSError, DamagedEntry, UntrustedEntry):
                if data := directory.read(name, with_payload=False):
                    return entry.decode_header(name, data, self.settings.secret)
        return None

    def __contains__(self, name: str) -> bool:
        """Whether this machine has the entry, going by its name alone."""
        return any(name in directory for directory in (self.directory, *self._layers))

    def touch(self, name: str) -> None:
        if self.is_writable:
            self.directory.touch(name)

    def put(
        self, name: str, header: Mapping[str, Any], payload: bytes, *, remote: bool = True
    ) -> bool:
        """Whether the entry is now in the directory."""
        if not self.is_writable:
            return False
        try:
            pieces = entry.encode(name, header, payload, self.settings.secret)
        except OverflowError as error:
            self.report("too large", f"{error}, so it was not stored.")
            return False
        if name.endswith(entry.NOTES):
            # A note is worth neither a warning nor the room of a program.
            with suppress(OSError, OverflowError):
                if sum(map(len, pieces)) <= self.settings.max_size * NOTES_SHARE / 2:
                    self.directory.write(name, pieces)
            return name in self.directory
        self._problems.pop(name, None)
        is_written = self._write(name, pieces)
        if remote and self._sharing:
            self._used[name], self._has_uploaded = None, True
            self._sharing.upload(name, lambda: b"".join(pieces), is_owed=is_written)
        return is_written

    @property
    def uploads(self) -> bool:
        return self.is_writable and self._sharing is not None and self._sharing.is_writer

    def share(self, name: str) -> None:
        """Upload an entry that was stored earlier, unless the remote has it."""
        if self._sharing:
            self._sharing.upload_if_absent(name, functools.partial(self._stored_bytes, name))

    def resume_uploads(self) -> None:
        """Send what earlier runs could not. Only a program is the same whoever wrote it."""
        if sharing := self._sharing if self.uploads else None:
            for name in sharing.unsent.names():
                is_program = name.endswith(".program")
                upload = sharing.upload_if_absent if is_program else sharing.upload
                upload(name, functools.partial(self._stored_bytes, name))

    def _stored_bytes(self, name: str) -> bytes | None:
        found = self._read_quietly(name)
        return found[0] if found else None

    def flush(self) -> None:
        """Wait for the uploads."""
        if self._sharing:
            self._sharing.flush()

    def _write(self, name: str, pieces: list[bytes]) -> bool:
        try:
            self.directory.write(name, pieces)
        except OverflowError as error:
            self.report("too large", f"{error}, so it was not stored.")
            return False
        except unless_signalled(OSError) as error:
            self._report(error)
            return False
        if self.directory.lacks_locks:
            self.report(
                "no locks",
                f"the file system of {self.directory.path} has no file locks, so processes that "
                "start together may each compile, and may overshoot the size bound for a while.",
            )
        return True

    def remove(self, name: str) -> None:
        if self.is_writable:
            with suppress(OSError):
                self.directory.remove(name)

    def drop(self, name: str, problem: str) -> str:
        """Remove an entry that cannot be used, warn, and return the reason for the miss."""
        self.remove(name)
        return self._refuse(name, self.directory.path, problem)

    def _refuse(self, name: str, place: object, problem: str) -> str:
        if not name.endswith(entry.NOTES):
            self.report("bad entry", f"an entry in {place} {problem}. It counts as a miss.")
        self._problems[name] = f"the stored entry {problem}"
        return self._problems[name]

    @contextlib.contextmanager
    def producing(self, name: str, what: str) -> Iterator[None]:
        """Wait while another thread or process produces `name`; then keep the others waiting.

        The caller looks the entry up again inside the block.
        """
        lock, timeout = None, self.settings.lock_timeout
        try:
            if self.is_writable:
                try:
                    is_stored = functools.partial(self.header, name)
                    lock = wait_for_turn(self.directory, name, what, timeout, is_stored)
                except WaitedInVain as message:
                    self.report("lock timeout", str(message))
                except unless_signalled(OSError) as error:
                    self._report(error)
            yield
        finally:
            if lock:
                lock.remove()

    def xla_folder(self, compiler: str) -> str | None:
        """Where this build of XLA may keep its autotuning results, if anywhere."""
        layout = self.directory.layout
        try:
            if not self.is_writable:
                layout.inspect()
            elif not (self._has_made_xla_folder and os.path.isdir(f"{layout.xla}/{compiler}")):
                layout.prepare()
                layout.make_folder(layout.xla)
                layout.make_folder(os.path.join(layout.xla, compiler))
                self._has_made_xla_folder = True
        except unless_signalled(OSError):
            return None
        folder = os.path.join(layout.xla, compiler)
        return folder if os.access(folder, os.W_OK if self.is_writable else os.R_OK) else None

    def report(self, cause: object, message: str) -> None:
        report_fault((self.directory.path, cause), message, strict=self.settings.strict)

    def _report(self, error: OSError) -> None:
        self.report(
            error.errno,
            f"cannot use the cache directory {self.directory.path} ({error}). "
            "The program goes on, and compiles what it cannot load.",
        )
