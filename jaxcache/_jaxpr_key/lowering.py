"""Lowers a program, or finds by its jaxpr key that there is no need to."""

import dataclasses
import functools
import time
import weakref
from typing import Any

from jaxcache._adapter import authors, custom_calls, origin, stablehlo, toolchain
from jaxcache._adapter.lowering import deferred, trial
from jaxcache._adapter.lowering.job import Described, Job
from jaxcache._adapter.lowering.probe import Probe, probe
from jaxcache._adapter.origin import Origin
from jaxcache._adapter.stablehlo import Identity
from jaxcache._base.errors import CacheError, Declined, reason_for
from jaxcache._base.own_work import own_work
from jaxcache._base.signals import unless_signalled
from jaxcache._jaxpr_key import records
from jaxcache._jaxpr_key.records import Record
from jaxcache._store.store import Store

# A probe costs what its rules do. It must leave out a quarter of a program that is not tiny.
_MOST_PROBED, _TINY = 0.75, 100
_NO_PROBE = Probe("", frozenset(), [], [])


@dataclasses.dataclass(frozen=True)
class _Key:
    digests: tuple[bytes, str]
    """Of the jaxpr, and of the hardware, which some rules ask about."""
    probe: Probe | None
    """None until the opaque equations have been lowered."""

    @property
    def name(self) -> str:
        return records.name_of(*self.digests, *[self.probe.digest] if self.probe else [])


def lower(store: Store, job: Job) -> Any:
    """What JAX expects of lowering. It raises only what that raises, and under JAXCACHE_VERIFY."""
    start = time.perf_counter()
    known = Origin(
        function=job.function, author=authors.of_jaxpr(job.jaxpr), jaxpr=weakref.ref(job.jaxpr)
    )
    try:
        described = job.describe()
        key, record = _look_up(store, job, described)
        if record and key.probe and not store.settings.verify:
            callbacks = [key.probe.callbacks[position] for position in record.callbacks]
            custom_calls.prepare(record.identity.targets, job.backend.platform)
            known.identity, known.deferral = record.identity, deferred.Deferred(job, described)
            known.seconds_spared = max(0.0, record.lower_seconds - (time.perf_counter() - start))
            known.on_stored = functools.partial(_remove_if_wrong, store, key.name, record)
            return deferred.in_place_of_a_lowering(known, callbacks)
    except unless_signalled(Exception) as error:
        known.lower_reason = reason_for(error, "the jaxpr key")
    if known.lower_reason:
        result, known.lower_seconds = job.lower()
    else:
        result = _lower_and_record(store, job, described, key, record, known)
    origin.attach(result.module, known)
    return result


def _look_up(store: Store, job: Job, described: Described) -> tuple[_Key, Record | None]:
    digests = described.digest, toolchain.hardware_digest(job.backend)
    key = _Key(digests, None if described.walk.opaque else _NO_PROBE)
    if key.probe is None:
        with own_work():
            if not records.is_worth_probing(store, key.name):
                return key, None
        key = _Key(digests, probe(job, described.walk))
    with own_work():
        return key, records.find(store, key.name)


def _lower_and_record(
    store: Store, job: Job, described: Described, key: _Key, old: Record | None, known: Origin
) -> Any:
    observed = trial.Trial(described.walk, job.platform)
    with observed.observing():
        result, known.lower_seconds = job.lower()
    if not (store.is_writable or old):
        return result
    try:
        _require_repeatable(job, result, observed)
        found = key.probe or probe(job, described.walk)
        callbacks = found.positions_of(observed.uses, len(result.host_callbacks))
        known.identity = identity = stablehlo.identity(result.module)
        custom_calls.require_known(identity.targets - found.targets)
    except unless_signalled(Exception) as error:
        known.lower_reason = reason_for(error, "the jaxpr key")
        return result
    record = Record(identity, callbacks, known.lower_seconds)
    if old and (old.identity.digest, old.callbacks) != (identity.digest, callbacks):
        store.remove(key.name)
        raise CacheError(
            f"The jaxpr key of {job.function!r} names another program than lowering gives. "
            "Something that lowering reads is missing from the key: please report it."
        )
    if not old:
        names = _Key(key.digests, found).name, found.digest and _Key(key.digests, None).name
        known.on_stored = functools.partial(_save, store, job.function, names, record)
    return result


def _require_repeatable(job: Job, result: Any, observed: trial.Trial) -> None:
    """Raise Declined if the lowering did more than a hit could do in its place."""
    if observed.problem:
        raise Declined(observed.problem)
    if trial.wastes_a_donation(result.module, job.arguments["donated_args"]):
        raise Declined("lowering it gives a warning")
    if result.keepalive:
        raise Declined("it has rules that run while it compiles")
    if result.shape_poly_state.uses_dim_vars:
        raise Declined("it has symbolic shapes")
    if observed.rules_run_for_opaque > max(_TINY, _MOST_PROBED * observed.rules_run):
        raise Declined("most of it comes from rules that have to run anyway")


def _remove_if_wrong(store: Store, name: str, record: Record, real: Identity, _: str) -> None:
    if real.digest != record.identity.digest:
        store.remove(name)


def _save(
    store: Store, function: str, names: tuple[str, str], record: Record, _: Identity, key: str
) -> None:
    records.save(store, names[0], function, key, record)
    if names[1]:
        records.save(store, names[1], function, key, None)
