"""The probes, as the recorder sees them."""

import contextlib
import os
import time
from typing import Protocol

from futextrace.model.events import Dropped, Event, Executed, Exited
from futextrace.record.ebpf import support
from futextrace.record.ebpf.btf import KernelTypes
from futextrace.record.ebpf.gpu import GpuProbes
from futextrace.record.ebpf.loader import Loader, refusal_explained
from futextrace.record.ebpf.scheduler import JobProgram
from futextrace.record.ebpf.stream import Stream
from futextrace.record.ebpf.threads import ActivityTotals, WakeupTotals
from futextrace.record.ebpf.traffic import TrafficTotals
from futextrace.tracee import procfs
from futextrace.tracee.process import Process

_MOST_LISTINGS = 16  # of one process's threads, while it starts more


class LibraryProbes(Protocol):
    """Uprobes on the libraries that processes map."""

    def notice(self, process: Process) -> None: ...
    def forget(self, pid: int) -> None: ...
    def totals(self, now: float) -> list[Event]: ...
    def close(self) -> None: ...


class Probes:
    """Loads and attaches, or raises ProbesUnavailable."""

    def __init__(
        self,
        *,
        whole_machine: bool = False,
        condvar: bool = False,
        uprobes: bool = True,
        cuda_launch: bool = False,
        entries: int = 32768,
        ring_bytes: int = 4 << 20,
    ) -> None:
        for problem in support.problems():
            raise problem
        with contextlib.ExitStack() as owner, refusal_explained("the probes"):
            types = KernelTypes()  # megabytes, so they are not kept
            self._loader = owner.enter_context(contextlib.closing(Loader(types, entries)))
            self._program = JobProgram(self._loader, types, ring_bytes, owner)
            self._libraries: list[LibraryProbes] = []
            if uprobes:
                self._add_libraries(owner, condvar, cuda_launch)
            self._owner = owner.pop_all()
        self.traffic_source = self._program.traffic_source
        self._stream = Stream(self._loader)
        self._activity = ActivityTotals(self._loader)
        self._wakeups = WakeupTotals(self._loader, self._program.wakeups)
        self._traffic = TrafficTotals(self._loader, self._program.traffic)
        self._dropped = 0
        self._whole_machine = whole_machine
        self._listed: set[int] = set()
        # They are no part of the job, but are followed to see the children that they start.
        self._ancestors = procfs.read_lineage(os.getpid()) if whole_machine else set()
        if whole_machine:
            self._follow_newcomers()

    def _add_libraries(self, owner: contextlib.ExitStack, condvar: bool, cuda_launch: bool) -> None:
        def add(library: LibraryProbes) -> None:
            self._libraries.append(owner.enter_context(contextlib.closing(library)))

        if condvar:
            from futextrace.record.ebpf.condvar import CondvarProbes

            add(CondvarProbes(self._loader))
        add(GpuProbes(self._loader, cuda_launch))

    def follow(self, pid: int) -> None:
        """Follow a process's threads, and every thread and process that they go on to start."""
        if pid == os.getpid():
            return
        tried: set[int] = set()
        # A thread that was not yet followed may have started another since the listing.
        for _ in range(_MOST_LISTINGS):
            try:
                tids = set(procfs.list_tids(pid)) - tried
            except OSError:
                return
            tried |= tids
            if not sum(self._program.adopt(pid, tid) for tid in tids):
                return

    def _follow_newcomers(self) -> None:
        """The probes find a new process by themselves only if they follow its parent."""
        pids = set(procfs.list_pids())
        for pid in sorted(pids - self._listed):
            if os.getpid() not in procfs.read_lineage(pid):
                self.follow(pid)
        self._listed = pids

    def notice(self, process: Process) -> None:
        """Attach uprobes to the libraries that a followed process has mapped."""
        self._read_ring()  # so that news of its exec cannot undo this afterwards
        for library in self._libraries:
            library.notice(process)

    def fileno(self) -> int:
        """Becomes readable when a process starts or ends, or records pile up."""
        return self._program.ring.fd

    def _read_ring(self) -> None:
        seen = len(self._stream.events)
        for record in self._program.ring.read():
            self._stream.add(record)
        for event in self._stream.events[seen:]:
            if isinstance(event, Executed) or (isinstance(event, Exited) and event.tid is None):
                for library in self._libraries:
                    library.forget(event.pid)

    def drain(self) -> list[Event]:
        """What has happened since the last call."""
        self._read_ring()
        events, self._stream.events = self._stream.events, []
        dropped = self._loader.shared.get((0,))[0]
        if dropped != self._dropped:
            self._dropped = dropped
            events.append(Dropped(time.monotonic(), dropped))
        return self._of_the_job(events)

    def _of_the_job(self, events: list[Event]) -> list[Event]:
        return [event for event in events if getattr(event, "pid", None) not in self._ancestors]

    def totals(self, now: float) -> list[Event]:
        """The counters that changed since the last call. Call it often: it also frees entries."""
        if self._whole_machine:
            self._follow_newcomers()
        events = self._activity.read(now)
        self._read_ring()  # a thread that has left the map has sent its last totals
        ended, self._stream.ended_threads = self._stream.ended_threads, []
        events += self._activity.last(now, ended)
        live = self._activity.live()
        events += self._wakeups.read(now, live)
        events += self._traffic.read(now, live)
        for library in self._libraries:
            events += library.totals(now)
        return self._of_the_job(events)

    def close(self) -> None:
        self._owner.close()
