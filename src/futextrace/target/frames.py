"""A native stack frame, with the addresses that decoders need and traces do not keep."""

from dataclasses import dataclass

from futextrace.model.state import Frame


@dataclass(frozen=True, slots=True)
class NativeFrame:
    frame: Frame
    pc: int
    sp: int | None  # its locals lie between this and its caller's sp
