"""Turns core files into events, through the decoders that read live processes."""

import contextlib
import os
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from futextrace import __version__
from futextrace.model.errors import CoreError
from futextrace.model.events import (
    BlindSpot,
    Dumped,
    Event,
    ProcessInfo,
    ProcessSample,
    Raised,
    Started,
)
from futextrace.model.state import SIGNAL_FRAME, Claim, ThreadSample
from futextrace.record import naming
from futextrace.record.failures import handled_signal
from futextrace.record.runtimes import opaque_runtime
from futextrace.tracee import core_threads, registers
from futextrace.tracee.core import CoreTarget
from futextrace.tracee.core_file import CoreFile, CoreThread
from futextrace.tracee.core_memory import CoreMemory, open_file
from futextrace.tracee.cpython.signals import caught_signals
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.process import Process, shared_key
from futextrace.tracee.sites import Sites
from futextrace.tracee.stacks import libdw_problem
from futextrace.tracee.state import Syscall
from futextrace.tracee.unwind import Position, StackWords, Unwinder
from futextrace.waits.libc.owners import tid_in_descriptor
from futextrace.waits.python.deaths import uncaught_exception
from futextrace.waits.python.stacks import interpreter_of, merge_python_stacks, python_version
from futextrace.waits.registry import decode_waits
from futextrace.waits.sample import Sample, SampledThread

