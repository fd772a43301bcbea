"""A process's groups and their collectives, from PyTorch's Flight Recorders.

There is one for gloo, in libtorch_cpu, and one for NCCL, in libtorch_cuda. Decoding entries takes
time and says little about a job that gets on, so a group's operations are read only on the first
look and once it has stopped completing them. Until then it has only its counters.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from itertools import compress, count, groupby
from operator import gt, not_

from msgspec.structs import replace

from futextrace.model import flight_recorder
from futextrace.model.flight_recorder import Entry
from futextrace.model.ranks import Group, Operation
from futextrace.tracee.cpython.code import read_code
from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.symbols import Symbols
from futextrace.waits.python.stacks import interpreter_of
from futextrace.waits.sample import Sample
from futextrace.waits.torch.ring import Ring, is_off, open_ring, table
from futextrace.waits.torch.world import registered_groups

_CPU_LIBRARY = "libtorch_cpu.so"
# The static variable of each library's `get()`, by the names that it has had; newest first.
_INSTANCES = {
    _CPU_LIBRARY: ("14FlightRecorderIN3c105EventEE",),
    "libtorch_cuda.so": (
        *("14FlightRecorderIN3c104cuda9CUDAEventEE", "14FlightRecorderIN2at4cuda9CUDAEventEE"),
        *("14FlightRecorder", "15NCCLTraceBuffer"),
    ),
}
_MOST_FAILURES = 3
_NCCL_WATCHDOG = ("c10d::ProcessGroupNCCL::Watchdog::", "c10d::ProcessGroupNCCL::watchdogHandler")


def logged_groups(sample: Sample) -> list[Group]:
    """The groups that have entries in the rings."""
    groups: list[Group] = []
    for recorder in sample.process.part(_Recorders).find(sample):
        groups += recorder.groups(sample)
    return groups


def device_activity(sample: Sample) -> int | None:
    """Rises whenever a NCCL operation is enqueued or completes. None if that cannot be read."""
    sample.once(logged_groups)
    found = sample.process.part(_Recorders).found
    return sum(each.activity for each in found if each.on_device) or None


def has_groups(sample: Sample) -> bool:
    """Groups have threads of their own. A forked child has none, though it has the memory."""
    is_loaded = _CPU_LIBRARY in sample.process.library_names
    return is_loaded and _has_thread_in(sample, "c10d::ProcessGroup")


def _has_thread_in(sample: Sample, prefixes: str | tuple[str, ...]) -> bool:
    frames = (native.frame for thread in sample.threads for native in thread.native)
    return any(frame.function.startswith(prefixes) for frame in frames)


class _Recorders:
    def __init__(self, process: Process) -> None:
        self.found: list[_Recorder] = []
        self._process = process
        self._searched: set[str] = set()

    def find(self, sample: Sample) -> "list[_Recorder]":
        """Finding a local symbol in these libraries is slow, so only a process with groups pays."""
        libraries = (_INSTANCES.keys() - self._searched) & self._process.library_names
        if sample.once(has_groups) and libraries:
            self._searched |= libraries
            for library in sorted(libraries):
                if variable := self._variable_in(library):
                    self.found.append(_Recorder(variable, on_device=library != _CPU_LIBRARY))
                elif library != _CPU_LIBRARY:  # gloo has had one only since 2.8, and needs none
                    _state_blind_spot(sample, f"{library} has no symbol for it")
        return self.found

    def _variable_in(self, library: str) -> int | None:
        mapping = next(
            m for m in self._process.code_mappings if os.path.basename(m.path) == library
        )
        if module := self._process.part(Symbols).module(mapping):
            for name in _INSTANCES[library]:
                symbol = f"_ZZN4c10d{name}3getEvE8instance"
                if address := module.binary().address_of(symbol, local=True, search_huge=True):
                    return module.bias + address
        return None


def _state_blind_spot(sample: Sample, reason: str) -> None:
    sample.blind_spots.append(
        f"the Flight Recorder of PyTorch in process {sample.process.pid} was not read, so its "
        f"collectives' shapes and call sites are unknown: {reason}"
    )


class _Recorder:
    def __init__(self, variable: int, *, on_device: bool) -> None:
        self.activity = 0
        self._variable = variable
        self.on_device = on_device
        self._log: _Log | None = None
        self._groups: list[Group] = []
        self._failures = 0  # in a row

    def groups(self, sample: Sample) -> list[Group]:
        try:
            log = self._log = self._log or self._open(sample)
            self._groups = log.groups(sample) if log else []
        except (UnreadableMemory, ValueError):
            # Either the job wrote to it meanwhile, and so has moved, or it is damaged.
            self._failures += 1
            self.activity = self.activity + 1 if self._failures < _MOST_FAILURES else 0
            if self._failures >= _MOST_FAILURES:
                self._groups = []
                _state_blind_spot(sample, "it is damaged")
        else:
            self._failures = 0
            self.activity += bool(log and log.changed)
        return self._groups

    def _open(self, sample: Sample) -> "_Log | None":
        memory = sample.process.memory
        address = memory.u64(self._variable)  # set by the first group
        try:
            ring = open_ring(memory, address) if address else None
        except LookupError:
            releases = [each.releases for each in table().layouts]
            known = f"torch {releases[-1][0]} to {releases[0][-1]}"
            _state_blind_spot(sample, f"it is not laid out as in {known}")
            return None
        if address and self.on_device and ring is None and is_off(memory, address):
            _state_blind_spot(sample, "it is off; TORCH_NCCL_TRACE_BUFFER_SIZE=2000 turns it on")
        return _Log(ring, self.on_device) if ring else None


class _Log:
    """One ring, by group. A group's id is this process's own, and its name is everyone's."""

    def __init__(self, ring: Ring, on_device: bool) -> None:
        self.changed = False
        self._ring = ring
        self._on_device = on_device
        self._pending: list[int] = []  # entries' ids
        # By group id: its last entry, its last retired one, and its last retired collective.
        self._newest: dict[int, int] = {}
        self._retired: dict[int, int] = {}
        self._passed: dict[int, int] = {}
        self._is_new = True
        self._named: dict[int, Group] = {}
        self._entries: dict[tuple[int, int], Entry] = {}  # by epoch and id
        self._settled: list[Group] | None = None  # the answer for as long as nothing changes

    def groups(self, sample: Sample) -> list[Group]:
        first = self._ring.update(self._pending[0] if self._pending else None)
        self.changed = first is not None
        if first is None and self._settled is not None:
            return self._settled
        self._settled = None
        moving = set() if first is None else self._note_rows_from(first)
        groups = self._describe(sample, moving)
        self._settled = None if moving else groups
        return groups

    def _note_rows_from(self, first: int) -> set[int]:
        """Returns the groups that have completed something since the last look."""
        ring, layout, before = self._ring, self._ring.layout, dict(self._retired)
        owners, ids = ring.words(layout.group_id, first), ring.ids[first:]
        retired, transfers = (
            ring.flags(layout.retired, first),
            ring.flags(layout.is_transfer, first),
        )
        if not first:
            self._newest, self._retired, self._passed = {}, {}, {}
        entries = list(zip(owners, ids, strict=True))
        self._newest.update(entries)
        self._retired.update(compress(entries, retired))
        if self._on_device:
            self._passed.update(compress(entries, map(gt, retired, transfers)))
            # The parts of a batch have no event of their own, and are never retired.
            self._pending = list(compress(ids, ring.words(layout.end_event, first)))
        else:
            self._pending = list(compress(ids, map(not_, retired)))
        is_new, self._is_new = self._is_new, False
        return set() if is_new else {owner for owner, _ in self._retired.items() - before.items()}

    def _describe(self, sample: Sample, moving: set[int]) -> list[Group]:
        ring, layout, start = self._ring, self._ring.layout, self._ring.ids.start
        waiting: set[int] = set()
        stuck: dict[int, int] = {}  # the number of a group's oldest pending collective
        for id in reversed(self._pending):
            waiting.add(owner := ring.word(id - start, layout.group_id))
            # A stream runs its collectives in order, and those in a CUDA graph never retire.
            if id > self._passed.get(owner, -1) and not ring.is_transfer(id - start):
                stuck[owner] = ring.word(id - start, layout.collective_number)
        # With TORCH_NCCL_BLOCKING_WAIT there is no watchdog, and nothing else retires entries.
        is_tracked = not self._on_device or self._retired or _has_thread_in(sample, _NCCL_WATCHDOG)
        by_name: dict[str, Group] = {}
        used: dict[tuple[int, int], Entry] = {}
        for owner, id in sorted(self._newest.items()):  # a later group may take an earlier name
            if id < start:
                continue
            entered = ring.word(id - start, layout.collective_number)
            completed = stuck.get(owner, entered + 1) - 1 if is_tracked else None
            group = replace(self._identity(owner, id - start), entered=entered, completed=completed)
            if owner not in moving and (owner in waiting or not moving):
                group = replace(group, recent=self._recent(sample, group, owner, used))
            by_name[group.name] = group
        self._entries = used or self._entries
        return list(by_name.values())

    def _identity(self, owner: int, row: int) -> Group:
        if owner not in self._named:
            name, description = self._ring.group(row)
            self._named[owner] = Group(
                name,
                size=0,
                entered=0,
                library=flight_recorder.library_of(self._ring.title(row)),
                description=flight_recorder.description_of(description),
            )
        return self._named[owner]

    def _recent(
        self, sample: Sample, group: Group, owner: int, used: dict[tuple[int, int], Entry]
    ) -> tuple[Operation, ...]:
        ring, layout = self._ring, self._ring.layout
        known = sample.once(registered_groups).get(group.name)
        rows = compress(count(), map(owner.__eq__, ring.words(layout.group_id)))
        collectives, transfers = map(ring.words, (layout.collective_number, layout.transfer_number))
        retired, is_transfer = ring.flags(layout.retired), ring.flags(layout.is_transfer)
        batches = [
            list(same) for _, same in groupby(rows, lambda row: (collectives[row], transfers[row]))
        ]
        kinds = [bool(is_transfer[batch[0]]) for batch in batches]
        done = [
            bool(retired[batch[-1]])
            or (not kind and collectives[batch[0]] <= (group.completed or 0))
            for batch, kind in zip(batches, kinds, strict=True)
        ]

        def entries(batch: Sequence[int]) -> Iterator[Entry]:
            for row in batch:
                key = ring.epoch, ring.ids[row]
                used[key] = self._entries.get(key) or self._entry(sample, row)
                yield used[key]

        found = []
        judged = [True] * len(done) if group.completed is None else done
        for at in flight_recorder.batches_kept(kinds, judged):
            # An old entry may have been overwritten since, and what it pointed to freed.
            with contextlib.suppress(UnreadableMemory, ValueError):
                ranks = known.ranks if known else ()
                found += flight_recorder.operations(entries(batches[at]), done[at], ranks)
        return tuple(found)

    def _entry(self, sample: Sample, row: int) -> Entry:
        entry = self._ring.entry(row)
        interpreter = interpreter_of(sample)
        if interpreter is None:
            return entry
        heap, frames = interpreter.heap, self._ring.python_frames(row)
        codes = ((code, at) for address, at in frames if (code := read_code(heap, address)))
        site = flight_recorder.call_site((c.function, c.file, c.line_at(at)) for c, at in codes)
        return replace(entry, site=site)
