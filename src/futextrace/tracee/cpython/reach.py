"""Which objects a piece of Python code can get hold of, erring on the side of too many.

Variables and globals are followed if the code names them, and attributes and methods if any code
reached so far does. The standard library's code is not followed, because it leads everywhere.
Instead it is taken to use all the data in its objects, and every method of their subclasses.
Objects written in C are searched for anything that looks like a reference.
"""

import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence, Set

from futextrace.tracee.cpython.code import names_used, read_code
from futextrace.tracee.cpython.flow import flow_of
from futextrace.tracee.cpython.frames import PythonFrame, suspended_frame
from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.cpython.objects import MAX_ITEMS, Object, Type
from futextrace.tracee.cpython.queues import SIMPLE_QUEUE, simple_queue_items
from futextrace.tracee.cpython.tasks import MAX_TASKS, all_tasks, task_fields

_HAS_REFERENCES = 1 << 14  # Py_TPFLAGS_HAVE_GC
_MAX_STRUCT_WORDS = 48
# Frames that start a thread or a program, and still hold what they were given for it.
_LAUNCHERS = ("/runpy", "/_bootstrap", "/_bootstrap_external")
_THREAD_LAUNCHERS = ("run", "_bootstrap", "_bootstrap_inner")
# What a `for` loop or an `await` keeps on the value stack.
_ITERATORS = re.compile(r".*(iterator|generator|Iter)|coroutine|enumerate|zip|map|filter|reversed")
# These keep their callbacks or frames where no Python object refers to them.
_OPAQUE = ("uvloop.loop.Loop", "greenlet.greenlet")
# A loop calls these on a protocol, which need not extend any class.
_CALLED_BY_LOOPS = frozenset(
    ("connection_made", "connection_lost", "data_received", "datagram_received", "eof_received")
)
_CALLED_ON_FILES = ("write", "flush", "read", "close")
# Special methods run without being named, except for these.
_NOT_IMPLICIT = re.compile(r"__(init|new|reduce|[gs]etstate|annotat|static|orig|dataclass)\w*")


