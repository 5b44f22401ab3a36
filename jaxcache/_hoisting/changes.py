"""Says which constants have changed, by the user's file and line."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxcache._adapter import jitted
from jaxcache._adapter.hoisting.survey import Constant, Survey
from jaxcache._hoisting import records
from jaxcache._hoisting.records import Record
from jaxcache._store.store import Store

_PLACES_NAMED, _CONSTANTS_LOOKED_UP = 5, 200
_CURES_BY_LIBRARY = {
    "optax": "make it part of the optimizer's state with optax.inject_hyperparams",
    "mujoco": "pass the model as an argument",
    "diffrax": "pass it in args, as an array",
}


class Change(NamedTuple):
    reason: str
    advice: str


def fingerprints_of(survey: Survey) -> bytes:
    return b"".join(records.fingerprint(each.array()) for each in survey.constants)


def places_of(constants: Sequence[Constant]) -> tuple[str, ...]:
    places = (os.path.basename(each.place()) for each in constants[:_CONSTANTS_LOOKED_UP])
    return tuple(dict.fromkeys(place or "an unknown line" for place in places))


def why_baked_in(constants: Sequence[Constant]) -> str:
    if not constants:
        return ""
    operation = constants[0].needed_by
    return f"the constant at {places_of(constants)[0]} varies, but {operation} needs its value"


def since_first_compile(store: Store, function: str, jaxpr: Any) -> Change | None:
    """For a program that missed with hoisting off. If it is the first, its values are noted."""
    if not jitted.author_of(jaxpr).source or not (survey := Survey(jaxpr)).constants:
        return None
    name, fingerprints = records.name_of(function, survey.outline), fingerprints_of(survey)
    if (record := records.find(store, name, len(survey.constants))) is None:
        records.save(store, name, function, Record(fingerprints))
        return None
    if not (positions := sorted(record.differences(fingerprints))):
        return None
    changed = [survey.constants[position] for position in positions]
    subject = "a constant" if len(changed) == 1 else f"{len(changed)} constants"
    where = ", ".join(places_of(changed)[:_PLACES_NAMED])
    example = _example(record, positions[0], changed[0])
    return Change(f"{subject} changed at {where}{example}", _advice(changed))


def _example(record: Record, position: int, constant: Constant) -> str:
    new = constant.array()
    if new.shape or new.nbytes > records.FINGERPRINT_BYTES:
        return ""
    return f" ({record.first_value(position, new.dtype)!s} -> {new[()]!s})"


def _advice(changed: Sequence[Constant]) -> str:
    paths = {path for each in changed[:_CONSTANTS_LOOKED_UP] for path, _ in each.lines()}
    folders = {folder for path in paths for folder in path.split(os.sep)}
    cures = (cure for library, cure in _CURES_BY_LIBRARY.items() if library in folders)
    if any(each.needed_by for each in changed):
        return ""
    cure = next(cures, "pass it as an ordinary argument")
    return f"To compile once for all values, set JAXCACHE_HOIST_CONSTANTS=1, or {cure}."
