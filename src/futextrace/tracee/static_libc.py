"""Finds glibc's code in a statically linked program, where no module's name gives it away.

Linkers lay out code in the order of their inputs. The C library is the last input, and its first
member has __libc_start_main. So the library is whatever lies from there on.
"""

import re

from futextrace.tracee.elf import ElfFile

_STARTERS = ("__libc_start_call_main", "__libc_start_main")
# What lies earlier: cold code, and before glibc 2.34 libpthread, which was an input of its own.
_ELSEWHERE = re.compile(
    r"(_*pthread_|__(lll|nptl|futex|libc|new_sem)_)\w+|start_thread|do_futex_wait|abort"
    r"|sem_(timed|clock)?wait"
)
# The end of x86-64's _start: a call, which the linker has made direct, and then hlt.
_LAST_CALL = re.compile(rb"\xe8(.{4})\xf4", re.S)
_START_SIZE = 64


class StaticLibc:
    def __init__(self, elf: ElfFile) -> None:
        is_static = elf.is_static()
        self._is_linked = is_static and elf.has_gnu_abi_tag()  # musl and Go leave no tag
        # musl leaves no mark of its own. Go, which needs no C library, has no unwind tables.
        self.is_musl = is_static and not self._is_linked and elf.has_section(b".eh_frame")
        self._start = _first_address(elf) if self._is_linked else None

    def has(self, address: int, function: str | None) -> bool:
        if not self._is_linked or "::" in (function or ""):
            return False
        if self._start is not None and address >= self._start:
            return True
        return bool(_ELSEWHERE.fullmatch(function or ""))


def _first_address(elf: ElfFile) -> int | None:
    if table := elf.all_symbols:
        start = min(filter(None, map(table.address_of, _STARTERS)), default=None)
        # If main comes later, the code has been reordered.
        return start if start and (table.address_of("main") or 0) < start else None
    offset = elf.offset_of(elf.entry)
    call = _LAST_CALL.search(elf.read(offset, _START_SIZE)) if offset else None
    distance = int.from_bytes(call[1], "little", signed=True) if call else 0
    return elf.entry + call.end(1) + distance if call and distance > 0 else None
