"""A native stack frame, with the addresses that decoders need and traces do not keep."""

from dataclasses import dataclass, field

from futextrace.model.state import Frame


@dataclass(frozen=True, slots=True)
class NativeFrame:
    frame: Frame
    pc: int
    sp: int | None  # its locals lie between this and its caller's sp
    # By DWARF number, those that are known. Only the innermost frame needs to have them.
    registers: dict[int, int] | None = field(default=None, compare=False)
