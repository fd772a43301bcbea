"""Which functions of the CUDA driver and NCCL are probed, and where their code is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from futextrace.model.gpu import NCCL_ABORT, plain_name
from futextrace.tracee import registers
from futextrace.tracee.binaries import Binary

_BLOCKING = re.compile(
    r"cu(?:(?:Ctx|Stream|Event)Synchronize|Mem(?:Free|FreeHost|HostUnregister|HostRegister)"
    r"|Mem(?:Alloc|AllocHost|AllocManaged|AllocPitch|HostAlloc|Create|Unmap|Release)"
    r"|Memcpy(?!\w*Async)\w*|ArrayDestroy|(?:Module|Library)(?:Load\w*|Unload)"
    r"|CtxDestroy|DevicePrimaryCtx(?:Release|Reset)|Ipc(?:Open|Close)MemHandle"
    r"|MemcpyDtoHAsync)"  # it blocks for pageable memory, as in a tensor's item()
)
_HOT = re.compile(
    r"cu(?:Launch(?:Kernel|KernelEx|CooperativeKernel|HostFunc)|GraphLaunch"
    r"|(?:Stream|Event)Query|Memcpy(?:HtoD|DtoD)?Async)"
)
# Argument positions count from 1.
_STREAMS = {
    **dict.fromkeys(("cuStreamSynchronize", "cuStreamQuery", "cuLaunchHostFunc"), 1),
    **{f"cuMemcpy{way}Async": 4 for way in ("", "HtoD", "DtoH", "DtoD")},
    **dict.fromkeys(("cuLaunchKernel", "cuLaunchCooperativeKernel"), 9),
    "cuGraphLaunch": 2,
}


class Function(NamedTuple):
    name: str
    on_entry: str  # in probes/gpu.c
    on_return: str | None = None
    stream: int = 0
    communicator: int = 0
    elements: int = 0

    def cookie(self, number: int) -> int:
        return number | self.stream << 8 | self.communicator << 16 | self.elements << 24


def _collectives(names: str, communicator: int, elements: int = 3) -> Iterator[Function]:
    for name in names.split():
        for variant in (f"nccl{name}", f"nccl{name}Config"):
            yield Function(
                variant, "nccl_collective", None, communicator + 1, communicator, elements
            )


NCCL_FUNCTIONS = (
    *_collectives("AllReduce ReduceScatter Broadcast Gather Scatter", 6),
    *_collectives("AllGather AlltoAll", 5),
    *_collectives("Reduce", 7),
    *_collectives("Bcast", 5, elements=2),
    Function("ncclSend", "nccl_transfer", communicator=5),
    Function("ncclRecv", "nccl_transfer", communicator=5),
    Function("ncclCommInitRank", "nccl_init", "nccl_creation_returns"),
    Function("ncclCommInitRankConfig", "nccl_init", "nccl_creation_returns"),
    Function("ncclCommInitRankScalable", "nccl_init_scalable", "nccl_creation_returns"),
    Function("ncclCommSplit", "nccl_split", "nccl_creation_returns"),
    Function("ncclCommDestroy", "nccl_close"),
    Function(NCCL_ABORT, "nccl_close"),
)


def driver_functions(exported: list[str], *, hot: bool) -> Iterator[Function]:
    """Every variant is its own symbol, and cuGetProcAddress may hand out any of them."""
    for name in exported:
        plain = plain_name(name)
        if _BLOCKING.fullmatch(plain) or (hot and _HOT.fullmatch(plain)):
            yield Function(name, "driver_call", "driver_returns", _STREAMS.get(plain, 0))


_MAX_FUNCTION_BYTES = 1 << 14
_MAX_EPILOGUE_BYTES = 12
_X86_RETURN = b"\xc3"
_ARM_RETURNS = (bytes.fromhex("c0035fd6"), bytes.fromhex("ff0b5fd6"))  # ret, retaa


def find_returns(binary: Binary, start: int) -> dict[int, bool]:
    """Where the function at `start` returns: file offsets, and whether its result is final there.

    A breakpoint inside an instruction would corrupt the job. On x86-64 one therefore goes only
    where the unwind table has the frame end, which is the start of an instruction: the return
    itself, or one shortly before it. That misses paths with no frame, and those cannot block.
    A function that never has a frame does its work through a jump, and returns only on errors.
    """
    elf, machine = binary.elf, registers.current()
    offset = elf.offset_of(start)
    if offset is None:
        return {}
    code = elf.read(offset, _MAX_FUNCTION_BYTES)
    if machine.link is None:
        places = [match.start() for match in re.finditer(_X86_RETURN, code)]
    else:
        places = [at for at in range(0, len(code), 4) if code[at : at + 4] in _ARM_RETURNS]

    def has_frame(at: int) -> bool | None:
        rule = binary.rule(start + at)
        return rule and rule.cfa != machine.entry_rule.cfa

    found: dict[int, bool] = {}
    for place in places:
        if elf.function_start(start + place) != start:
            break
        if has_frame(place) is not False:
            continue
        if machine.link is not None:
            if any(map(has_frame, range(0, place, 4))):
                found[offset + place] = True
            continue
        for at in range(place, max(0, place - _MAX_EPILOGUE_BYTES), -1):
            if (framed := has_frame(at - 1)) is not False:
                if framed:
                    found.setdefault(offset + at, at == place)
                break
    return found
