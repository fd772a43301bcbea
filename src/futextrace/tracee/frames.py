"""A native stack frame, with the addresses that decoders need and traces do not keep."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from futextrace.model.state import SIGNAL_FRAME, Frame, Stack

STATIC_MUSL = "libc.a"  # stands for the module, where musl is part of the program
_GLIBC = re.compile(r"(libc|libpthread|libdl|ld)(-2\.\d+\.so|\.so\.\d+)|ld-linux.*")


@dataclass(frozen=True, slots=True)
class NativeFrame:
    """A real call. Decoders count and match these, so what was inlined cannot confuse them."""

    frame: Frame
    pc: int
    sp: int | None  # its locals lie between this and its caller's sp
    # By DWARF number, those that are known. Only the innermost frame needs to have them.
    registers: dict[int, int] | None = field(default=None, compare=False)
    inlined: Stack = field(default=(), compare=False)  # into this function, innermost first


def is_glibc(frame: Frame) -> bool:
    return frame.libc or (_is_glibc_module(frame.module) and frame.function != SIGNAL_FRAME)


def is_musl(frame: Frame) -> bool:
    """Alpine maps it under its loader's name, and Debian as a bare libc.so."""
    module = frame.module or ""
    is_named = module in ("libc.so", STATIC_MUSL) or module.startswith("ld-musl")
    return is_named and frame.function != SIGNAL_FRAME


@lru_cache(maxsize=1024)
def _is_glibc_module(module: str | None) -> bool:
    return bool(_GLIBC.fullmatch(module or ""))
