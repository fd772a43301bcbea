"""The job at one moment: its processes and threads, merged over every recorder."""

from __future__ import annotations

import math
import signal
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from futextrace.analysis import motion
from futextrace.analysis.motion import Movement, Sighting
from futextrace.analysis.observations import Observations, ProcessRecord
from futextrace.model.events import Activity, ProcessInfo, ProcessSample, Traffic, Wakeups
from futextrace.model.snapshot import Motion
from futextrace.model.state import OpenFile, Stack, ThreadSample, Wait

_ORDERS = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


@dataclass(eq=False, slots=True)
class Thread:
    process: Process = field(repr=False)
    id: str
    sample: ThreadSample = field(repr=False)
    movement: Movement

    @property
    def tid(self) -> int:
        return self.sample.tid

    @property
    def name(self) -> str:
        return self.sample.name

    @property
    def stack(self) -> Stack:
        return self.sample.stack

    @property
    def motion(self) -> Motion:
        return self.movement.motion

    @property
    def still_for(self) -> float:
        return self.movement.still_for

    @property
    def wait(self) -> Wait | None:
        """The wait that it stays in; None if it was only passing through one."""
        return self.sample.wait if self.movement.motion in ("blocked", "ticking") else None

    @property
    def is_main(self) -> bool:
        return self.sample.tid == self.process.pid

    @property
    def activity(self) -> Activity | None:
        return self.process.record.activity.get(self.sample.tid)

    @property
    def expires(self) -> bool:
        """Its wait has a timeout that is not a distant one."""
        return self.wait is not None and motion.expires(self.wait)

    @property
    def parked(self) -> bool:
        """Asleep for good, or as good as."""
        wait = self.wait
        asleep = self.motion == "blocked" and wait is not None and wait.nature == "sleep"
        return asleep and not self.expires

    def is_at_site_of(self, wakeups: Wakeups) -> bool:
        """Whether those wake-ups ended earlier waits like its present one."""
        wait = self.wait
        timed = wait is not None and wait.timeout is not None
        return (self.sample.stack_pointer, timed) == (wakeups.stack_pointer, wakeups.timed)

    @property
    def is_heartbeat(self) -> bool:
        """It wakes on a timer, and waits for nothing in particular."""
        wait = self.wait
        return self.motion == "ticking" and wait is not None and not (wait.files or wait.owners)


@dataclass(eq=False)
class Process:
    host: str
    machine: str  # the boot id: inodes and shared memory are comparable within one
    record: ProcessRecord = field(repr=False)
    observed: Observations = field(repr=False)
    threads: list[Thread] = field(default_factory=list, repr=False)

    @property
    def pid(self) -> int:
        return self.record.pid

    @property
    def id(self) -> str:
        return f"{self.host}/{self.pid}"

    @cached_property
    def info(self) -> ProcessInfo:
        """A process that came and went between two rounds is known only from the probes."""
        record = self.record
        if record.info:
            return record.info
        spawn = record.spawns.get(self.pid)
        name = record.exit.name if record.exit else None
        parent = spawn.parent_pid if spawn else (record.exit.parent if record.exit else None)
        return ProcessInfo(0, self.pid, 0, parent or 0, name or "process")

    @cached_property
    def rank(self) -> int | None:
        """From the launcher's variables, or from the library if it was started some other way."""
        if self.info.rank is not None:
            return self.info.rank
        states = (claim.rank for claim in (self.sample.claims if self.sample else ()) if claim.rank)
        return next((state.rank for state in states if state.role == "rank"), None)

    @property
    def ended(self) -> bool:
        """Ended before the last round, so that the others' samples show how they took it."""
        exit = self.record.exit
        return exit is not None and exit.t <= self.observed.last_round

    @property
    def sample(self) -> ProcessSample | None:
        return self.record.samples[-1] if self.record.samples else None

    @cached_property
    def files(self) -> dict[int, OpenFile]:
        return {file.fd: file for file in self.sample.files} if self.sample else {}

    @cached_property
    def by_tid(self) -> dict[int, Thread]:
        return {thread.tid: thread for thread in self.threads}

    @cached_property
    def traffic_by_inode(self) -> dict[int, list[Traffic]]:
        table = defaultdict(list)
        for traffic in self.record.traffic.values():
            table[traffic.inode].append(traffic)
        return dict(table)

    @cached_property
    def gil_holder(self) -> Thread | None:
        """The thread that keeps the GIL from another."""
        waits = (t.wait for t in self.threads if t.wait and t.wait.kind == "gil")
        return next((self.by_tid.get(o.tid or 0) for wait in waits for o in wait.owners), None)

    @property
    def takes_orders(self) -> bool:
        """Whether it may be waiting for a signal handler to tell it to reload or to stop."""
        info = self.info
        # Python catches SIGINT whatever the program wants.
        orders = _ORDERS if info.python else (*_ORDERS, signal.SIGINT)
        return info.has_timers or any(info.catches(number) for number in orders)

    @property
    def main(self) -> Thread | None:
        return self.by_tid.get(self.pid) or next(iter(self.threads), None)

    def at(self, t: float) -> float:
        """A time of this process's recorder, as seconds since the start of the job's recording."""
        return t + self.observed.offset


