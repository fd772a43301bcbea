"""Native stacks. A blocked thread is never stopped, and a running one only when that is safe."""

import time
from dataclasses import dataclass, field

from futextrace.tracee import procfs, ptrace, registers, sandbox
from futextrace.tracee.distribution import install_advice
from futextrace.tracee.frames import NativeFrame
from futextrace.tracee.process import Process
from futextrace.tracee.sites import Sites
from futextrace.tracee.state import Syscall
from futextrace.tracee.transfers import Transfers
from futextrace.tracee.unwind import Position, StackWords, Unwinder

# The kernel resumes these after a stop. Others may fail with EINTR (epoll_wait, sigtimedwait,
# sockets with a timeout) or transfer less than they would have.
_RESUMABLE = frozenset(
    (
        *(None, "futex", "futex_waitv", "nanosleep", "clock_nanosleep", "restart_syscall"),
        *("poll", "ppoll", "select", "pselect6", "pause", "rt_sigsuspend", "sched_yield"),
        *("wait4", "waitid", "flock"),
    )
)
_CALM_SECONDS = 0.1  # without a sleep, after which one is unlikely in the next microseconds
_FRAGILE_SECONDS = 10.0
_SPARED_SECONDS = 60.0
_WATCH_SECONDS = 0.002
_PRUNE_AT = 4096


def libdw_problem() -> str | None:
    """Why native stacks cannot be unwound here, if they cannot."""
    if sandbox.libdw_path():
        return None
    return (
        "elfutils' libdw was not found, so native stacks are cut short. "
        f"{install_advice('libdw')}, or without root install futextrace again as '.[libdw]'."
    )


@dataclass(slots=True)
class _StopRisk:
    """What has been seen of one thread that bears on whether stopping it is safe."""

    stops: int = 0
    sleeps: int = -1  # its own, at the last look
    calm_since: float = 0.0
    seen_blocked: bool = False
    fragile_until: float = 0.0  # it was seen in a call that a stop would disturb
    spared_until: float = 0.0  # a stop has cut one of its reads short
    transfers: Transfers = field(default_factory=Transfers)


class NativeStacks:
    def __init__(self, process: Process) -> None:
        sandbox.warm_up()
        self._process = process
        self._machine = registers.current()
        self._sites = Sites(process)
        self._risks: dict[int, _StopRisk] = {}
        self._prune_at = _PRUNE_AT

    def read(self, tid: int, call: Syscall | None, may_stop: bool) -> tuple[NativeFrame, ...]:
        """The thread's stack, innermost first: as much as can be read, which may be nothing."""
        try:
            risk = self._risks.get(tid) or self._meet(tid)
            self._sites.catch_up()
            if call is not None:
                return self._read_blocked(call, risk)
            return self._read_running(tid, risk) if may_stop else ()
        except OSError:
            return ()

    def sleeps_caused(self, tid: int) -> int:
        """How many of the thread's voluntary context switches were our stops."""
        risk = self._risks.get(tid)
        return risk.stops if risk else 0

    def _meet(self, tid: int) -> _StopRisk:
        if len(self._risks) >= self._prune_at:
            alive = procfs.list_tids(self._process.pid)
            self._risks = {t: self._risks[t] for t in alive if t in self._risks}
            self._prune_at = 2 * len(self._risks) + _PRUNE_AT
        return self._risks.setdefault(tid, _StopRisk())

    def _read_blocked(self, call: Syscall, risk: _StopRisk) -> tuple[NativeFrame, ...]:
        risk.seen_blocked = True
        if call.name not in _RESUMABLE:
            risk.fragile_until = max(risk.fragile_until, time.monotonic() + _FRAGILE_SECONDS)
        known = dict(zip(self._machine.syscall_arguments, call.args, strict=False))
        known[self._machine.sp] = call.sp
        start = Position(call.pc, known, after_call=call.name is not None)
        return Unwinder(self._machine, self._sites, StackWords(self._process.memory)).frames(start)

    def _read_running(self, tid: int, risk: _StopRisk) -> tuple[NativeFrame, ...]:
        pid = self._process.pid
        status = procfs.read_status(pid, tid)
        if status.tracer:
            return ()
        now = time.monotonic()
        if status.sleeps < risk.stops:  # the id has been reused
            risk = self._risks[tid] = _StopRisk()
        if status.sleeps - risk.stops != risk.sleeps:
            risk.sleeps, risk.calm_since = status.sleeps - risk.stops, now
        if risk.sleeps and now - risk.calm_since < _CALM_SECONDS:
            # It sleeps now and then, so a stop could catch it on its way into a call.
            fragile = now < risk.fragile_until
            if fragile or not risk.seen_blocked:
                if call := self._watch(tid):
                    return self._read_blocked(call, risk)
                if fragile or procfs.read_status(pid, tid).sleeps != status.sleeps:
                    return ()
        if now < risk.spared_until or risk.transfers.are_large(now, pid, tid):
            return ()
        capture = ptrace.capture(pid, tid)
        if capture is None:
            call = procfs.read_syscall(pid, tid)
            return self._read_blocked(call, risk) if call else ()
        risk.stops += 1
        if capture.broke_a_call:
            risk.fragile_until = float("inf")
        if capture.cut_a_read_short:
            risk.spared_until = now + _SPARED_SECONDS
        stack = StackWords(self._process.memory, capture.stack_start, capture.stack)
        start = Position(capture.pc, capture.registers, after_call=False)
        return Unwinder(self._machine, self._sites, stack).frames(start)

    def _watch(self, tid: int) -> Syscall | None:
        """Give the thread a moment to block by itself."""
        deadline = time.monotonic() + _WATCH_SECONDS
        while not (call := procfs.read_syscall(self._process.pid, tid)):
            if time.monotonic() > deadline:
                break
            time.sleep(_WATCH_SECONDS / 10)
        return call
