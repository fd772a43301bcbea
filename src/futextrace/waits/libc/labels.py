"""Names for objects in a target's memory."""

from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Symbols


def label(process: Process, noun: str, address: int) -> str:
    """As in "mutex accounts_lock" or "mutex bank+0x28"; the address if no symbol covers it."""
    return f"{noun} {process.part(Symbols).variable_at(address) or hex(address)}"
