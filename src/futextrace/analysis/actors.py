"""Threads and tasks, and the processes that they belong to."""

from __future__ import annotations

import math
import signal
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from futextrace.analysis.observations import Observations, ProcessRecord
from futextrace.analysis.progress import (
    AT_WORK,
    WATCHED,
    Movement,
    Progress,
)
from futextrace.analysis.traits import traits
from futextrace.analysis.user_code import UserCode, user_code
from futextrace.model.events import (
    Activity,
    Dumped,
    ProcessInfo,
    ProcessSample,
    Raised,
    RankDump,
    Traffic,
    Wakeups,
)
from futextrace.model.plumbing import is_plumbing, own_part
from futextrace.model.snapshot import Motion
from futextrace.model.state import OpenFile, Stack, TaskSample, ThreadSample, Wait

_LIBRARY_AT_WORK = 0.03  # of a core; an idle gRPC channel takes a tenth of that
_FATAL_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
# The signals that tell a daemon to reload or to stop.
_CONTROL_SIGNALS = (signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


@dataclass(eq=False, slots=True)
class Thread:
    process: Process = field(repr=False)
    id: str
    sample: ThreadSample = field(repr=False)
    movement: Movement
    stack: Stack = field(repr=False)
    usual_stack: Stack = field(repr=False)  # the latest that could be read

    @property
    def tid(self) -> int:
        return self.sample.tid

    @property
    def name(self) -> str:
        info = self.process.info
        # After a fork, the one thread still has the name of the thread that forked.
        return "MainThread" if self.is_main and info.python and info.forked else self.sample.name

    @property
    def motion(self) -> Motion:
        return self.movement.motion

    @property
    def still_for(self) -> float:
        return self.movement.still_for

    @property
    def wait(self) -> Wait | None:
        """The wait that it stays in; None if it was only passing through one."""
        return self.movement.wait

    @property
    def makes_progress(self) -> bool:
        """Whether it has lately done the job's work, rather than a timer's or a keep-alive's."""
        movement, wait = self.movement, self.wait or self.sample.wait
        if movement.progress is not Progress.ADVANCING and not movement.moved_lately:
            return False
        if self.is_library or self.process.runtime or self.process.is_package_daemon:
            return (movement.cpu_share or 0) >= _LIBRARY_AT_WORK
        ticks = self.motion == "ticking" or (wait is not None and wait.nature == "sleep")
        return self.is_main or not ticks or (movement.cpu_share or 0) >= AT_WORK

    @property
    def is_main(self) -> bool:
        return self.sample.tid == self.process.pid

    @property
    def activity(self) -> Activity | None:
        return self.process.record.activity.get(self.sample.tid)

    @property
    def fatal_signal(self) -> int | None:
        """The one whose handler it has stayed in. A runtime's own handlers return at once."""
        sample = self.sample
        if sample.handling not in _FATAL_SIGNALS or self.process.runtime:
            return None
        if self.movement.dumped:
            return sample.handling
        samples = self.process.record.samples
        state = sample.tid, sample.handling, sample.interrupted
        times = [
            s.t for s in samples for t in s.threads if (t.tid, t.handling, t.interrupted) == state
        ]
        return sample.handling if times[-1] - times[0] >= WATCHED else None

    @property
    def runs_python(self) -> bool:
        return any(frame.python for frame in self.usual_stack)

    @property
    def is_library(self) -> bool:
        """Whether it is a library's own thread, with none of the user's code on its stack."""
        if self.is_main or self.process.runtime:
            return not self.is_main
        stack, info = own_part(self.usual_stack), self.process.info
        # An installed program, such as a database server, is itself the job.
        is_job = not (info.python or self.process.is_package_daemon)
        program = (info.executable or "").rpartition("/")[2] if is_job else ""
        return bool(stack) and not any(
            frame.user or (frame.module == program and not is_plumbing(frame)) for frame in stack
        )

    @property
    def in_user_code(self) -> bool:
        return any(frame.user for frame in own_part(self.usual_stack))

    @property
    def libraries(self) -> frozenset[str]:
        """The binaries on its stack, less the language's runtime."""
        return frozenset(f.module for f in self.usual_stack if f.module and not is_plumbing(f))

    def is_at_site_of(self, wakeups: Wakeups) -> bool:
        """Whether those wake-ups ended earlier waits like its present one."""
        wait = self.wait
        timed = wait is not None and wait.timeout is not None
        return (self.sample.stack_pointer, timed) == (wakeups.stack_pointer, wakeups.timed)


@dataclass(eq=False, slots=True)
class Task(Thread):
    """An asyncio task: an actor like a thread, but none of its process's `threads`."""

    thread: Thread = field(repr=False)  # that runs its loop
    main: bool  # the loop runs until it is done
    unread: int  # tasks with its stack that were only counted

    @property
    def is_main(self) -> bool:
        return self.main and self.thread.is_main

    @property
    def activity(self) -> None:
        return None


@dataclass(eq=False)
class Process:
    host: str
    machine: str  # the boot id: inodes and shared memory are comparable within one
    record: ProcessRecord = field(repr=False)
    observed: Observations = field(repr=False)
    threads: list[Thread] = field(default_factory=list, repr=False)
    tasks: list[Task] = field(default_factory=list, repr=False)
    # By number. A task that is running is its thread.
    by_task: dict[int, Thread] = field(default_factory=dict, repr=False)
    task_holders: dict[str, list[Thread]] = field(default_factory=dict, repr=False)  # by key
    dead_tasks: dict[int, tuple[TaskSample, Stack]] = field(default_factory=dict, repr=False)
    dumps: Sequence[RankDump] = ()  # of a rank that is known from nothing else, the best first
    # The time, on the job's axis, by which every recorder that goes on has taken a round.
    last_common_round: float = -math.inf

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
        if exit is None:
            return False
        # A recorder ends with the rank that it wraps, so only the others' rounds come later.
        seen_by_others = exit.t + self.observed.offset <= self.last_common_round
        return seen_by_others or exit.t <= self.observed.last_round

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
        waits = (t.wait for t in self.threads if t.wait and traits(t.wait).gil)
        return next((self.by_tid.get(o.tid or 0) for wait in waits for o in wait.owners), None)

    @cached_property
    def is_exiting(self) -> bool:
        return any(t.wait and t.wait.facts.get("at_exit") for t in self.threads)

    @cached_property
    def handles_signals(self) -> bool:
        """Whether a signal handler may tell it to reload or to stop."""
        info = self.info
        # Python catches SIGINT whatever the program wants.
        signals = _CONTROL_SIGNALS if info.python else (*_CONTROL_SIGNALS, signal.SIGINT)
        return info.has_timers or any(map(info.catches, signals))

    @cached_property
    def code(self) -> UserCode:
        started = self.observed.started
        return user_code(self.info.libraries, started.code if started else ())

    @cached_property
    def runtime(self) -> str | None:
        """One that schedules its own waits, so that the kernel's say nothing of the program's."""
        has_jvm = any(path.endswith("/libjvm.so") for path in self.info.libraries)
        runtime = self.info.runtime or ("jvm" if has_jvm else None)
        return None if self.info.python else runtime

    @property
    def is_package_daemon(self) -> bool:
        """A program that a Python package brings along for its own use, as Ray does."""
        return not self.info.python and "-packages/" in (self.info.executable or "")

    @property
    def raised(self) -> Raised | None:
        """The uncaught exception that has ended it, or is ending it."""
        return self.record.raised.get(None)

    @cached_property
    def dump(self) -> Dumped | None:
        return next((each for each in self.observed.latest(Dumped) if each.pid == self.pid), None)

    @property
    def trouble(self) -> str | None:
        return next((dump.trouble for dump in self.dumps if dump.trouble), None)

    @property
    def has_failed(self) -> bool:
        exit = self.record.exit
        return bool(self.raised or (exit and (exit.signal or exit.status)))

    @property
    def main(self) -> Thread | None:
        return self.by_tid.get(self.pid) or next(iter(self.threads), None)

    def at(self, t: float) -> float:
        """A time of this process's recorder, as seconds since the start of the job's recording."""
        return t + self.observed.offset
