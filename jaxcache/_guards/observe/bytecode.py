"""What a code object does with the values that it loads.

One pass over the instructions follows values on the stack. At a jump, or at an instruction that it
does not know, whatever is on the stack escapes. So it can be imprecise, but not wrong.
"""

import dis
import enum
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from jaxcache._guards.objects import cached_by_address

THROUGH_THE_CLASS = "__class__."
"""The word for a path, as `attrgetter` and `format` take it, that leads through a class."""


class Use(enum.Enum):
    ESCAPE = enum.auto()
    """Anything may happen to it."""
    ATTRIBUTE = enum.auto()
    ITEM = enum.auto()
    CONTAINS = enum.auto()
    TRUTH = enum.auto()
    VARIABLE = enum.auto()
    CALL = enum.auto()
    ARGUMENT = enum.auto()
    ELEMENT = enum.auto()
    """Of a tuple that is built here."""


class Origin(enum.Enum):
    OTHER = enum.auto()
    CONSTANT = enum.auto()
    GLOBAL = enum.auto()
    LOCAL = enum.auto()
    IMPORT = enum.auto()
    ATTRIBUTE = enum.auto()
    CALL = enum.auto()


class Value:
    """What one instruction pushes. With no use, as in `is None`, its identity will do."""

    __slots__ = ("name", "origin", "parent", "uses")

    def __init__(
        self, origin: Origin = Origin.OTHER, name: Any = None, parent: "Value | None" = None
    ) -> None:
        self.origin = origin
        self.name = name
        """Or the constant itself, or the `Call`."""
        self.parent = parent
        self.uses: list[tuple[Any, ...]] = []


class Call(NamedTuple):
    callee: Value
    arguments: list[Value]
    keywords: tuple[str, ...]
    """The names of the last arguments."""
    result: Value


class Analysis:
    def __init__(self) -> None:
        self.roots: dict[int, list[Value]] = {}
        """By line: the globals, closure variables and imports that it loads or assigns."""
        self.loads: dict[str, list[tuple[int, Value]]] = {}
        """By local or closure variable: the line and value of each load."""
        self.stores: dict[str, set[int]] = {}
        self.rebound: set[str] = set()
        """The globals that it assigns."""
        self.attributes: dict[int, Value] = {}
        self.calls: dict[int, Call] = {}
        """These two by the offset of the instruction."""
        self.words: dict[int, list[Value]] = {}
        """By line: the attributes, and the strings that could name one."""
        self.lines: set[int] = set()
        self.shows_its_locals = False
        """Whether it may call `locals`, `vars`, `eval` or `exec`."""


_ESCAPE, _TRUTH = (Use.ESCAPE,), (Use.TRUTH,)
_NULL = Value()
_NAMES = dis.opname
_JUMPS = frozenset(dis.hasjrel)
_HAS_FLAG = sys.version_info >= (3, 12)
_IS_NULL_FIRST = sys.version_info < (3, 13)  # So `os.stat(...)` finds `os` on top.
_SUBSCRIPT = 26  # From Python 3.14, a kind of BINARY_OP.
_IGNORED = {
    *("CACHE", "NOP", "RESUME", "PRECALL", "NOT_TAKEN", "EXTENDED_ARG", "COPY_FREE_VARS"),
    *("MAKE_CELL", "DELETE_FAST"),
}
_LOCAL_LOADS = {
    *("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_CLASSDEREF"),
    "LOAD_FROM_DICT_OR_DEREF",
}
_OPERANDS = {
    **dict.fromkeys(["BINARY_OP", "COMPARE_OP", "FORMAT_WITH_SPEC"], 2),
    **dict.fromkeys(["UNARY_NEGATIVE", "UNARY_INVERT", "FORMAT_SIMPLE", "CONVERT_VALUE"], 1),
}