class Search:
    def __init__(self, interpreter: Interpreter, budget: int) -> None:
        self.budget = budget  # objects left to visit
        self.reached: set[int] = set()
        self.handed_over: set[int] = set()  # those that code which is not followed has hold of
        self.complete = True
        # Numbers that may be descriptors; None once foreign code, which may keep any, is reached.
        self.descriptors: set[int] | None = {0, 1, 2}
        self.uses_grpc = False  # foreign code too, but which descriptors it keeps is known
        self._interpreter = interpreter
        self._heap = interpreter.heap
        self._modules = interpreter.modules
        self._pending: deque[int] = deque()  # nearest first, in case the budget runs out
        self.names: set[str] = set(_CALLED_ON_FILES)  # all that the reached code uses
        self._unnamed: defaultdict[str, list[int]] = defaultdict(list)
        self._classes: set[tuple[int, bool, bool]] = set()
        self._class_members: list[int] = []  # reached as soon as any code calls getattr()

    def add(self, address: int) -> None:
        if address and address not in self.reached and address != self._modules.address:
            self.reached.add(address)
            self._pending.append(address)

    def _add_all(self, objects: Iterable[Object]) -> None:
        for each in objects:
            self.add(each.address)

    def _hand_over(self, objects: Iterable[Object]) -> None:
        for each in objects:
            self.handed_over.add(each.address)
            self.add(each.address)

    def add_thread(self, frames: Sequence[PythonFrame], *, running: bool) -> None:
        for frame in frames:
            is_innermost = frame is frames[0]
            starts_process = frame.is_in("multiprocessing/process", "run", "_bootstrap")
            if starts_process or frame.is_in("threading", *_THREAD_LAUNCHERS):
                self._add_launcher(frame, is_innermost=is_innermost)
                if starts_process and frame.code.function == "_bootstrap":
                    break  # a forked child exits here, and never returns to its parent's frames
            elif not frame.code.module.endswith(_LAUNCHERS):
                self.add_frame(frame, anywhere=running and is_innermost)

    def _add_launcher(self, frame: PythonFrame, *, is_innermost: bool) -> None:
        launched = frame.local("self")
        if launched.is_a("Timer"):
            self._add_all(launched.attr(name) for name in ("function", "args", "kwargs"))
        elif frame.code.function != "run":
            self.complete &= not is_innermost  # it may not have begun
        elif is_innermost or launched.attr("_target").type.name not in ("function", "method"):
            # A target written in C has no frame to show what it was given.
            self._add_all(launched.attr(name) for name in ("_target", "_args", "_kwargs"))

    def add_frame(self, frame: PythonFrame, *, anywhere: bool = False) -> None:
        """With `anywhere`, all of its code counts, and not only what lies ahead of it."""
        self.budget -= 4
        variables = frame.locals()
        if _is_standard(frame.globals.get("__name__")):
            self._hand_over(variables.values())
        else:
            names = self._names_ahead(frame, anywhere=anywhere)
            self._use(names, frame.globals)
            self._add_all(variables[name] for name in names & variables.keys())
        stack = (each for each in frame.value_stack(12) if each.is_counted)
        self._add_all(each for each in stack if _ITERATORS.fullmatch(each.type.name))
        self._add_all(frame.context_managers())

    def _names_ahead(self, frame: PythonFrame, *, anywhere: bool) -> set[str]:
        flow = None if anywhere else flow_of(frame)
        if flow is None:
            return {*names_used(self._heap, frame.code), *frame.code.variables}
        names, indexes = flow.still_to_use(frame.offset)
        code = Object(self._heap, frame.code.address)
        constants = code.pointer(self._heap.layout.code_constants).items()
        for constant in (constants[index] for index in indexes if index < len(constants)):
            if inner := read_code(self._heap, constant.address):
                names |= names_used(self._heap, inner)
        if names & {"super", "locals", "vars"}:
            names.update(frame.code.variables)
        return names

    def run(self, *, only_descriptors: bool = False) -> None:
        while self._pending and self.budget > 0:
            if only_descriptors and self.descriptors is None:
                break
            self.budget -= 1
            self._visit(Object(self._heap, self._pending.popleft()))
        self.complete = self.complete and not self._pending and not self._heap.exhausted

    def _use(self, names: Set[str], scope: Object) -> None:
        values = scope.by_name()
        for name in values.keys() if "globals" in names else names:
            self.add(values.get(name, 0))
        self._learn(names)

    def _learn(self, names: Set[str]) -> None:
        for name in names - self.names:
            self.names.add(name)
            self.add(self._modules.by_name().get(name, 0))  # `import x` inside a function
            for address in self._unnamed.pop(name, ()):
                self.add(address)
            for address in self._class_members if name == "getattr" else ():
                self.add(address)

    def _offer(self, attributes: dict[str, int], *, everything: bool = False) -> None:
        self.budget -= len(attributes) // 4
        for name, address in attributes.items():
            if everything:
                self.handed_over.add(address)
            if everything or name in self.names:
                self.add(address)
            else:
                self._unnamed[name].append(address)

    def _visit(self, found: Object) -> None:
        kind = found.type
        if self.descriptors is not None:
            self._note_descriptor(found, self.descriptors)
        if not kind.flags & _HAS_REFERENCES or kind.name.endswith("_descriptor"):
            return
        if own := found.as_type():
            self._visit_class(own, called=True)
        elif kind.name == "function":
            self._visit_function(found)
        elif kind.name.startswith("builtin_"):
            self._hand_over([found.bound_self()])
        elif kind.name == "module":
            self._offer(found.attributes())
        elif frame := suspended_frame(found):
            self.add_frame(frame)
        elif kind.name.endswith("cython_function_or_method") and _is_grpc(found):
            # Its globals lead everywhere, as the standard library's do.
            self._add_all(each for each in _fields(found) if not each.is_a("dict", "module"))
        elif kind.name != "code":
            self._visit_instance(found)

    def _note_descriptor(self, found: Object, descriptors: set[int]) -> None:
        if found.is_a("_socket.socket", "_io.FileIO"):
            descriptors.add(found.word(0) & 0xFFFFFFFF)
        elif (number := found.as_int()) is not None:
            descriptors.add(number)
        elif _is_foreign(found):
            if _is_grpc(found):
                self.uses_grpc = True
            else:
                self.descriptors = None

    def _visit_class(self, kind: Type, *, called: bool, hooked: bool = False) -> None:
        if (kind.address, called, hooked) in self._classes:
            return
        self._classes.add((kind.address, called, hooked))
        # `getattr(self, name)` can reach any method, and so can a standard base class.
        has_hooks = hooked or (_has_standard_base(kind) and "Thread" not in kind.names)
        for each in kind.lineage:
            if each.is_python and not _is_standard(each.namespace.get("__module__")):
                namespace = each.namespace.by_name()
                self._offer(namespace, everything=has_hooks or "getattr" in self.names)
                self._class_members += namespace.values()
                for name, address in namespace.items():
                    implicit = name.endswith("__") and not _NOT_IMPLICIT.match(name)
                    if implicit or (called and name in ("__init__", "__new__", "run")):
                        self.add(address)
                for mixin in each.bases[1:]:
                    self.add(mixin.address)
                    if has_hooks:
                        self._visit_class(mixin, called=False, hooked=True)

    def _visit_function(self, function: Object) -> None:
        layout = self._heap.layout
        scope = function.pointer(layout.function_globals)
        self.add(function.pointer(layout.function_closure).address)
        if _is_standard(scope.get("__name__")):
            self.add(scope.get("root").address)  # logging.info() and the like use its handlers
        elif code := read_code(self._heap, function.pointer(layout.function_code).address):
            self.budget -= 4
            self._use(names_used(self._heap, code), scope)
            self.add(function.pointer(layout.function_defaults).address)
            self.add(function.pointer(layout.function_defaults + 8).address)  # keyword-only ones

    def _visit_instance(self, found: Object) -> None:
        kind = found.type
        self._visit_class(kind, called=False)
        # A thread that has been started uses its target and arguments itself.
        started = kind.is_python and found.is_a("Thread") and bool(found.attr("_ident"))
        is_standard = not kind.is_python or _has_standard_base(kind)
        self._offer(found.attributes(), everything=is_standard and not started)
        if found.is_a("BaseServer"):  # it looks up methods by the names that clients send
            self._visit_class(found.attr("instance").type, called=False, hooked=True)
        elif found.is_a("BaseEventLoop"):
            self._visit_loop(found)
        elif found.is_a(SIMPLE_QUEUE):
            self._add_all(simple_queue_items(found))
        elif found.is_a(*_OPAQUE):
            self.complete = False
        length = found.length()
        if found.is_a("_socket.socket"):
            return
        if length is None:
            (self._add_all if found.is_a("cell") else self._hand_over)(_fields(found))
        elif length > min(MAX_ITEMS, self.budget):
            self.complete = False
        else:
            self._add_all(found.items())
            self._add_all(part for pair in found.entries() for part in pair)

    def _visit_loop(self, loop: Object) -> None:
        self._learn(_CALLED_BY_LOOPS)
        tasks = all_tasks(self._interpreter)
        self.budget -= len(tasks)
        if len(tasks) >= MAX_TASKS:  # those that are not searched may have any descriptor
            self.complete, self.descriptors = False, None
        self._add_all(t for t in tasks if t.attr("_loop") == loop or loop in task_fields(t))