class Job:
    def __init__(self, observed: Sequence[Observations]) -> None:
        self.observed = observed
        self.hosts = _name_hosts(observed)
        self._by_pid: dict[tuple[str, int], Process] = {}
        for source, host in zip(observed, self.hosts, strict=True):
            machine = source.started.boot_id if source.started else ""
            for record in source.processes.values():
                process = Process(host, machine, record, source)
                # One rank's recorder may have read another rank as a peer.
                rival = self._by_pid.get((host, record.pid))
                if rival is None or _standing(process) > _standing(rival):
                    self._by_pid[host, record.pid] = process
        self.processes = list(self._by_pid.values())
        for process in self.processes:
            if not process.ended:
                process.threads = list(_threads(process))
        self.live = [process for process in self.processes if process.threads]
        self.threads = [thread for process in self.live for thread in process.threads]
        # With holes in the history, "nobody else ever did" cannot be said.
        self.history_is_whole = not any(source.dropped for source in observed)

    def process(self, host: str, pid: int) -> Process | None:
        return self._by_pid.get((host, pid))

    def thread(self, host: str, tid: int) -> Thread | None:
        return self._by_tid.get((host, tid))

    def children(self, parent: Process) -> list[Process]:
        """Those that have ended, too."""
        return self._children.get((parent.host, parent.pid), [])

    @cached_property
    def _by_tid(self) -> dict[tuple[str, int], Thread]:
        return {(thread.process.host, thread.tid): thread for thread in self.threads}

    @cached_property
    def _children(self) -> dict[tuple[str, int], list[Process]]:
        table = defaultdict(list)
        for process in self.processes:
            table[process.host, process.info.parent].append(process)
        return dict(table)


def _standing(process: Process) -> tuple[bool, float]:
    in_job = process.record.info is not None and process.info.in_job
    return in_job, process.at(process.observed.now)


def _name_hosts(observed: Sequence[Observations]) -> list[str]:
    """Host names, made distinct where equal names hide different pid spaces."""
    spaces: dict[str, dict[tuple[str, int], int]] = defaultdict(dict)
    names = []
    for source in observed:
        started = source.started
        if started is None:
            names.append("unknown")
            continue
        known = spaces[started.host]
        number = known.setdefault((started.boot_id, started.pid_namespace), len(known) + 1)
        names.append(started.host if number == 1 else f"{started.host}~{number}")
    return names


def _threads(process: Process) -> Iterator[Thread]:
    record = process.record
    if not record.samples:
        return
    latest = record.samples[-1]
    sightings: dict[tuple[int, int], list[Sighting]] = defaultdict(list)
    for sample in record.samples:
        for thread in sample.threads:
            sightings[thread.tid, thread.started].append(Sighting(sample.t, thread, sample))
    last_traffic: dict[int, float] = defaultdict(float)
    for traffic in record.traffic.values():
        times = (traffic.last_sent or 0, traffic.last_received or 0, last_traffic[traffic.tid])
        last_traffic[traffic.tid] = max(times)
    # The probes may know that the sample is out of date.
    moved_on = {tid for tid, exit in record.thread_exits.items() if exit.t > latest.t}
    moved_on |= {
        event.tid
        for event in record.long_waits
        # A kill ends every wait too, but with no waker.
        if event.wait.ended > latest.t and event.wait.waker and not event.wait.timed
    }
    for thread in latest.threads:
        if thread.state in "ZX":
            continue
        tid = thread.tid
        if record.exit or tid in moved_on:
            movement = Movement("moving", progressed=True)
        else:
            seen = sightings[tid, thread.started]
            activity, python = record.activity.get(tid), process.info.python is not None
            movement = motion.judge(seen, activity, last_traffic.get(tid, -math.inf), python)
        yield Thread(process, f"{process.id}/{tid}", thread, movement)
