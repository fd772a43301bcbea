"""The tables that `python -m tests.support.cpython_tables` generates from each CPython."""

import pkgutil
from functools import cache
from typing import Literal, NamedTuple

import msgspec

Role = Literal[
    # These load something.
    "local",
    "two-locals",
    "second-local",  # having stored the first
    "cell",
    "constant",
    "global",
    "name",
    "import",
    "attribute",
    "super-attribute",
    # A jump is always taken, and a branch may be.
    "jump-forward",
    "jump-backward",
    "jump-absolute",
    "branch-forward",
    "branch-backward",
    "branch-absolute",
    "protect",  # opens a block with an exception handler
    "drop",  # a result
    "extend",  # the next argument
    "leave",  # returns or raises
    "hidden",  # stands in for an opcode that is kept elsewhere
    "other",
]


class Opcode(NamedTuple):
    name: str = ""
    role: Role = "other"
    cache_entries: int = 0  # the words that follow it


class Release(msgspec.Struct, frozen=True):
    # From 3.13 the runtime starts with a table of offsets: a field of Layout -> its place there.
    debug: dict[str, int]
    opcodes: dict[int, Opcode]  # specialised ones too; one that is missing is `Opcode()`


@cache
def release(minor: int) -> Release:
    table = pkgutil.get_data(__package__, f"tables/3.{minor}.json")
    return msgspec.json.decode(table or b"", type=Release)