def _fields(found: Object) -> list[Object]:
    """The words of its C struct that look like references."""
    in_c = next((each for each in found.type.lineage if not each.is_python), None)
    words = min((in_c.size - found.heap.layout.head) // 8, _MAX_STRUCT_WORDS) if in_c else 0
    return [each for each in map(found.field, range(words)) if each and each.is_counted]


def _is_standard(module_name: Object) -> bool:
    return (module_name.as_str() or "").partition(".")[0] in sys.stdlib_module_names


def _is_foreign(found: Object) -> bool:
    """Whether it is compiled code from outside the standard library, or one of its objects."""
    if found.type.name == "builtin_function_or_method":
        owner = found.bound_self()
        if owner.is_a("module"):
            return not _is_standard(owner.attr("__name__"))
        return not owner or owner.is_a("PyCapsule")  # as pybind11's functions are bound
    for kind in (found.as_type() or found.type).lineage:
        package, dot, _ = kind.name.partition(".")
        if "cython" in kind.name or "ctypes" in package:
            return True
        if dot and package not in sys.stdlib_module_names:
            return True
    return False


def _is_grpc(found: Object) -> bool:
    owner = found.bound_self()
    names = (
        *(found.as_type() or found.type).names,
        found.attr("__module__").as_str() or "",
        owner.attr("__name__").as_str() or owner.type.name,
    )
    return any(name.startswith("grpc.") for name in names)


def _has_standard_base(kind: Type) -> bool:
    """Whether it is, or extends, a class that the standard library has written in Python."""
    modules = (each.namespace.get("__module__") for each in kind.lineage if each.is_python)
    return any(_is_standard(each) and each.as_str() not in ("abc", "typing") for each in modules)
