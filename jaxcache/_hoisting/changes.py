"""Says which constants have changed, by the user's file and line."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxcache._adapter.hoisting.survey import Constant, Survey
from jaxcache._base import places
from jaxcache._hoisting import records
from jaxcache._hoisting.records import Record
from jaxcache._store.store import Store

_SETTING = "JAXCACHE_HOIST_CONSTANTS=1"
_PLACES_NAMED, _CONSTANTS_LOOKED_UP = 5, 200
_CURES_BY_LIBRARY = {
    "optax": "make it part of the optimizer's state with optax.inject_hyperparams",
    "mujoco": "pass the model as an argument",
    "diffrax": "pass it in args, as an array",
}


class Change(NamedTuple):
    reason: str
    advice: str = ""
    setting: str = ""


def fingerprints_of(survey: Survey) -> bytes:
    return b"".join(records.fingerprint(each.array()) for each in survey.constants)


def places_of(constants: Sequence[Constant]) -> tuple[str, ...]:
    found = (places.short(each.place()) for each in constants[:_CONSTANTS_LOOKED_UP])
    return tuple(dict.fromkeys(place or "an unknown line" for place in found))


def why_baked_in(constants: Sequence[Constant]) -> str:
    if not constants:
        return ""
    operation = constants[0].needed_by
    return f"the constant at {places_of(constants)[0]} varies, but {operation} needs its value"


def since_earlier_compiles(store: Store, function: str, jaxpr: Any) -> Change | None:
    """Against the nearest earlier values, for a miss with hoisting off. These are noted too."""
    if not (survey := Survey(jaxpr)).constants:
        return None
    name, new = records.name_of(function, survey.outline), fingerprints_of(survey)
    if (record := records.find(store, name, len(survey.constants))) is None:
        records.save(store, name, function, Record(new))
        return None
    old = min((*record.later, record.first), key=lambda each: len(records.differences(each, new)))
    if not (positions := records.differences(old, new)):
        return None
    records.save(store, name, function, record.with_later(new))
    changed = [survey.constants[position] for position in positions]
    subject = "a constant" if len(changed) == 1 else f"{len(changed)} constants"
    values: dict[str, str] = {}  # For each place, those of its first constant.
    for position, constant in zip(positions, changed[:_CONSTANTS_LOOKED_UP], strict=False):
        values.setdefault(places_of([constant])[0], _old_and_new(old, position, constant))
    named = [place + pair for place, pair in values.items()][:_PLACES_NAMED]
    reason = f"{subject} changed at {', '.join(named)}"
    if any(each.needed_by for each in changed):
        return Change(reason)
    advice = f"To compile once for all values, set {_SETTING}, or {_cure_in_code(changed)}."
    return Change(reason, advice, _SETTING)


def _old_and_new(old: bytes, position: int, constant: Constant) -> str:
    if constant.aval.shape:  # Asked first, so that no array is copied from its device again.
        return ""
    if (value := constant.array()).shape or value.nbytes > records.FINGERPRINT_BYTES:
        return ""
    return f" ({records.value_in(old, position, value.dtype)!s} -> {value[()]!s})"


def _cure_in_code(changed: Sequence[Constant]) -> str:
    """A library's own cure, if that one serves them all."""
    cures = {_cure_for(each) for each in changed[:_CONSTANTS_LOOKED_UP]}
    return cures.pop() if len(cures) == 1 else "pass those values as ordinary arguments"


def _cure_for(constant: Constant) -> str:
    folders = {folder for path, _ in constant.lines() for folder in path.split(os.sep)}
    cures = (cure for library, cure in _CURES_BY_LIBRARY.items() if library in folders)
    return next(cures, "pass that value as an ordinary argument")