def _instructions(code: CodeType) -> Iterator[tuple[int, str, int, bool]]:
    """Offset, name, argument, and whether a jump leads there. `dis` takes ten times as long."""
    raw, found, extension = code.co_code, [], 0
    for offset in range(0, len(raw), 2):
        if operation := raw[offset]:
            argument = raw[offset + 1] | extension
            extension = argument << 8 if operation == dis.EXTENDED_ARG else 0
            found.append((offset, operation, argument))
    following = [*(offset for offset, _, _ in found[1:]), len(raw)]
    targets = {
        after + argument * (-2 if "BACKWARD" in _NAMES[operation] else 2)
        for (_, operation, argument), after in zip(found, following, strict=True)
        if operation in _JUMPS
    }
    return ((offset, _NAMES[op], argument, offset in targets) for offset, op, argument in found)


@cached_by_address
def analyse(code: CodeType) -> Analysis:
    machine = _Machine(code)
    starts = {start: line or 0 for start, _, line in code.co_lines()}
    ends = iter(sorted(starts))
    boundary: float = next(ends, 0)
    for offset, name, argument, is_target in _instructions(code):
        while offset >= boundary:
            machine.line, boundary = starts.get(int(boundary), 0), next(ends, float("inf"))
        if is_target:
            machine.flush()
        if name not in _IGNORED:
            machine.step(offset, name, argument)
    found = machine.found
    found.shows_its_locals = not {"locals", "vars", "eval", "exec"}.isdisjoint(code.co_names)
    found.lines = {*found.roots, *found.words}
    found.lines.update(line for loads in found.loads.values() for line, _ in loads)
    return found


