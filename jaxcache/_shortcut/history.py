"""The last subject of each function, kept only to say what is different about a new one."""

import hashlib

from jaxcache._shortcut.subject import Subject
from jaxcache._store.store import Store


def _name(subject: Subject) -> str:
    function = subject.function
    place = (getattr(function, "__module__", ""), getattr(function, "__qualname__", subject.name))
    return f"{hashlib.sha256(ascii(place).encode()).hexdigest()}.subject"


def remember(store: Store, subject: Subject, key: str) -> None:
    store.put(_name(subject), {"function": subject.name, "key": key, "parts": subject.parts}, b"")


def what_changed(store: Store, subject: Subject) -> str:
    entry, _ = store.get(_name(subject))
    if entry is None:
        return "it has no shortcut yet"
    old, new = entry.header["parts"], subject.parts
    changed = [label for label in new | old if old.get(label) != new.get(label)]
    # Later parts refer back to earlier ones, so the first change is the one to trust.
    return f"{changed[0]} changed" if changed else "its shortcut was evicted"
