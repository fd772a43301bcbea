"""Names for objects in a target's memory."""

from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Symbols


def label(process: Process, noun: str, address: int) -> str:
    """ "mutex accounts_lock" for a global, and the address where that is not enough."""
    symbols = process.part(Symbols)
    name = symbols.variable_at(address)
    if name is None:
        return f"{noun} {address:#x}"
    if symbols.variable_at(address - 1) == name:
        return f"{noun} {address:#x} in {name}"
    return f"{noun} {name}"
