"""How to get from a frame to its caller: one row of a binary's unwind tables.

Registers have their DWARF numbers.
"""

from typing import NamedTuple

CFA = -1  # the canonical frame address: the stack pointer as it was before the call


class Value(NamedTuple):
    """A register or the CFA, plus an offset; or, if `stored`, the word at that address."""

    base: int
    offset: int
    stored: bool


class Rule(NamedTuple):
    cfa: Value
    return_address: Value | None  # None in a thread's outermost frame
    saved: tuple[tuple[int, Value], ...]  # the caller's registers; the others are unchanged
    signal: bool = False  # the caller was interrupted, and made no call