class _Machine:
    def __init__(self, code: CodeType) -> None:
        self.found = Analysis()
        self.line = 0
        self._code = code
        cells = tuple(name for name in code.co_cellvars if name not in code.co_varnames)
        self._variables = code.co_varnames + cells + code.co_freevars
        self._stack: list[Value] = []
        self._keywords: tuple[str, ...] = ()

    def flush(self) -> None:
        self._escape(len(self._stack))

    def _pop(self) -> Value:
        return self._stack.pop() if self._stack else Value()

    def _escape(self, count: int) -> None:
        for _ in range(count):
            if (value := self._pop()) is not _NULL:
                value.uses.append(_ESCAPE)

    def _root(self, origin: Origin, name: Any) -> Value:
        self.found.roots.setdefault(self.line, []).append(value := Value(origin, name))
        return value

    def _word(self, value: Value) -> Value:
        self.found.words.setdefault(self.line, []).append(value)
        return value

    def _load(self, index: int) -> None:
        self._stack.append(value := Value(Origin.LOCAL, name := self._variables[index]))
        self.found.loads.setdefault(name, []).append((self.line, value))
        if name in self._code.co_freevars:
            self.found.roots.setdefault(self.line, []).append(value)

    def _store(self, index: int) -> None:
        self._pop().uses.append((Use.VARIABLE, name := self._variables[index]))
        self.found.stores.setdefault(name, set()).add(self.line)
        if name in self._code.co_freevars:
            self._root(Origin.LOCAL, name)

    def _attribute(self, offset: int, owner: Value, name: str) -> Value:
        result = self.found.attributes[offset] = self._word(Value(Origin.ATTRIBUTE, name, owner))
        owner.uses.append((Use.ATTRIBUTE, name, result))
        return result

    def step(self, offset: int, name: str, argument: int) -> None:
        stack, code = self._stack, self._code
        if name in _LOCAL_LOADS:
            self._escape(name == "LOAD_FROM_DICT_OR_DEREF")
            self._load(argument)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            is_flagged = _HAS_FLAG and name == "LOAD_ATTR"
            word = code.co_names[argument >> is_flagged]
            stack.append(self._attribute(offset, self._pop(), word))
            stack += [_NULL] * (argument & 1 if is_flagged else name == "LOAD_METHOD")
        elif name == "LOAD_GLOBAL":
            pushed = [
                self._root(Origin.GLOBAL, code.co_names[argument >> 1]),
                *[_NULL] * (argument & 1),
            ]
            stack += pushed[::-1] if _IS_NULL_FIRST else pushed
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            constant: Any = code.co_consts[argument] if name == "LOAD_CONST" else argument
            stack.append(Value(Origin.CONSTANT, None if type(constant) is CodeType else constant))
            for text in constant if type(constant) in (tuple, frozenset) else [constant]:
                if type(text) is str and text.isidentifier():
                    self._word(Value(Origin.CONSTANT, text))
                elif type(text) is str and "__class__." in text.replace("__class__.__", ""):
                    self._word(Value(Origin.CONSTANT, THROUGH_THE_CLASS))
        elif name in ("STORE_FAST", "STORE_DEREF", "DELETE_DEREF"):
            stack += [Value()] * (name == "DELETE_DEREF")
            if self._variables[argument] in code.co_freevars and stack:
                stack[-1].uses.append(_ESCAPE)
            self._store(argument)
        elif name.count("_FAST") == 2:  # Two instructions fused into one.
            (self._store if name.startswith("STORE") else self._load)(argument >> 4)
            (self._store if name.endswith("STORE_FAST") else self._load)(argument & 15)
        elif name in ("CALL", "CALL_KW"):
            self._call(offset, argument, self._pop().name if name == "CALL_KW" else self._keywords)
        elif name == "KW_NAMES":
            self._keywords = code.co_consts[argument]
        elif name == "PUSH_NULL":
            stack.append(_NULL)
        elif not (self._operator(name, argument) or self._name(offset, name, argument)):
            self.flush()

    def _call(self, offset: int, count: int, keywords: tuple[str, ...] | None) -> None:
        self._keywords = ()
        if keywords is None or len(self._stack) < count + 2:
            return self.flush()
        arguments = [self._pop() for _ in range(count)][::-1]
        heads = [value for value in (self._pop(), self._pop()) if value is not _NULL]
        if len(heads) != 1:
            self._stack += heads + arguments
            return self.flush()
        call = self.found.calls[offset] = Call(heads[0], arguments, keywords, Value(Origin.CALL))
        call.result.name = call
        call.callee.uses.append((Use.CALL, call))
        for index, value in enumerate(arguments):
            value.uses.append((Use.ARGUMENT, call, index))
        self._stack.append(call.result)

    def _operator(self, name: str, argument: int) -> bool:
        result = Value()
        is_subscript = name == "BINARY_OP" and argument == _SUBSCRIPT
        if is_subscript or name == "BINARY_SUBSCR":
            (key := self._pop()).uses.append(_ESCAPE)
            self._pop().uses.append((Use.ITEM, key, result, self.line))
        elif name == "CONTAINS_OP":
            container, key = self._pop(), self._pop()
            key.uses.append(_ESCAPE)
            container.uses.append((Use.CONTAINS, key, self.line))
        elif name == "IS_OP":
            self._pop(), self._pop()
        elif name in ("TO_BOOL", "UNARY_NOT"):
            self._pop().uses.append(_TRUTH)
        elif name == "BUILD_TUPLE":
            for _ in range(argument):
                self._pop().uses.append((Use.ELEMENT, result))
        elif name in _OPERANDS or name in ("BUILD_LIST", "BUILD_STRING", "BUILD_SLICE"):
            self._escape(_OPERANDS.get(name, argument))
        elif name == "POP_TOP" or name.startswith("POP_JUMP"):
            self._pop().uses += [_TRUTH] * name.endswith(("TRUE", "FALSE"))
            return name == "POP_TOP"
        else:
            return False
        self._stack.append(result)
        return True

    def _name(self, offset: int, name: str, argument: int) -> bool:
        names = self._code.co_names
        if name in ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            self._escape(name != "LOAD_NAME")
            self._stack.append(self._root(Origin.GLOBAL, names[argument]))
        elif name == "LOAD_SUPER_ATTR":
            self._escape(3)
            self._stack += [
                self._word(Value(Origin.ATTRIBUTE, names[argument >> 2])),
                *[_NULL] * (argument & 1),
            ]
        elif name == "IMPORT_NAME":
            listed, level = self._pop().name, self._pop().name
            self._stack.append(
                self._root(Origin.IMPORT, (names[argument], level or 0, bool(listed)))
            )
        elif name == "IMPORT_FROM" and self._stack:
            self._stack.append(self._attribute(offset, self._stack[-1], names[argument]))
        else:
            if name in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                self.found.rebound.add(self._root(Origin.GLOBAL, names[argument]).name)
            return False
        return True
