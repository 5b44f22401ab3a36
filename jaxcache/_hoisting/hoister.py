"""Learns which constants of each program vary, and lowers the version that takes just those."""

import hashlib
import json
from typing import Any

from jaxcache._adapter import hosts
from jaxcache._adapter.hoisting import hooks
from jaxcache._adapter.hoisting.hooks import Program
from jaxcache._adapter.hoisting.survey import Constant, Survey
from jaxcache._base.errors import CacheError, Declined, reason_for
from jaxcache._base.own_work import own_work
from jaxcache._base.signals import unless_signalled
from jaxcache._hoisting import changes, records
from jaxcache._hoisting.records import Record
from jaxcache._store.store import Store

_RECORDS_IN_MEMORY = 1000


class Hoister:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._learnt: dict[str, Record] = {}
        """So that the values of one process share a program where the cache is read-only too."""

    def lower(self, program: Program) -> Any:
        """It raises only what lowering the program as it is raises, and `CacheError`."""
        lowered, free, reason = None, [], ""
        try:
            varying = [] if program.is_jaxs_own else self._varying(program)
            reason = changes.why_baked_in([each for each in varying if each.needed_by])
            if free := [each for each in varying if not each.needed_by]:
                lowered = program.lower_with_hidden(free)
        except CacheError:
            raise
        except unless_signalled(Exception) as error:
            free, reason = [], f"its constants stay in: {reason_for(error, 'hoisting')}"
        lowered = lowered or program.lower()
        if (free or reason) and (known := hooks.origin_of(lowered)):
            known.hoisted_constants, known.hoisting_reason = changes.places_of(free), reason
        return lowered

    def _varying(self, program: Program) -> list[Constant]:
        survey = Survey(program.jaxpr)
        if not survey.constants:
            return []
        name = records.name_of(program.function, survey.outline)
        fingerprints = changes.fingerprints_of(survey)
        with own_work():
            positions = sorted(self._learn(name, program.function, fingerprints).varying)
        # Each host may have a cache of its own, but all must run the same version.
        topic = f"hoist/{name}/{hashlib.sha256(fingerprints).hexdigest()}"
        if (agreed := hosts.first_proposal(topic, json.dumps(positions))) is None:
            raise Declined("hosts need jax.distributed.initialize() to agree on a version")
        return [survey.constants[position] for position in json.loads(agreed)]

    def _learn(self, name: str, function: str, fingerprints: bytes) -> Record:
        stored, record = self._merged(name, fingerprints)
        if record != stored and self._store.is_writable:
            with self._store.producing(name, function):  # Only one of a crowd is the first.
                stored, record = self._merged(name, fingerprints)
                if record != stored:
                    records.save(self._store, name, function, record)
        if len(self._learnt) >= _RECORDS_IN_MEMORY:
            self._learnt.clear()
        self._learnt[name] = record
        return record

    def _merged(self, name: str, fingerprints: bytes) -> tuple[Record | None, Record]:
        """What is stored, and what should be."""
        stored = records.find(self._store, name, len(fingerprints) // records.FINGERPRINT_BYTES)
        ours = self._learnt.get(name, Record(fingerprints))
        old = stored or ours
        changed = records.differences(old.first, fingerprints)
        return stored, old._replace(varying=old.varying.union(ours.varying, changed))