# Those that make the kernel write a core. gcore notes the stop that it caused itself.
_FATAL = {
    signal.Signals[f"SIG{name}"]
    for name in ("QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "SEGV", "XCPU", "XFSZ", "SYS")
}
# Decoders leave their searches of the heap for a later round, and spread them over several.
_ROUNDS = 3
_MAX_FRAMES = 1 << 18  # of all threads together
_MAX_NAMED = 8  # binaries
_ALWAYS_UNSEEN = (
    "a core is one look at one process: it shows no progress, ages, open files, peers or children"
)

_Stack = tuple[Syscall | None, tuple[NativeFrame, ...]]


def read_cores(
    paths: Sequence[str], exe: str | None = None, code: tuple[str, ...] = ()
) -> list[list[Event]]:
    """The events of one recording, or of several if pids repeat, as they do between nodes."""
    if exe:
        try:
            os.close(open_file(exe))
        except OSError as error:
            raise CoreError(f"Cannot read --exe {exe}: {error.strerror}.") from error
    recordings: list[list[Event]] = []
    seen: Counter[int] = Counter()
    for path in {os.path.realpath(path): path for path in paths}.values():
        with (
            contextlib.closing(CoreFile(path)) as core,
            contextlib.closing(CoreMemory(core, exe)) as memory,
        ):
            pid = core.identity.pid
            if (number := seen[pid]) == len(recordings):
                started = Started(
                    0.0, "core", "", number, time.time(), "ptrace", __version__, "", code=code
                )
                notes = filter(None, (_ALWAYS_UNSEEN * (not number), libdw_problem()))
                recordings.append([started, *(BlindSpot(0.0, text) for text in notes)])
            seen[pid] += 1
            recordings[number] += _CoreReader(core, memory, exe).events()
    return recordings


class _CoreReader:
    """No failure escapes: what cannot be read becomes a blind spot."""

    def __init__(self, core: CoreFile, memory: CoreMemory, exe: str | None) -> None:
        self._core, self._memory, self._exe = core, memory, exe
        self._pid = core.identity.pid
        self._name = os.fsencode(os.path.basename(core.path)).decode(errors="replace")
        self._target = CoreTarget(core, memory)
        self._process = Process(self._target, self._pid)
        first = core.threads[0]
        self._struck = first if first.signal in _FATAL else None
        self._problems: list[str] = []

    def events(self) -> list[Event]:
        with contextlib.closing(self._process):
            self._process.refresh()
            self._find_inner_tids()
            stacks = self._read_stacks()
            events = self._sample(stacks)
            events.insert(0, self._describe())
        struck = (self._struck.signal, self._struck.tid) if self._struck else ()
        events.append(Dumped(0.0, self._pid, self._name, *struck))
        texts = dict.fromkeys((*self._gaps(stacks), *self._problems))
        return [*events, *(BlindSpot(0.0, text, self._pid) for text in texts)]

    @contextlib.contextmanager
    def _guard(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            text = f"{self._name}: could not read {what} ({type(error).__name__}: {error})"
            self._problems.append(text[:300])

    def _find_inner_tids(self) -> None:
        """gcore gives its own namespace's ids, and the locks of a container hold the inner ones."""
        inner = {}
        with self._guard("its threads"):
            for thread in self._core.threads:
                pointer = core_threads.thread_pointer(thread)
                if pointer and (tid := tid_in_descriptor(self._process, pointer) or 0) > 0:
                    inner[thread.tid] = tid
        if len(set(inner.values())) == len(inner):
            self._target.inner_tids = inner
        tids = self._target.tids(self._pid)
        self._process.outer_tids = {self._target.inner_tids.get(tid, tid): tid for tid in tids}

    def _read_stacks(self) -> dict[int, _Stack]:
        sites, room = Sites(self._process), _MAX_FRAMES
        stacks: dict[int, _Stack] = {}
        for thread in sorted(self._core.threads):
            position, call = core_threads.where_is(thread, self._memory)
            stacks[thread.tid] = call, ()
            if room > 0:
                with self._guard("its native stacks"):
                    stacks[thread.tid] = self._read_stack(sites, thread, position, call)
            room -= len(stacks[thread.tid][1])
        if room <= 0:
            self._problems.append(f"{self._name}: only {_MAX_FRAMES:,} native frames were read")
        return stacks

    def _read_stack(
        self, sites: Sites, thread: CoreThread, start: Position, call: Syscall | None
    ) -> _Stack:
        unwinder = Unwinder(registers.current(), sites, StackWords(self._memory))
        frames = unwinder.frames(start)
        # A handler such as faulthandler's sends the signal again, from on top of the real wait.
        handler = next((each.sp for each in frames if each.frame.function == SIGNAL_FRAME), None)
        resent = thread is self._struck and call is None
        if resent and handler and (before := core_threads.before_signal(handler, self._memory)):
            return before[1], unwinder.frames(before[0])
        return call, frames

    def _sample(self, stacks: dict[int, _Stack]) -> list[Event]:
        names: dict[int, str] = {}
        claims: tuple[Claim, ...] = ()
        for _ in range(_ROUNDS):
            self._target.next_round()
            sample = Sample(self._process)
            for tid, (call, native) in stacks.items():
                sample.threads.append(
                    SampledThread.of(sample, tid, "S" if call else "R", call, native)
                )
            with self._guard("its Python stacks"):
                names = merge_python_stacks(sample)
                if interpreter := interpreter_of(sample):
                    self._target.caught_signals = caught_signals(interpreter)
            with self._guard("its waits"):
                claims = decode_waits(sample)
        self._problems += sample.blind_spots
        cpu = {thread.tid: thread.cpu for thread in self._core.threads}
        threads = tuple(
            self._thread_sample(each, names.get(each.tid), cpu[each.tid]) for each in sample.threads
        )
        events: list[Event] = [
            ProcessSample(
                0.0, self._pid, threads, claims=claims, tasks=tuple(sample.tasks), dumped=True
            )
        ]
        with self._guard("its failures"):
            if found := uncaught_exception(sample):
                events.append(Raised(0.0, self._pid, None, *found))
        return events

    def _thread_sample(self, thread: SampledThread, name: str | None, cpu: float) -> ThreadSample:
        call, inner_tid = thread.call, self._target.inner_tids.get(thread.tid)
        # Any signal may have a native handler, and gcore does not note which are blocked.
        status = self._target.status(self._pid, thread.tid)._replace(caught_signals=-1)
        handling, _ = handled_signal(thread, status)
        ended_it = self._struck is not None and self._struck.tid == thread.tid
        return ThreadSample(
            tid=thread.tid,
            started=0,
            name=name or self._core.identity.name,
            state=thread.state,
            cpu=cpu,
            sleeps=0,
            syscall=call.name if call else None,
            stack_pointer=call.sp if call else None,
            stack=thread.stack,
            wait=thread.wait,
            inner_tid=inner_tid if inner_tid != thread.tid else None,
            handling=None if ended_it else handling,
        )

    def _describe(self) -> ProcessInfo:
        process, identity, program = self._process, self._core.identity, self._memory.program
        python = runtime = None
        with self._guard("its runtime"):
            python, runtime = python_version(process), opaque_runtime(process)
        given = self._target.rank(self._pid)
        rank = given if given and given.role == "rank" else None
        shared = (shared_key(m) for m in process.mappings if m.permissions[1::2] == "ws")
        return ProcessInfo(
            t=0.0,
            pid=self._pid,
            started=0,
            parent=identity.parent if identity.parent != self._pid else 0,
            name=naming.name_from(self._target.arguments, program, identity.name),
            executable=program,
            forked=identity.forked,
            python=python,
            rank=rank.rank if rank else None,
            world_size=rank.size if rank else None,
            libraries=tuple(dict.fromkeys(mapping.path for mapping in process.code_mappings)),
            shared_memory=tuple(dict.fromkeys(shared)),
            caught_signals=self._target.caught_signals,
            runtime=runtime,
        )

    def _gaps(self, stacks: dict[int, _Stack]) -> Iterator[str]:
        core, memory, name = self._core, self._memory, self._name
        if core.size < core.full_size:
            yield (
                f"{name} is cut short, at {core.size:,} of {core.full_size:,} bytes, so some stacks"
                " and locks may be missing; check `ulimit -c` and the free space"
            )
        if core.damaged or not core.files:
            yield f"{name} is damaged, so some threads or memory may be missing"
        if self._exe and not memory.exe_is_used:
            yield f"{name}: --exe was not used, as the core does not show it to be the program"
        unusable = memory.unusable_binaries()
        for call, frames in stacks.values():
            pc = frames[-1].pc if frames else call.pc if call else 0
            if path := memory.unidentified_at(pc):
                unusable[path] = "cannot be checked against the core"
        for path in sorted(unusable, key=lambda path: path != memory.program)[:_MAX_NAMED]:
            remedy = "; name the right one with --exe" if path == memory.program else ""
            yield f"{name}: {path} {unusable[path]}, so stacks end there{remedy}"
        if len(unusable) > _MAX_NAMED:
            yield f"{name}: {len(unusable) - _MAX_NAMED} more binaries are missing or do not match"
