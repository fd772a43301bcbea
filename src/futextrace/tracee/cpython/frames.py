"""A thread's Python frames, with their variables and open `with` blocks."""

from __future__ import annotations

from dataclasses import dataclass

from futextrace.model.state import Frame
from futextrace.tracee.cpython.code import Code, exception_handlers, read_code
from futextrace.tracee.cpython.heap import Heap
from futextrace.tracee.cpython.objects import Object

_MAX_LINKS = 2200  # the default recursion limit, with an entry frame for each call
_MAX_SLOTS = 256
_MAX_BLOCKS = 20
_ON_C_STACK = 3  # this owner and above: the evaluation loop's own entry frame
_EXECUTING = 4  # from 3.15; before that, the states that come before it are negative
_UNTAGGED = ~3  # 3.14 keeps flags in a reference's low bits


@dataclass(eq=False, slots=True)
class PythonFrame:
    heap: Heap
    address: int
    code: Code
    offset: int
    # The outermost frame that one call of the evaluation loop runs is an entry. From 3.11 the
    # loop leaves a structure on the C stack, whose address tells which native frame it is.
    entry: bool = False
    anchor: int | None = None

    @property
    def frame(self) -> Frame:
        return self.code.frame_at(self.offset)

    def is_in(self, module: str, *functions: str) -> bool:
        """Whether it runs one of these functions, or any, of a module such as "futures/thread"."""
        code = self.code
        return (not functions or code.function in functions) and code.module.endswith("/" + module)

    @property
    def globals(self) -> Object:
        return Object(self.heap, self.heap.word(self.address + self.heap.layout.frame_globals))

    def _slots(self, first: int, count: int) -> list[Object]:
        start = self.address + self.heap.layout.frame_locals + 8 * first
        return [Object(self.heap, word & _UNTAGGED) for word in self.heap.words(start, count)]

    def locals(self) -> dict[str, Object]:
        """The variables that are set, with cells opened."""
        names = self.code.variables
        pairs = zip(names, self._slots(0, len(names)), strict=False)
        return {name: _open(value) for name, value in pairs if value.address}

    def local(self, name: str) -> Object:
        return self.locals().get(name) or Object(self.heap, 0)

    def resolve(self, path: tuple[str, ...]) -> Object:
        """The value of `a.b.c`, where `a` is a local or a global."""
        found = self.local(path[0]) or self.globals.get(path[0])
        for name in path[1:]:
            found = found.attr(name) or found.class_attr(name)
        return found

    def value_stack(self, depth: int) -> list[Object]:
        """Its first slots. The top is not recorded while it runs, so some may be stale."""
        return self._slots(len(self.code.variables), min(depth, _MAX_SLOTS))

    def context_managers(self) -> list[Object]:
        """The objects of the `with` blocks that it is inside, outermost first."""
        slots = self.value_stack(self._protected_depth())
        found = []
        for index, slot in enumerate(slots):
            if self.heap.layout.minor >= 14 and index + 1 < len(slots) and _is_unbound(slot):
                found.append(slots[index + 1])
            elif manager := slot.bound_self():
                found.append(manager)
        return found

    def _protected_depth(self) -> int:
        heap, layout = self.heap, self.heap.layout
        if layout.minor >= 11:
            handlers = exception_handlers(heap, self.code)
            return next((each.depth for each in handlers if self.offset in each.covers), 0)
        count = heap.integer(self.address + layout.frame_block_count)
        if not 0 < count <= _MAX_BLOCKS:
            return 0
        return heap.integer(self.address + layout.frame_blocks + 12 * (count - 1) + 8)


def _open(value: Object) -> Object:
    return value.field(0) if value.type.name == "cell" else value


def _is_unbound(method: Object) -> bool:
    return method.type.name in ("function", "method_descriptor")


def read_frames(heap: Heap, thread_state: int) -> list[PythonFrame]:
    """Innermost first. A frame that is being changed or is corrupt ends the list."""
    layout = heap.layout
    address = heap.word(thread_state + layout.thread_frame)
    cframe = 0
    if layout.minor in (11, 12):
        cframe, address = address, heap.word(address + layout.cframe_frame)
    frames: list[PythonFrame] = []
    seen: set[int] = set()
    while address and address not in seen and len(seen) < _MAX_LINKS:
        seen.add(address)
        mark = heap.read(address + layout.frame_entry, 1)[0] if layout.minor >= 11 else 1
        if layout.minor >= 12 and mark >= _ON_C_STACK:
            if frames and not frames[-1].entry:
                frames[-1].entry, frames[-1].anchor = True, address
        elif frame := read_frame(heap, address):
            if layout.minor < 12 and mark:
                frame.entry, frame.anchor = True, cframe or None
                cframe = cframe and heap.word(cframe + layout.cframe_frame + 8)
            if frame.code.file != "__init__":  # the shim that checks what __init__ returns
                frames.append(frame)
        else:
            break
        address = heap.word(address + layout.frame_previous)
    return frames


def suspended_frame(generator: Object) -> PythonFrame | None:
    """The frame of a generator or coroutine that has not finished."""
    heap, layout = generator.heap, generator.heap.layout
    if not generator.is_a("generator", "coroutine", "async_generator"):
        return None
    if layout.minor < 11:
        return read_frame(heap, generator.word(0))
    embedded = generator.address + layout.generator_frame
    state = heap.integer(generator.address + layout.generator_state, 1)
    resumable = 0 <= state < _EXECUTING if layout.minor >= 15 else state < 0
    return read_frame(heap, embedded) if resumable else None


def read_frame(heap: Heap, address: int) -> PythonFrame | None:
    layout = heap.layout
    code = read_code(heap, heap.word(address + layout.frame_code) & _UNTAGGED)
    if code is None:
        return None
    if layout.minor < 11:
        offset = heap.integer(address + layout.frame_instruction) * (2 if layout.minor == 10 else 1)
        frame = PythonFrame(heap, address, code, offset)
        if not code.qualified:
            _qualify(frame)
        return frame
    start = code.address + layout.code_bytecode
    if layout.code_copies and (copy := heap.integer(address + layout.frame_copy)):
        start = heap.word(heap.word(code.address + layout.code_copies) + 8 + 8 * copy)
    return PythonFrame(heap, address, code, heap.word(address + layout.frame_instruction) - start)


def _qualify(frame: PythonFrame) -> None:
    """Before 3.11 only the function has its qualified name, and a method's `self` leads there."""
    code, layout = frame.code, frame.heap.layout
    code.qualified = True
    if code.variables[:1] == ("self",):
        for kind in frame.local("self").type.lineage:
            method = kind.namespace.get(code.function)
            if method and method.pointer(layout.function_code).address == code.address:
                code.name = f"{kind.name}.{code.function}"
