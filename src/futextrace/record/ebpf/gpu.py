"""Uprobes on the CUDA driver and NCCL. Nothing is compiled until a process maps one of them."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator

from futextrace.model.errors import ProbesUnavailable
from futextrace.model.events import BlindSpot, Event
from futextrace.model.gpu import NCCL_ABORT, Collective, Communicator, DriverCall
from futextrace.record.ebpf.gpu_functions import (
    NCCL_FUNCTIONS,
    Function,
    driver_functions,
    find_returns,
)
from futextrace.record.ebpf.loader import Loader
from futextrace.record.ebpf.maps import ARRAY, HASH, LRU_HASH, Changes, Map, Row
from futextrace.record.ebpf.records import RECENT_COLLECTIVES, SLOW_CALLS
from futextrace.record.ebpf.uprobes import Uprobes
from futextrace.tracee import binaries
from futextrace.tracee.binaries import Binary
from futextrace.tracee.mapped_files import open_mapped
from futextrace.tracee.process import Process
from futextrace.tracee.state import Mapping

_USES_A_GPU = re.compile(r"/lib(?:cuda\.so|cudart|nccl|torch_cuda)[^/]*$")
_CALL_WORDS, _COLLECTIVE_WORDS = 6, 6
_CALLER = f"2Q{_CALL_WORDS * (1 + SLOW_CALLS)}Q"
_COMMUNICATOR = f"Qqq5Q{_COLLECTIVE_WORDS * RECENT_COLLECTIVES}Q"
_ENTRIES = 4096
_NO_RESULT = (1 << 32) - 1
_MAX_FUNCTIONS = 255  # a cookie has one byte for the number

# For each probe function: file offset -> cookie.
_Plan = dict[str, dict[int, int]]
_JUMP = "driver_jump"


class GpuProbes:
    def __init__(self, loader: Loader, cuda_launch: bool = False) -> None:
        self._loader = loader
        self._cuda_launch = cuda_launch
        self._functions = [Function("", ""), *NCCL_FUNCTIONS]  # by number; 0 is none
        self._maps: dict[str, Map] = {}
        self._uprobes: Uprobes | None = None
        self._plans: dict[object, _Plan] = {}
        self._visited: dict[int, set[Mapping]] = defaultdict(set)
        self._forgotten: set[int] = set()
        self._blind_spots: list[tuple[str, int]] = []

    def notice(self, process: Process) -> None:
        if not any(_USES_A_GPU.search(mapping.path) for mapping in process.code_mappings):
            return
        visited = self._visited[process.pid]
        for mapping in process.code_mappings:
            if mapping in visited:
                continue
            visited.add(mapping)
            try:
                self._attach(process, mapping)
            except (ProcessLookupError, FileNotFoundError):
                continue
            except (OSError, ProbesUnavailable) as error:
                text = f"GPU calls in {os.path.basename(mapping.path)} are not probed: {error}"
                if _USES_A_GPU.search(mapping.path):
                    self._blind_spots.append((text, process.pid))

    def _attach(self, process: Process, mapping: Mapping) -> None:
        key, binary = binaries.load(process, mapping)
        is_driver = "/libcuda.so" in mapping.path
        if key not in self._plans:
            self._plans[key] = self._plan(binary, is_driver=is_driver)
        if not self._plans[key]:
            if is_driver:
                raise ProbesUnavailable("it exports none of the driver's blocking calls")
            return
        uprobes = self._uprobes or self._load()
        fd = open_mapped(process, mapping)
        try:
            # Returns first, or a call could be seen to begin and never to end.
            for probe in sorted(self._plans[key], key=lambda name: "returns" not in name):
                uprobes.attach(process.pid, fd, probe, self._plans[key][probe])
        finally:
            os.close(fd)
        if _JUMP in self._plans[key]:
            text = (
                f"entry points of {os.path.basename(mapping.path)} end in a jump, so their calls "
                "are seen to begin, but not how long finished ones took or what they returned"
            )
            self._blind_spots.append((text, process.pid))

    def _plan(self, binary: Binary, *, is_driver: bool) -> _Plan:
        functions: list[Function] = []
        if is_driver:
            functions += driver_functions(binary.elf.exported_names(), hot=self._cuda_launch)
        elif binary.function_address("ncclAllReduce"):
            functions += NCCL_FUNCTIONS
        plan: _Plan = defaultdict(dict)
        for function in functions:
            address = binary.function_address(function.name)
            offset = binary.elf.offset_of(address) if address else None
            if address is None or offset is None:
                continue
            if function not in self._functions:
                if len(self._functions) > _MAX_FUNCTIONS:
                    continue
                self._functions.append(function)
            on_entry = function.on_entry
            if function.on_return:
                if returns := find_returns(binary, address):
                    plan[function.on_return].update(returns)
                elif is_driver:
                    on_entry = _JUMP
                else:
                    continue  # a new communicator's address is known only at the return
            plan[on_entry][offset] = function.cookie(self._functions.index(function))
        return plan

    def _load(self) -> Uprobes:
        if not self._maps:
            self._maps = {
                "ZERO": Map(ARRAY, "I", _COMMUNICATOR, 1),  # too large for the probes' stack
                "CALLERS": Map(LRU_HASH, "QQ", _CALLER, _ENTRIES),
                "COMMUNICATORS": Map(HASH, "QQ", _COMMUNICATOR, _ENTRIES),
                "CREATIONS": Map(LRU_HASH, "QQ", "QQQqq", _ENTRIES),
                "ID_USES": Map(LRU_HASH, "QQ", "Q", _ENTRIES),
            }
            self._callers = Changes(self._maps["CALLERS"])
            self._communicators = Changes(self._maps["COMMUNICATORS"])
        self._uprobes = Uprobes(self._loader, "gpu.c", self._maps)
        return self._uprobes

    def forget(self, pid: int) -> None:
        if self._visited.pop(pid, None) and self._uprobes:
            self._uprobes.forget(pid)
            self._forgotten.add(pid)

    def totals(self, now: float) -> list[Event]:
        events: list[Event] = [BlindSpot(now, *spot) for spot in self._blind_spots]
        self._blind_spots.clear()
        if self._uprobes is None:
            return events
        before = self._callers.known
        for key, row in self._callers.read().items():
            known = set(_calls(before.get(key, ())))
            new = sorted(set(_calls(row)) - known, key=lambda call: (call[1], call[2]))
            events += (self._driver_call(now, key, call) for call in new)
        for key, row in self._communicators.read().items():
            events.append(self._communicator(now, key, row))
        self._callers.delete([key for key in self._callers.known if key[0] in self._forgotten])
        self._communicators.delete(
            [key for key in self._communicators.known if key[0] in self._forgotten]
        )
        self._forgotten.clear()
        return events

    def _driver_call(self, now: float, key: Row, call: Row) -> DriverCall:
        number, began, ended, stream, result, site = call
        function = self._functions[number]
        return DriverCall(
            now,
            pid=key[0],
            tid=key[1],
            function=function.name,
            began=self._loader.seconds(began),
            ended=self._loader.moment(ended),
            stream=stream if function.stream else None,
            result=result if ended and result != _NO_RESULT else None,
            site=site or None,
        )

    def _communicator(self, now: float, key: Row, row: Row) -> Communicator:
        identity, rank, size, closed_by, _, transfers, _, count, *ring = row
        recent = [
            Collective(
                number, self._operation(op), elements, kind, stream, self._loader.seconds(at)
            )
            for number, op, elements, kind, stream, at in sorted(_split(ring, _COLLECTIVE_WORDS))
            # Later slots may have been overwritten while the entry was copied.
            if max(0, count - RECENT_COLLECTIVES + 1) < number <= count
        ]
        aborted = self._functions[closed_by].name == NCCL_ABORT
        return Communicator(
            now,
            pid=key[0],
            handle=key[1],
            identity=f"{identity:016x}" if identity else None,
            rank=rank if identity and rank >= 0 else None,
            size=size if identity and size > 0 else None,
            state="aborted" if aborted else "destroyed" if closed_by else "open",
            recent=tuple(recent),
            transfers=transfers,
        )

    def _operation(self, number: int) -> str:
        return self._functions[number].name.removesuffix("Config").replace("Bcast", "Broadcast")

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for part in (*self._maps.values(), self._uprobes):
                if part:
                    closing.callback(part.close)


def _split(words: Row | list[int], length: int) -> Iterator[Row]:
    return (tuple(words[at : at + length]) for at in range(0, len(words), length))


def _calls(row: Row) -> Iterator[Row]:
    return (call for call in _split(row[2:], _CALL_WORDS) if call[0])
