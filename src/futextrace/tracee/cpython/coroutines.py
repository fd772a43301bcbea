"""Chains of suspended coroutines, each of which awaits the next."""

from msgspec import Struct

from futextrace.tracee.cpython.code import read_code
from futextrace.tracee.cpython.frames import PythonFrame, suspended_frame
from futextrace.tracee.cpython.heap import Heap
from futextrace.tracee.cpython.objects import Object, Type

_MAX_DEPTH = 64
_MAX_STACK = 64
_UNTAGGED = ~3
_WITH_FRAMES = ("coroutine", "generator", "async_generator")
# Awaitables whose first field is the one that they drive.
_WRAPPERS = (
    "async_generator_asend",
    "async_generator_athrow",
    "coroutine_wrapper",
    "anext_awaitable",
)
_EXITS = ("__aexit__", "__exit__")


class Site(Struct, frozen=True, eq=False):
    """One `await` in the code. Every frame that is suspended there has the same slots in use."""

    code: int
    offset: int
    awaited: int  # where in the frame the awaited object is; 0 if it has not begun


class Walker:
    """Follows chains by their raw words, since a server may have tens of thousands."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._sites: dict[tuple[int, int, int], Site | None] = {}
        self._names: dict[int, str] = {}

    def walk(self, address: int) -> tuple[tuple[Site, ...], list[int]]:
        """The sites and the addresses of the frames, outermost first. Empty if it has finished."""
        layout, word, names = self._heap.layout, self._heap.word, self._names
        embedded = layout.minor >= 11
        state_word, state_shift = layout.generator_state & ~7, 8 * (layout.generator_state & 7)
        mask = (1 << 64) - 1 if embedded else 0xFFFFFFFF
        sites: list[Site] = []
        frames: list[int] = []
        for _ in range(_MAX_DEPTH):
            kind = word(address + layout.ob_type)
            name = names.get(kind) or names.setdefault(kind, Type.at(self._heap, kind).name)
            if name not in _WITH_FRAMES:
                if name not in _WRAPPERS:
                    break
                address = word(address + layout.head)
                continue
            frame = address + layout.generator_frame if embedded else word(address + layout.head)
            state = word(address + state_word) >> state_shift & 0xFF if embedded else 0
            position = word(frame + layout.frame_instruction) & mask
            key = word(frame + layout.frame_code), position, state
            site = self._sites.get(key) or self._learn(key, address)
            if site is None:
                break
            sites.append(site)
            frames.append(frame)
            if not site.awaited:
                break
            address = word(frame + site.awaited) & _UNTAGGED
        return tuple(sites), frames

    def _learn(self, key: tuple[int, int, int], coroutine: int) -> Site | None:
        if key not in self._sites:
            frame = suspended_frame(Object(self._heap, coroutine))
            self._sites[key] = (
                Site(frame.code.address, frame.offset, _awaited_at(frame)) if frame else None
            )
        return self._sites[key]


def _awaited_at(frame: PythonFrame) -> int:
    """The top of the value stack, which is recorded only while the frame is suspended."""
    heap, layout, address = frame.heap, frame.heap.layout, frame.address
    bottom = layout.frame_locals + 8 * len(frame.code.variables)
    after_instruction = address + layout.frame_instruction + 8
    if layout.minor >= 14:
        top = heap.word(after_instruction) - address
    elif layout.minor >= 11:
        top = layout.frame_locals + 8 * heap.integer(after_instruction)
    elif layout.minor == 10:
        top = bottom + 8 * heap.integer(address + 80)  # f_stackdepth
    else:
        top = heap.word(address + 72) - address  # f_stacktop
    if not bottom < top <= bottom + 8 * _MAX_STACK:
        return 0
    slots = (at for at in (top - 8, top - 16) if at >= bottom)
    return next((at for at in slots if Object(heap, heap.word(address + at) & _UNTAGGED)), 0)


def frame_at(heap: Heap, site: Site, address: int) -> PythonFrame | None:
    code = read_code(heap, site.code)
    return PythonFrame(heap, address, code, site.offset) if code else None


def open_blocks(frame: PythonFrame) -> list[Object]:
    """The managers of a suspended frame's `with` blocks, one that it is entering included."""
    layout = frame.heap.layout
    depth = (_awaited_at(frame) - layout.frame_locals) // 8 - len(frame.code.variables)
    slots = frame.value_stack(depth + 1) if depth >= 0 else []
    found = []
    for index, slot in enumerate(slots):
        if slot.type.name == "method" and function_name(slot.field(0)) in _EXITS:
            found.append(slot.bound_self())
        elif function_name(slot) in _EXITS:  # from 3.14 the function and its object are kept apart
            found += slots[index + 1 : index + 2]
    return found


def function_name(function: Object) -> str | None:
    if function.type.name != "function":
        return None
    code = read_code(function.heap, function.pointer(function.heap.layout.function_code).address)
    return code.function if code else None


def closure_of(function: Object) -> list[Object]:
    if function.type.name != "function":
        return []
    cells = function.pointer(function.heap.layout.function_closure).items()
    return [cell.unwrap() for cell in cells]
