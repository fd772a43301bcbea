"""Which objects a piece of Python code can get hold of, erring on the side of too many.

Variables and globals are followed if the code names them, and attributes and methods if any code
reached so far does. Objects written in C are searched for anything that looks like a reference.
"""

import re
from collections import defaultdict

from futextrace.target.cpython.code import Code, names_used, read_code
from futextrace.target.cpython.flow import flow_of
from futextrace.target.cpython.frames import PythonFrame, suspended_frame
from futextrace.target.cpython.interpreter import Interpreter
from futextrace.target.cpython.objects import MAX_ITEMS, Object, Type

_HAS_REFERENCES = 1 << 14  # Py_TPFLAGS_HAVE_GC
_MAX_STRUCT_WORDS = 48
# These act only on what they are given, yet keep lists of every thread and lock in the process.
_SELF_CONTAINED = ("/threading", "/queue", "/importlib/_bootstrap", "/_bootstrap_external")
_NOT_SEARCHED = ("builtin_function_or_method", "method_descriptor", "wrapper_descriptor", "code")
_DESCRIPTORS = ("getset_descriptor", "member_descriptor", "classmethod_descriptor")
# Special methods run without being named, except for these.
_NOT_IMPLICIT = re.compile(r"__(init|new|reduce|[gs]etstate|annotat|static|orig|dataclass)\w*")
_ITERATORS = ("generator", "enumerate", "zip", "map", "filter", "reversed")


class Search:
    def __init__(self, interpreter: Interpreter, budget: int) -> None:
        self.budget = budget  # objects left to visit
        self.reached: set[int] = set()
        self.complete = True
        self._heap = interpreter.heap
        self._modules = interpreter.modules
        self._pending: list[int] = []
        self._names: set[str] = set()
        self._unnamed: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, address: int) -> None:
        if address and address not in self.reached and address != self._modules.address:
            self.reached.add(address)
            self._pending.append(address)

    def add_frame(self, frame: PythonFrame) -> None:
        if frame.code.module.endswith(_SELF_CONTAINED):
            if frame.is_in("threading", "run") and frame.local("self").is_a("Timer"):
                for name in ("function", "args", "kwargs"):
                    self.add(frame.local("self").attr(name).address)
            return
        variables = frame.locals()
        if flow := flow_of(frame):
            names, indexes = flow.still_to_use(frame.offset)
            code = Object(self._heap, frame.code.address)
            constants = code.pointer(self._heap.layout.code_constants).items()
            for constant in (constants[index] for index in indexes if index < len(constants)):
                if inner := read_code(self._heap, constant.address):
                    names |= names_used(self._heap, inner)
        else:
            names = {*names_used(self._heap, frame.code), *variables}
        self._use(names, frame.globals)
        for name in names & variables.keys():
            self.add(variables[name].address)
        for each in frame.value_stack(12):  # what `for` loops have still to go through
            if "iterator" in each.type.name or each.type.name in _ITERATORS:
                self.add(each.address)
        for each in frame.context_managers():
            self.add(each.address)

    def run(self) -> None:
        while self._pending and self.budget > 0:
            self.budget -= 1
            self._visit(Object(self._heap, self._pending.pop()))
        self.complete = self.complete and not self._pending

    def _use(self, names: set[str] | frozenset[str], scope: Object) -> None:
        values = scope.by_name()
        for name in names:
            self.add(values.get(name, 0))
        fresh = names - self._names
        self._names |= fresh
        for name in fresh:
            self.add(self._modules.by_name().get(name, 0))  # `import x` inside a function
            for address in self._unnamed.pop(name, ()):
                self.add(address)

    def _offer(self, attributes: dict[str, int], *, of_class: bool = False) -> None:
        self.budget -= len(attributes) // 16
        for name, address in attributes.items():
            implicit = of_class and name.endswith("__") and not _NOT_IMPLICIT.match(name)
            if implicit or name in self._names:
                self.add(address)
            else:
                self._unnamed[name].append(address)

    def _visit(self, found: Object) -> None:
        kind = found.type
        if not kind.flags & _HAS_REFERENCES or kind.name in _DESCRIPTORS:
            return
        if own := found.as_type():
            self._visit_class(own, called=True)
        elif kind.name == "function":
            self._visit_function(found)
        elif kind.name in _NOT_SEARCHED:
            self.add(found.bound_self().address)
        elif kind.name == "module":
            self._offer(found.attributes())
        elif frame := suspended_frame(found):
            self.add_frame(frame)
        else:
            self._visit_instance(found)

    def _visit_class(self, kind: Type, *, called: bool) -> None:
        for each in kind.lineage:
            namespace = each.namespace.by_name()
            if called:
                self.add(namespace.get("__init__", 0))
            if -each.address not in self.reached:
                self.reached.add(-each.address)
                self._offer(namespace, of_class=True)
                for mixin in each.bases[1:]:
                    self.add(mixin.address)

    def _visit_function(self, function: Object) -> None:
        layout = self._heap.layout
        code: Code | None = read_code(self._heap, function.pointer(layout.function_code).address)
        if code is None or code.module.endswith(_SELF_CONTAINED):
            return
        self.budget -= 4
        self._use(names_used(self._heap, code), function.pointer(layout.function_globals))
        keyword_defaults = layout.function_defaults + 8
        for offset in (layout.function_closure, layout.function_defaults, keyword_defaults):
            self.add(function.pointer(offset).address)

    def _visit_instance(self, found: Object) -> None:
        kind = found.type
        self._visit_class(kind, called=False)
        length = found.length()
        if length is not None:
            self.complete = self.complete and length <= min(MAX_ITEMS, self.budget)
            if self.complete:
                for each in (*found.items(), *(part for pair in found.entries() for part in pair)):
                    self.add(each.address)
        attributes = found.attributes()
        self._offer(attributes)
        if length is None:
            in_c = next((each for each in kind.lineage if not each.is_python), None)
            words = min((in_c.size - self._heap.layout.head) // 8, _MAX_STRUCT_WORDS) if in_c else 0
            for word in self._heap.words(found.address + self._heap.layout.head, words):
                if word > 0xFFFF and Object(self._heap, word):
                    self.add(word)
