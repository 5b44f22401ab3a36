"""Rule 1: watched code counts by the bytecode that runs, and each line by what it loads."""

import collections
from types import CodeType, FrameType, FunctionType

from jaxcache._base import places
from jaxcache._base.objections import Cause
from jaxcache._guards import objects
from jaxcache._guards.digest import code as code_facts
from jaxcache._guards.digest import definitions
from jaxcache._guards.model import object_reads as reads
from jaxcache._guards.model import outside_reads as outside
from jaxcache._guards.objects import Absent
from jaxcache._guards.observe import bytecode
from jaxcache._guards.observe.bytecode import Origin, Use, Value
from jaxcache._guards.observe.monitor import Watch
from jaxcache._guards.policy import libraries, tiers
from jaxcache._guards.policy.tiers import Tier
from jaxcache._guards.record import actor, flow
from jaxcache._guards.record.flow import Flow, Site
from jaxcache._guards.record.imports import Imports
from jaxcache._guards.record.ledger import Ledger
from jaxcache._guards.record.progress import Owner, Progress
from jaxcache._guards.record.tasks import Extra, MayIterate, ReadFromAll, Widen

MAX_REPEATS = 2_000
"""How often one read is followed anew. After that, what it reads from is guarded whole."""

# No hook sees these attributes of a function, a class or an array being read.
_WIDENED_BY_ATTRIBUTE = {
    **dict.fromkeys(["__annotations__", "__annotate__"], Extra.ANNOTATIONS),
    **dict.fromkeys(["annotation", "return_annotation"], Extra.ANNOTATIONS),
    **dict.fromkeys(["__code__", "__closure__"], Extra.CODE),
    "__doc__": Extra.DOCSTRING,
    "base": Extra.ARRAY_BASE,
    bytecode.THROUGH_THE_CLASS: Extra.CLASS,
}
_HIDE_CODE = (Cause.UNWATCHED_TRACE, Cause.NATIVE_STATE, Cause.UNREACHED_CODE)
"""These causes already explain why code with no guard runs, so that needs no second objection."""
_PASS_ON_OR_MAKE = ("__setattr__", "__delattr__", "__init__", "__new__", "__post_init__")


