"""What a decoder is given: one thread, and the process around it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from futextrace.model.state import OpenFile, Owner, Socket, Stack, TaskGroup, Wait
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.process import Process
from futextrace.tracee.state import Syscall
from futextrace.tracee.target import Target

T = TypeVar("T")


@dataclass(eq=False)
class Sample:
    """One process during one round of sampling."""

    process: Process
    threads: list[SampledThread] = field(default_factory=list)
    files: dict[int, OpenFile] = field(default_factory=dict)
    sockets: tuple[Socket, ...] = ()
    tasks: list[TaskGroup] = field(default_factory=list)
    blind_spots: list[str] = field(default_factory=list)  # decoders may add sentences
    rested: bool = False  # every thread was asleep long before this round
    provisional: bool = False  # set by a decoder that puts work off until the next round
    _shared: dict[object, Any] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        return self.process.target

    def once(self, reader: Callable[[Sample], T]) -> T:
        """`reader(self)`, computed once per round however many threads need it."""
        if reader not in self._shared:
            self._shared[reader] = reader(self)
        return cast(T, self._shared[reader])

    def close(self) -> None:
        """Free what `once` has kept."""
        for kept in self._shared.values():
            if close := getattr(kept, "close", None):
                close()
        self._shared.clear()

    def owner(self, inner_tid: int) -> Owner:
        """The thread that a tid stored in this process's private memory names."""
        tid = self.process.outer_tids.get(inner_tid)
        return Owner(tid=inner_tid) if tid is None else Owner(self.process.pid, tid)


@dataclass(eq=False)
class SampledThread:
    """One thread during one round of sampling."""

    sample: Sample
    tid: int
    state: str
    call: Syscall | None  # None while it runs, and without the right to ptrace
    native: tuple[NativeFrame, ...] = ()
    stack: Stack = ()  # Python and native frames, merged
    wait: Wait | None = None  # what the levels below have made of it
    steps: int | None = None  # as `ThreadSample.steps`

    @classmethod
    def of(
        cls,
        sample: Sample,
        tid: int,
        state: str,
        call: Syscall | None,
        native: tuple[NativeFrame, ...],
    ) -> SampledThread:
        stack = tuple(frame for each in native for frame in (*each.inlined, each.frame))
        return cls(sample, tid, state, call, native, stack)
