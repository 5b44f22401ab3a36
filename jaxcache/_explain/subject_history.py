"""The last subject of each function, kept only to say what is different about a new one."""

import hashlib

from jaxcache._base.objections import Cause, Objection
from jaxcache._store.store import Store


def _name(place: object) -> str:
    return f"{hashlib.sha256(ascii(place).encode()).hexdigest()}.subject"


def remember(
    store: Store, place: object, function: str, parts: dict[str, str], key: str, change: str
) -> int:
    """Returns for how many shortcuts in a row this change has led to the very same program."""
    entry, _ = store.get(_name(place))
    old = entry.header if entry else {}
    is_again = change and (old.get("key"), old.get("change")) == (key, change)
    times = old["times"] + 1 if is_again else 1
    header = {"function": function, "key": key, "parts": parts, "change": change, "times": times}
    store.put(_name(place), header, b"")
    return times


def what_changed(store: Store, place: object, new: dict[str, str]) -> Objection:
    entry, _ = store.get(_name(place))
    if entry is None:
        return Objection("jaxcache had yet to learn what it reads")
    old = entry.header["parts"]
    label = next((label for label in new | old if old.get(label) != new.get(label)), None)
    if label is None:
        return Objection("its shortcut was evicted")
    shown = (
        f": {old.get(label)} -> {new.get(label)}" if label.startswith("JAX option") else " changed"
    )
    return Objection(label + shown, Cause.CHANGED)
