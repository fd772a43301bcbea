"""The Python functions that are installed as signal handlers."""

import struct

from futextrace.tracee.cpython.interpreter import Interpreter
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.memory import MAX_READ, UnreadableMemory

_SIGNALS = 65
_ENTRY = struct.Struct("<QQ")  # whether it has arrived, and its handler


def signal_handlers(interpreter: Interpreter) -> list[Object] | None:
    """None if their table cannot be found."""
    handlers = _by_signal(interpreter)
    return None if handlers is None else list(handlers.values())


def caught_signals(interpreter: Interpreter) -> int:
    """As the kernel's mask: bit N-1 is set if signal N has a handler in Python."""
    return sum(1 << number - 1 for number in _by_signal(interpreter) or () if number)


def _by_signal(interpreter: Interpreter) -> dict[int, Object] | None:
    runtime, heap = interpreter.runtime, interpreter.heap
    if runtime.signal_table is None:
        runtime.signal_table = _find_table(interpreter)
    if not runtime.signal_table:
        return None
    handlers = (Object(heap, word) for word in heap.words(runtime.signal_table, 2 * _SIGNALS)[1::2])
    return {number: each for number, each in enumerate(handlers) if each and each.as_int() is None}


def _find_table(interpreter: Interpreter) -> int:
    """The table has no exported name. It ends with the real-time signals, all left at SIG_DFL."""
    default = interpreter.module("_signal").attr("SIG_DFL").address
    process = interpreter.process
    data = process.mapping_at(interpreter.runtime.address)
    if not default or data is None:
        return 0
    entry = _ENTRY.pack(0, default)
    for mapping in (data, process.mapping_at(data.end), process.mapping_at(data.start - 1)):
        if mapping is None or not mapping.permissions.startswith("rw"):
            continue
        try:
            memory = process.memory.read(mapping.start, min(mapping.end - mapping.start, MAX_READ))
        except UnreadableMemory:
            continue
        if (last := memory.rfind(16 * entry)) >= 0:
            return mapping.start + last + (16 - _SIGNALS) * len(entry)
    return 0
