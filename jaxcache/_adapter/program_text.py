"""A program as a person would read it: its arguments, and its StableHLO as text."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_DTYPES = {"i1": "bool", "complex<f32>": "c64", "complex<f64>": "c128"}
_PLACEMENTS = ("sdy.sharding", "mhlo.sharding", "mhlo.memory_kind", "mhlo.layout_mode")


class Argument(NamedTuple):
    name: str
    type: str
    placement: str


def arguments(module: Any) -> list[Argument]:
    """Those that the program uses: JAX drops the rest."""
    functions = (item for item in module.body.operations if item.operation.name == "func.func")
    main = next(item for item in functions if item.attributes["sym_name"].value == "main")
    attributes = main.attributes["arg_attrs"] if "arg_attrs" in main.attributes else None  # noqa: SIM401
    return [
        Argument(
            _name(str(value.location)) or f"#{index}",
            _type(str(value.type)),
            _placement(attributes[index]) if attributes else "",
        )
        for index, value in enumerate(main.regions[0].blocks[0].arguments)
    ]


def text(module: Any, with_locations: bool = False) -> str:
    return module.operation.get_asm(large_elements_limit=16, enable_debug_info=with_locations)


def stack_at(module: Any, line_number: int) -> Iterator[tuple[str, int]]:
    """The files and lines, innermost first, that made an operation in `text(module)`."""
    # An operation ends in `loc(#loc7)`. A line `#loc7 = ...` then gives a file and line, or
    # refers to further such names, a callee before its caller.
    located = text(module, with_locations=True)
    aliases = dict(re.findall(r"(?m)^(#loc\d*) = (.*)", located))
    lines = [line for line in located.splitlines() if not line.startswith("#loc")]
    pending = re.findall(r"loc\((#loc\d*)\)$", "".join(lines[line_number - 1 : line_number]))
    while pending:
        location = aliases[pending.pop()]
        if match := re.match(r'loc\("([^"]*)":(\d+)', location):
            yield _unescaped(match[1]), int(match[2])
        else:
            pending += re.findall(r"#loc\d*", re.sub(r'"[^"]*"', "", location))[::-1]


def _name(location: str) -> str:
    match = re.match(r'loc\("([^"]*)"', location)
    if not match:
        return ""
    return re.sub(r"\['([^']*)'\]", r'["\1"]', _unescaped(match[1]))


def _unescaped(literal: str) -> str:
    # MLIR prints each byte beyond ASCII as a backslash and two hex digits.
    raw = re.sub(rb"\\([0-9A-F]{2})", lambda m: bytes.fromhex(m[1].decode()), literal.encode())
    return raw.decode(errors="replace")


def _type(tensor: str) -> str:
    match = re.fullmatch(r"tensor<((?:[\d?]+x)*)(.*)>", tensor)
    if not match:
        return tensor
    dtype = _DTYPES.get(match[2], match[2].replace("ui", "u"))
    return f"{dtype}[{match[1].rstrip('x').replace('x', ',')}]"


def _placement(attributes: Any) -> str:
    found = " ".join(str(attributes[name]) for name in _PLACEMENTS if name in attributes)
    return re.sub(r"#sdy.sharding<@empty_mesh, [^>]*>", "committed to a device", found).replace(
        "#sdy.", ""
    )
