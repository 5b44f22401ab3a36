"""Which of the process's compiles go through the cache, and who hears of them."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from jaxcache._adapter import backends, compile_hooks, features
from jaxcache._adapter.compile_hooks import Request, bare_name
from jaxcache._base.events import Event
from jaxcache._base.objections import Objection
from jaxcache._base.signals import suppress
from jaxcache._compile.agreement import Agreement
from jaxcache._compile.compilation import Compilation, Delegate, Services
from jaxcache._compile.shipped import Shipped
from jaxcache._explain.program_history import History, Miss
from jaxcache._runtime import reports
from jaxcache._runtime.stores import Stores
from jaxcache._store.store import Store

if TYPE_CHECKING:
    from jaxcache._adapter.hoisting.hooks import Program
    from jaxcache._adapter.lowering.job import Job
    from jaxcache._hoisting.hoister import Hoister


@dataclasses.dataclass
class Scope:
    """A stretch of one thread in which every compile is cached."""

    function: str = ""
    objections: tuple[Objection, ...] = ()
    """Why `function` was traced, for the events of its programs."""
    delegate: Delegate | None = None
    events: list[Event] | None = None
    """If given, events go here, and it is for the scope's owner to report them."""


class _Local(threading.local):
    scope: Scope | None = None


class Compiles:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._local = _Local()
        self._adopted: set[str] = set()
        self._history = functools.lru_cache(maxsize=1024)(History)
        self._hoisters: dict[Store, Hoister] = {}
        self.agreement = Agreement()
        self.shipped = Shipped()

    def install(self, strict: bool) -> "Compiles":
        compile_hooks.install(self._handler_for)
        backends.install(self._stores.stop_guessing)
        if features.JAXPR_KEY.check(strict):
            from jaxcache._adapter.lowering import hooks

            hooks.install(self._lower)
        return self

    def start_hoisting(self, store: Store) -> None:
        if store not in self._hoisters and features.HOISTING.check(store.settings.strict, True):
            from jaxcache._adapter.hoisting import hooks
            from jaxcache._hoisting.hoister import Hoister

            if not self._hoisters:
                hooks.install(self._hoist)
            self._hoisters[store] = Hoister(store)

    @contextlib.contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer, self._local.scope = self._local.scope, scope
        try:
            yield
        finally:
            self._local.scope = outer

    def adopt(self, function: str) -> None:
        """Cache programs of this name from now on.

        A backward pass, or `.lower().compile()`, compiles after the call that set it up has
        returned, when the name is all that ties it to the function.
        """
        self._adopted.add(bare_name(function))

    def _store_for(self, function: str, backend: Any = None) -> Store | None:
        stores = self._stores
        is_covered = stores.covers_everything or self._local.scope
        store = stores.store() if is_covered or bare_name(function) in self._adopted else None
        is_unfit = store and backend and backend in stores.loader(store).unfit_backends
        return None if is_unfit else store

    def _hoist(self, program: "Program") -> Any:
        store = self._store_for(program.function)
        hoister = store and self._hoisters.get(store)
        return hoister.lower(program) if hoister else program.lower()

    def _lower(self, job: "Job") -> Any:
        from jaxcache._jaxpr_key import lowering

        if not (job.is_for_running_here and (store := self._store_for(job.function, job.backend))):
            return job.lower()[0]
        self._stores.loader(store).begin()
        return lowering.lower(store, job)

    def _handler_for(self, request: Request) -> Compilation | None:
        stores, name = self._stores, bare_name(request.origin.function)
        if not (store := self._store_for(name, request.backend)):
            return None
        if not all(each.check(store.settings.strict) for each in request.further_features()):
            return None
        scope = self._local.scope or Scope()
        objections = scope.objections if name == bare_name(scope.function) else ()

        def report(event: Event) -> None:
            stores.report(store, reports.with_objections(event, objections))

        services = Services(
            loader=stores.loader(store),
            agreement=self.agreement,
            shipped=self.shipped,
            explain=functools.partial(self._explain, store),
            report=report if scope.events is None else scope.events.append,
            delegate=scope.delegate,
        )
        return Compilation(request, services)

    def _explain(self, store: Store, request: Request, key: str, parts: dict[str, str]) -> Miss:
        history = self._history(store, bare_name(request.function))
        constants = None
        jaxpr = request.origin.jaxpr() if request.origin.author.source else None
        if jaxpr and not store.settings.hoist_constants:
            from jaxcache._hoisting import changes

            with suppress(Exception):  # The StableHLO will explain it, if less well.
                constants = changes.since_earlier_compiles(store, request.origin.function, jaxpr)
        return Miss(store, history, request, key, parts, constants)
