"""Code objects: names, line numbers and exception handlers."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from futextrace.model.state import Frame
from futextrace.tracee.cpython.heap import SHARED, Heap
from futextrace.tracee.cpython.objects import Object

_MAX_TABLE = 1 << 18


class Handler(NamedTuple):
    covers: range
    target: int
    depth: int  # the slots of the value stack that it keeps


@dataclass(eq=False, slots=True)
class Code:
    """Offsets into the bytecode are in bytes. It outlives the look at which it was read."""

    address: int
    identity: tuple[int, ...]  # tells it from a later code object at the same address
    name: str  # qualified; before 3.11, only a method's is, by its class
    function: str  # never qualified
    file: str
    module: str  # the last two parts of the file's path, without ".py": "futures/thread"
    variables: tuple[str, ...]  # the frame's slots, up to its value stack
    line_starts: list[int]
    lines: list[int]
    frames: dict[int, Frame] = field(default_factory=dict)
    names: frozenset[str] | None = None
    handlers: list[Handler] | None = None
    flow: Any = None
    qualified: bool = False

    def line_at(self, offset: int) -> int:
        return self.lines[max(bisect_right(self.line_starts, offset) - 1, 0)]

    def frame_at(self, offset: int) -> Frame:
        frame = self.frames.get(offset)
        if frame is None:
            line = self.line_at(offset)
            frame = Frame(self.name, None, self.file, line if 0 <= line < 1 << 31 else None, True)
            if 0 <= offset < _MAX_TABLE:
                self.frames[offset] = frame
        return frame


def read_code(heap: Heap, address: int) -> Code | None:
    layout = heap.layout
    header = heap.words(address, layout.code_lines // 8 + 1)
    identity = (
        header[layout.ob_type // 8],
        header[layout.code_file // 8],
        header[layout.code_name // 8],
        header[layout.code_lines // 8],
        header[layout.code_first_line // 8],
    )
    code: Code | None = heap.caches.code.get(address)
    if code and code.identity == identity:
        return code
    if Object(heap, address).type.name != "code":
        return None
    file, name = heap.text(identity[1]), heap.text(identity[2])
    first_line = heap.integer(address + layout.code_first_line)
    table = heap.blob(identity[3])[:_MAX_TABLE]
    # Before 3.11 the locals, the cells and the free variables are three tuples.
    places = (0,) if layout.minor >= 11 else (0, 16, 8)
    tuples = (heap.word(address + layout.code_variables + place) for place in places)
    names = tuple(item for each in tuples for item in heap.tuple_items(each))
    content = address, identity, file, name, hash(table), names
    # Code from `exec` has no file to tell it from other code of the same shape.
    has_file = not file.startswith("<") or file.startswith("<frozen ")
    shared: Code | None = SHARED.code.get(content) if has_file else None
    if shared:
        heap.caches.code[address] = shared
        return shared
    decode = {8: _lines_38, 9: _lines_38, 10: _lines_310}.get(layout.minor, _lines_311)
    starts, lines = [-1], [first_line]
    for start, line in decode(table, first_line):
        if line != lines[-1]:
            starts.append(start)
            lines.append(line)
    variables = tuple(map(heap.text, names))
    function = name.rpartition(".")[2]
    code = Code(address, identity, name, function, file, _module(file), variables, starts, lines)
    heap.caches.code[address] = SHARED.code[content] = code
    return code


def _module(file: str) -> str:
    if file.startswith("<frozen "):
        return "/" + file[8:-1].replace(".", "/")
    module = "/" + "/".join(file.removesuffix(".py").split("/")[-2:])
    return module.replace("/multiprocess/", "/multiprocessing/")  # a fork with the same code


def names_used(heap: Heap, code: Code, depth: int = 0) -> frozenset[str]:
    """The globals and attributes that it, or a function defined in it, names."""
    if code.names is None:
        names = set(
            map(heap.text, heap.tuple_items(heap.word(code.address + heap.layout.code_names)))
        )
        code.names = frozenset(names)  # set first, in case corrupt constants lead back here
        for constant in Object(heap, code.address).pointer(heap.layout.code_constants).items():
            is_code = depth < 8 and constant.type.name == "code"
            if is_code and (inner := read_code(heap, constant.address)):
                names |= names_used(heap, inner, depth + 1)
        code.names = frozenset(names)
    return code.names


def exception_handlers(heap: Heap, code: Code) -> list[Handler]:
    """The exception table (3.11+)."""
    if code.handlers is None:
        table = heap.blob(heap.word(code.address + heap.layout.code_exceptions))[:_MAX_TABLE]
        numbers, value = [], 0
        for byte in table:
            value = (value << 6 | byte & 63) & 0xFFFFFFFF
            if not byte & 64:
                numbers.append(value)
                value = 0
        code.handlers = [
            Handler(range(2 * start, 2 * (start + size)), 2 * target, depth >> 1)
            for start, size, target, depth in zip(*[iter(numbers)] * 4, strict=False)
        ]
    return code.handlers


def _signed(byte: int) -> int:
    return byte - 256 if byte > 127 else byte


def _lines_38(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    offset = 0
    for advance, change in zip(table[::2], table[1::2], strict=False):
        offset += advance
        line += _signed(change)
        yield offset, line


def _lines_310(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    offset = 0
    for length, change in zip(table[::2], table[1::2], strict=False):
        if change != 128:  # which means "no line"
            line += _signed(change)
        if length:
            yield offset, line
        offset += length


def _lines_311(table: bytes, line: int) -> Iterator[tuple[int, int]]:
    offset = 0
    for index, byte in enumerate(table):
        if not byte & 128:  # only the first byte of an entry has this bit
            continue
        form = byte >> 3 & 15
        if form in (13, 14):
            value = 0
            for place, part in enumerate(table[index + 1 : index + 7]):
                value |= (part & 63) << 6 * place
                if not part & 64:
                    break
            line += -(value >> 1) if value & 1 else value >> 1
        elif form in (11, 12):
            line += form - 10
        yield offset, line
        offset += 2 * (byte & 7) + 2