class Lines:
    def __init__(
        self, ledger: Ledger, progress: Progress, flow: Flow, imports: Imports, watch: Watch
    ) -> None:
        self._ledger, self._progress, self._flow = ledger, progress, flow
        self._imports, self._watch = imports, watch
        self._repeated: dict[tuple[int, ...], list[tuple[bool, Value]]] = {}
        """By line and owner: its words and roots that read a local variable, which may change."""
        self._repeats = collections.Counter[tuple[int, int]]()
        self._iterated: set[str] = set()
        self.words: set[str] = set()
        """The attribute names in the lines that ran, and the strings that could be one."""

    def own(self, function: FunctionType, with_all_inside: bool = False) -> None:
        """Its code may run from now on."""
        code = function.__code__
        owner = Owner(function, objects.globals_of(function), frozenset(code.co_freevars))
        self._add_owner(code, owner)
        pending = [(code, owner)] * with_all_inside
        for outer, each in pending:
            pending += self._own_inner(outer, each)

    def _add_owner(self, code: CodeType, owner: Owner) -> None:
        if not self._progress.add_owner(code, owner):
            return
        if (ran := self._progress.lines_run(code)) is not None:
            self._enter(code, owner)
            for line in sorted(ran):
                # A line that is still reported will show its local variables when it runs again.
                if line not in self._watch.lines.get(id(code), ()):
                    self._follow_line(Site(code, owner.namespace, owner.function), owner, line)

    def _own_inner(self, code: CodeType, owner: Owner) -> list[tuple[CodeType, Owner]]:
        found = [
            (inner, owner._replace(cells=owner.cells.intersection(inner.co_freevars)))
            for inner in code_facts.inner(code)
        ]
        for inner, each in found:
            self._add_owner(inner, each)
        return found

    def _enter(self, code: CodeType, owner: Owner) -> None:
        if owner.function:
            self._ledger.read(reads.Code, owner.function)
            if self._flow.shows_its_locals(code):
                self._show_cells(owner)
        self._own_inner(code, owner)

    def show_locals(self, code: CodeType) -> None:
        if not self._flow.shows_its_locals(code):
            self._flow.show_locals(code)
            for owner in self._progress.owners(code):
                self._show_cells(owner)

    def _show_cells(self, owner: Owner) -> None:
        for name in sorted(owner.cells):
            self._ledger.escape(*self._ledger.read(reads.Cell, owner.function, name))

    def code_started(self, frame: FrameType) -> bool:
        """Whether to be told of it again."""
        code = frame.f_code
        if code.co_name == "__annotate__":
            self._ledger.ask(Widen(Extra.ANNOTATIONS))
        if is_generated := code.co_name == "<module>":
            self._own_generated(frame)
        if not self._progress.owners(code):
            if self._ledger.has_dispatcher and (package := actor.chooser_of(frame)):
                self._ledger.rely_on(package)
                return True
            self._unowned(frame)
            return True
        if id(code) not in self._watch.lines:
            lines = bytecode.analyse(code).lines
            self._watch.report_lines(code, set(lines))
            self._mark_run(code, lines & {0})
        return is_generated

    def _unowned(self, frame: FrameType) -> None:
        code, caller = frame.f_code, actor.behind(frame.f_back)
        is_held = self._ledger.has_trusted_holder and places.is_installed(code.co_filename)
        if is_held or (caller and actor.tier_of(caller) is Tier.VOUCHED):
            self._ledger.rely_on(actor.module_of(frame))
        elif _is_scipys_own(frame):
            return
        elif not any(each.cause in _HIDE_CODE for each in self._ledger.objections.values()):
            place = objects.short_name(frame.f_globals)
            text = f"it runs {code.co_qualname} in {place}, which no guard leads to"
            self._ledger.object_to(text, Cause.UNREACHED_CODE)
        self._watch.leave_unwatched(frame)

    def _own_generated(self, frame: FrameType) -> None:
        """Its namespaces are new or have escaped, unless they are a module's, or a copy of one."""
        namespaces = (each for each in (frame.f_globals, frame.f_locals) if type(each) is dict)
        names = (each.get("__name__") for each in namespaces)
        loaded = [name for name in names if type(name) is str and objects.loaded(name)]
        for name in loaded or ["builtins"]:
            for module in self._ledger.read(outside.Import, None, name):
                for namespace in self._ledger.read(reads.Namespace, module):
                    self._add_owner(frame.f_code, Owner(None, namespace, frozenset()))

    def line_started(self, frame: FrameType, line: int) -> bool:
        """Whether to be told of it again."""
        code, before = frame.f_code, self._flow.locals_read
        self._repeats[id(code), line] += 1
        is_followed = self._repeats[id(code), line] < MAX_REPEATS
        self._mark_run(code, {line}, frame if is_followed else None)
        return self._flow.locals_read > before

    def count_as_run(self, function: FunctionType) -> None:
        for code in (codes := [function.__code__]):
            self._mark_run(code, bytecode.analyse(code).lines)
            codes += code_facts.inner(code)

    def _mark_run(self, code: CodeType, lines: set[int], frame: FrameType | None = None) -> None:
        if self._progress.lines_run(code) is None:
            self._progress.start(code)
            for owner in self._progress.owners(code):
                self._enter(code, owner)
        for line in sorted(lines):
            for owner in self._progress.owners(code):
                self._follow_line(Site(code, owner.namespace, owner.function, frame), owner, line)
            self._progress.reach(code, line)

    def _follow_line(self, site: Site, owner: Owner, line: int) -> None:
        mark = (id(site.code), line, id(owner.function), id(owner.namespace))
        if not site.frame or (steps := self._repeated.get(mark)) is None:
            analysis = bytecode.analyse(site.code)
            steps = [(True, value) for value in analysis.words.get(line, ())]
            steps += [(False, value) for value in analysis.roots.get(line, ())]
        again = []
        for is_word, value in steps:
            before = self._flow.locals_read
            if is_word:
                self._follow_word(value, site, line)
            else:
                self._follow_root(value, site, owner)
            if self._flow.locals_read > before:
                again.append((is_word, value))
        if site.frame:
            self._repeated[mark] = again

    def _follow_root(self, value: Value, site: Site, owner: Owner) -> None:
        function, name = owner.function, value.name
        if value.origin is Origin.GLOBAL:
            self._flow.name(owner.namespace, name, value, site)
            if name in bytecode.analyse(site.code).rebound:
                self._flow.rebound(name)
        elif value.origin is Origin.IMPORT:
            self._imports.statement(value, site)
        elif function and name in owner.cells:
            if definitions.kind_of_cell(function, name) is libraries.Kind.UNREAD:
                return self._ledger.rely_on(owner.namespace.get("__name__"))
            children = self._ledger.read(reads.Cell, function, name)
            self._flow.found(definitions.cell(function, name), children, value, site)

    def _follow_word(self, value: Value, site: Site, line: int) -> None:
        """For the reads that go past the hooks. Each can only add guards."""
        name, ask = value.name, self._ledger.ask
        is_attribute = value.origin is Origin.ATTRIBUTE
        if name not in self._iterated and flow.may_iterate(value, site):
            self._iterated.add(name)
            ask(MayIterate(name))
        if name in ("__setattr__", "__delattr__"):
            self._written_past_the_hook(value, site, line)
        elif name in flow.TAKE_ALL and value.parent and value.parent.name == "object":
            ask(Widen(Extra.ATTRIBUTES))
        elif name == "__class__" and "attrgetter" in site.code.co_names:
            ask(Widen(Extra.CLASS))
        elif name == "__getattribute__" and is_attribute:
            self._read_past_the_hook(value, site.code)
        if name not in self.words and (is_attribute or name != "base"):
            self.words.add(name)
            if extra := _WIDENED_BY_ATTRIBUTE.get(name):
                ask(Widen(extra))

    def _written_past_the_hook(self, method: Value, site: Site, line: int) -> None:
        """`object.__setattr__(self, "k", v)` may change nothing in this run, but in the next."""
        if site.code.co_name in _PASS_ON_OR_MAKE:
            return
        is_unbound = method.parent is not None and method.parent.origin is Origin.GLOBAL
        own = [Value(Origin.LOCAL, name) for name in site.code.co_varnames[: not is_unbound]]
        for call in (use[1] for use in method.uses if use[0] is Use.CALL):
            if len(arguments := own + call.arguments) > 1:
                subject = self._flow.local(arguments[0], line, site)
                name = self._flow.key(arguments[1], line, site)
                if subject is Absent and type(name) is str:
                    self._ledger.ask(ReadFromAll(name))
                is_hooked = self._ledger.has_escaped(subject) and tiers.is_hookable(type(subject))
                if is_hooked and type(name) is str:
                    self._flow.hooked_attribute(subject, name, Value(), site)

    def _read_past_the_hook(self, value: Value, code: CodeType) -> None:
        calls = [use[1] for use in value.uses if use[0] is Use.CALL and use[1].arguments]
        *subject, name = calls[0].arguments if len(calls) == len(value.uses) == 1 else [Value()]
        stores = bytecode.analyse(code).stores
        is_passed_on = code.co_name in ("__getattribute__", "__getattr__") and all(
            given.origin is Origin.LOCAL and given.name == own and own not in stores
            for given, own in zip([name, *subject], code.co_varnames[1::-1], strict=False)
        )
        if name.origin is Origin.CONSTANT and name.name not in flow.TAKE_ALL:
            self._ledger.ask(ReadFromAll(name.name))
        elif not is_passed_on:
            self._ledger.ask(Widen(Extra.ATTRIBUTES))


def _is_scipys_own(frame: FrameType) -> bool:
    """Its distributions generate small functions that only sort their arguments."""
    caller = actor.module_of(frame.f_back) if frame.f_back else ""
    is_generated = frame.f_code.co_filename == "<string>" and "__name__" not in frame.f_globals
    return is_generated and caller.startswith("scipy.") and not bytecode.analyse(frame.f_code).roots
