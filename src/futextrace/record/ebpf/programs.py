"""The files of probes/, compiled once for each architecture and fitted to a kernel at load.

Compiled code comes from probes/compiled/, then from the cache, and only then from BCC.
`python -m futextrace.record.ebpf.programs FOLDER` writes what probes/compiled/ may hold.
"""

import argparse
import contextlib
import hashlib
import struct
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf import cache, compiler, layout, records
from futextrace.record.ebpf.gpu_functions import NCCL_FUNCTIONS
from futextrace.tracee import arch

Functions = dict[str, bytes]

# With layout.members, everything that is known only at load.
_MAPS = (
    *("SHARED", "THREADS", "FILTER", "RING", "WAKEUPS", "TRAFFIC", "BLANK_THREAD", "TIMERS"),
    *("SYSCALL_KINDS", "CALLS", "CONDVARS"),
    *("ZERO", "CALLERS", "COMMUNICATORS", "CREATIONS", "ID_USES"),
)
_SETTINGS = ("SIZE_UPID", "RING_WAKEUP_BYTES")

# A slot is its number added to one of these, which no offset or constant of the probes is near.
_OFFSET_SLOTS, _IMMEDIATE_SLOTS = 0x7A00, 0x7A5E7A00
_INSTRUCTION = struct.Struct("<BBhi")  # opcode, source and target registers, offset, immediate
_LOAD_IMMEDIATE, _FROM_MAP = 0x18, 1
_LOADS = (0x61, 0x79)  # 32 and 64 bits
_ADD, _SUBTRACT, _MULTIPLY = _ARITHMETIC = 0x07, 0x17, 0x27  # with an immediate
_JUMP = 0x05


class Program:
    def __init__(self, source: str, architecture: str | None = None) -> None:
        architecture = architecture or arch.current().name
        registers = layout.LAYOUTS[architecture]
        syscalls = arch.ARCHITECTURES[architecture].syscall_numbers
        nccl = {function.name: number for number, function in enumerate(NCCL_FUNCTIONS, 1)}
        self._source = source
        self._slots = (*_MAPS, *_SETTINGS, *layout.members(registers))
        self._defines = {
            **records.DEFINES,
            "ARGUMENT_REGISTERS": len(registers.function_arguments),
            "NR_RESTART_SYSCALL": syscalls["restart_syscall"],
            "NCCL_BCAST": nccl["ncclBcast"],
            "NCCL_BROADCAST": nccl["ncclBroadcast"],
            "OFFSET_SLOTS": _OFFSET_SLOTS,
            "IMMEDIATE_SLOTS": _IMMEDIATE_SLOTS,
            **{f"SLOT_{name}": number for number, name in enumerate(self._slots)},
        }
        folder = compiler.source_folder()
        texts = [path.read_bytes() for path in (folder / source, *sorted(folder.rglob("*.h")))]
        digest = hashlib.sha256(msgspec.json.encode([self._defines, texts])).hexdigest()
        self.file_name = f"{Path(source).stem}-{architecture}-{digest[:16]}.json"

    def compile(self) -> Functions:
        return compiler.compile_source(self._source, self._defines)

    def find(self) -> Functions | None:
        """What is compiled already. A damaged copy counts as none."""
        with contextlib.suppress(OSError, msgspec.DecodeError):
            # It is trusted as the rest of the package is.
            shipped = compiler.source_folder() / "compiled" / self.file_name
            return msgspec.json.decode(shipped.read_bytes(), type=Functions)
        with contextlib.suppress(msgspec.DecodeError):
            # Upgrading BCC must mend what an older one compiled badly.
            if cached := cache.read(self.file_name, newer_than=compiler.installed_at()):
                return msgspec.json.decode(cached, type=Functions)
        return None

    def link(self, values: Mapping[str, int]) -> Functions:
        """The functions, with each slot's value in place. A map's value is its descriptor."""
        functions = self.find()
        if not functions:
            functions = self.compile()
            cache.write(self.file_name, msgspec.json.encode(functions))
        return {name: self._fill(code, values) for name, code in functions.items()}

    def _fill(self, code: bytes, values: Mapping[str, int]) -> bytes:
        filled, slots = bytearray(), self._slots
        for opcode, registers, offset, immediate in _INSTRUCTION.iter_unpack(code):
            if opcode == _LOAD_IMMEDIATE and registers >> 4 == _FROM_MAP:
                immediate = values[slots[immediate]]
            elif opcode in _ARITHMETIC and 0 <= immediate - _IMMEDIATE_SLOTS < len(slots):
                immediate = values[slots[immediate - _IMMEDIATE_SLOTS]]
                if opcode == _ADD and not immediate:
                    opcode, registers = _JUMP, 0  # to the next instruction: the verifier drops it
            elif opcode in _LOADS and offset >= _OFFSET_SLOTS:
                offset = values[slots[offset - _OFFSET_SLOTS]]
            filled += _INSTRUCTION.pack(opcode, registers, offset, immediate)
        return bytes(filled)


def write_all(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for architecture in layout.LAYOUTS:
        for source in sorted(compiler.source_folder().glob("*.c")):
            program = Program(source.name, architecture)
            (folder / program.file_name).write_bytes(msgspec.json.encode(program.compile()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compile the probes for every architecture.")
    parser.add_argument("folder", type=Path)
    try:
        write_all(parser.parse_args().folder)
    except (ProbesUnavailable, OSError) as error:
        sys.exit(str(error))
