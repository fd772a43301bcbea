"""The global interpreter lock's state."""

import struct

from msgspec import Struct

from futextrace.tracee.cpython.heap import Heap
from futextrace.tracee.cpython.runtime import Runtime
from futextrace.tracee.memory import Memory

_FIELDS = struct.Struct("<QQi4xQ")
_SEARCH = sorted(range(-256, 1024, 8), key=abs)
# Two condition variables, each with its mutex, follow the fields. A mutex is 8 bytes longer on
# aarch64 than on x86-64; these ranges suit both.
_TAKING = range(32, 120)
_HANDING_OVER = range(120, 208)


class Gil(Struct, frozen=True):
    address: int
    holder: int  # the thread state that last took it
    locked: bool
    switches: int

    def is_awaited_at(self, futex: int) -> bool:
        return futex - self.address in _TAKING

    def is_handed_over_at(self, futex: int) -> bool:
        """A thread that was asked to drop it waits here until another has taken it."""
        return futex - self.address in _HANDING_OVER


def read_gil(memory: Memory, address: int) -> Gil:
    _, holder, locked, switches = _FIELDS.unpack(memory.read(address, _FIELDS.size))
    return Gil(address, holder, locked == 1, switches)


def find_gil(heap: Heap, runtime: Runtime, interpreter: int) -> int | None:
    """The address of the GIL that an interpreter uses; None if it runs without one."""
    layout = heap.layout
    if layout.minor >= 13:
        address = heap.word(interpreter + layout.gil)
        disabled = layout.gil_start and not heap.integer(address)
        return address + layout.gil_start if address and not disabled else None
    if interpreter not in runtime.gils:
        if layout.minor == 12:
            places = (heap.word(interpreter + layout.gil + shift) for shift in _SEARCH)
        else:
            places = (runtime.address + layout.gil + shift for shift in _SEARCH)
        if found := next((place for place in places if _looks_like_gil(heap, place)), None):
            runtime.gils[interpreter] = found
    return runtime.gils.get(interpreter)


def _looks_like_gil(heap: Heap, address: int) -> bool:
    interval, holder, locked, switches = _FIELDS.unpack(heap.read(address, _FIELDS.size))
    is_pointer = 0xFFFF < holder < 1 << 56 and not holder & 7
    return 0 < interval < 1 << 32 and is_pointer and locked in (0, 1) and 0 < switches < 1 << 44
