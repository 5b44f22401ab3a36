"""Puts the difference between two programs of one function into words."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

Arguments = Sequence[Sequence[str]]
"""For each argument: its name, its type and its placement."""

_SHOWN = 3
_DIGESTS = ("compiler binary", "topology", "compile options", "JAX's custom_hook")
# A part on the left changes along with those on the right, which say more.
_IMPLIED_BY = {
    "compiler binary": ("jaxlib", "backend"),
    "topology": ("devices", "device count", "backend", "device kind", "jaxlib"),
    "platform version": ("backend",),
    "device kind": ("backend",),
}


def in_environment(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changed = [n for n in {**new, **old} if n != "program" and old.get(n) != new.get(n)]
    named = [name for name in changed if not set(_IMPLIED_BY.get(name, ())) & set(changed)]
    # JAX derives some options from the program and its placement.
    if (len(named) > 1 or old.get("program") != new.get("program")) and "compile options" in named:
        named.remove("compile options")
    return [_part(name, old.get(name, "unset"), new.get(name, "unset")) for name in named]


def _part(name: str, old: str, new: str) -> str:
    if name == "topology":
        return "the hardware changed (the devices' topology, or the CPU's instruction set)"
    if name == "devices":
        return f"placement: devices {old} -> {new}"
    if name in _DIGESTS or old.startswith("#") or new.startswith("#"):
        return f"{name} {'added' if old == 'unset' else 'removed' if new == 'unset' else 'changed'}"
    return f"{name} {old} -> {new}"


def in_arguments(old: Arguments, new: Arguments) -> list[str]:
    before, after = ({name: rest for name, *rest in side} for side in (old, new))
    found = []
    for name in after | before:
        (old_type, old_place), (new_type, new_place) = (
            side.get(name, ("absent or unused", "")) for side in (before, after)
        )
        if old_type != new_type:
            found.append(f"argument {name}: {old_type} -> {new_type}")
        elif old_place != new_place:
            places = f"{old_place or 'not placed'} -> {new_place or 'not placed'}"
            found.append(f"placement of argument {name}: {places}")
    return found


def reshaped_argument(old: Arguments, new: Arguments) -> str | None:
    """The first argument that kept its dtype and changed its shape."""
    before = {name: kind for name, kind, _ in old}
    for name, kind, _ in new:
        was = before.get(name, kind)
        if was != kind and was.partition("[")[0] == kind.partition("[")[0]:
            return name
    return None


def in_text(old: str, new: str, place_of: Callable[[int], str]) -> tuple[str, bool]:
    """Where two programs first differ, and whether that is in a constant.

    `place_of` gives the user's file and line for a line of `new`, if it knows them.
    """
    pairs = itertools.zip_longest(old.splitlines(), new.splitlines(), fillvalue="")
    changed = ((n, a.strip(), b.strip()) for n, (a, b) in enumerate(pairs, 1) if a != b)
    if not (first_two := list(itertools.islice(changed, 2))):
        return "a large baked-in constant changed", True
    # A function's signature only sums up what differs in its body.
    number, before, after = first_two[-1 if first_two[0][2].startswith("func.func") else 0]
    pairs_of_letters = enumerate(zip(before, after, strict=False))
    start = next((i for i, (a, b) in pairs_of_letters if a != b), len(before))
    near = f" near {place}" if (place := place_of(number)) else ""
    lines = f"StableHLO had `{_around(before, start)}`, and now has `{_around(after, start)}`"
    if all("stablehlo.constant" in line for line in (before, after)):
        return f"a baked-in number or array changed{near}. {lines}", True
    return f"the code or a static argument changed{near}. {lines}", False


def is_reordered(old: str, new: str) -> bool:
    """Whether two programs have the same operations, as when a set is iterated in another order."""
    return old != new and not lines_apart(old, new)


def lines_apart(old: str, new: str) -> int:
    """How many lines are in only one of two programs, in whatever order and with whatever names."""
    before, after = (Counter(re.sub(r"%[\w#]+", "%", text).splitlines()) for text in (old, new))
    return (before - after).total() + (after - before).total()


def _around(line: str, position: int) -> str:
    start, end = max(0, position - 60), position + 60
    return ("... " if start else "") + line[start:end] + (" ..." if end < len(line) else "")


def in_short(found: list[str]) -> str:
    more = [f"and {len(found) - _SHOWN} more"] if len(found) > _SHOWN else []
    return "; ".join(found[:_SHOWN] + more)
