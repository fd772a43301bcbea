"""Looks at threads through procfs, and decides which of them may be stopped for a moment."""

import time
from dataclasses import dataclass

from futextrace.tracee import procfs
from futextrace.tracee.state import Stat, Status, Syscall

# A thread that has run this long since it last slept is computing, not between two waits.
_BURN = 0.003
# The kernel does not restart these after a ptrace stop: they would fail with EINTR.
_FRAGILE_CALLS = frozenset(
    (
        *("epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "semop", "semtimedop"),
        *("io_getevents", "io_uring_enter", "accept", "accept4", "connect", "read", "readv"),
        *("write", "writev", "recvfrom", "recvmsg", "recvmmsg", "sendto", "sendmsg", "sendmmsg"),
    )
)


def cpu_times(pid: int, tid: int) -> tuple[float, float]:
    """Seconds on a CPU, and waiting for one. Not every kernel has schedstat, which is finer."""
    return procfs.read_schedstat(pid, tid) or (procfs.read_stat(pid, tid).cpu, 0.0)


def is_exiting(pid: int, tid: int) -> bool:
    """Whether the thread has let go of its memory."""
    try:
        return procfs.read_text(f"/proc/{pid}/task/{tid}/statm").startswith("0")
    except OSError:
        return True


@dataclass(slots=True)
class Look:
    """One thread, as procfs shows it."""

    tid: int
    stat: Stat
    status: Status
    call: Syscall | None
    run_time: float
    run_delay: float | None

    @property
    def running(self) -> bool:
        return self.call is None and self.stat.state == "R"

    @property
    def dead(self) -> bool:
        return self.stat.state in "ZX"


def look_at(pid: int, tid: int, *, may_trace: bool) -> Look:
    # The switch count comes first, so that any later movement shows as a change in it.
    status = procfs.read_status(pid, tid)
    call = procfs.read_syscall(pid, tid) if may_trace else None
    stat = procfs.read_stat(pid, tid)
    if may_trace and call is None and stat.state in "SD":
        stat = stat._replace(state="R")  # it fell asleep between the two reads
    elif call is not None and stat.state == "R":
        stat = stat._replace(state="S")
    ran, delay = procfs.read_schedstat(pid, tid) or (stat.cpu, None)
    return Look(tid, stat, status, call, ran, delay)


def same_place(before: Syscall | None, after: Syscall | None) -> bool:
    """Whether two looks found a thread in the same call on the same object."""
    if before is None or after is None or (before.sp, before.pc) != (after.sp, after.pc):
        return False
    if not before.args or not after.args:
        return before.args == after.args
    # A condition variable's waiters alternate between two adjacent words.
    slack = 4 if before.name == "futex" else 0
    return abs(before.args[0] - after.args[0]) <= slack


class RetryBudget:
    """A shared allowance of time for catching threads that keep waking back in their waits."""

    def __init__(self, seconds: float) -> None:
        self._left = seconds

    def settle(self, pid: int, look: Look) -> Look:
        """Look again until the thread sleeps, proves to be computing, or time runs out."""
        began = time.monotonic()
        deadline = began + min(self._left, 0.1)
        ran = look.run_time
        while look.running and time.monotonic() < deadline:
            time.sleep(0.0003)
            look = look_at(pid, look.tid, may_trace=True)
            if look.run_time - ran > _BURN:
                break
        self._left -= time.monotonic() - began
        return look


class CpuUsage:
    """How one thread has used the CPU lately."""

    def __init__(self, started: int) -> None:
        self.started = started
        self.spinning: bool | None = None  # None: not watched for long enough
        self.fragile = False
        self._anchor: tuple[float, float, int] | None = None  # time, run time, sleeps
        self._last_call: Syscall | None = None

    def update(self, look: Look, sleeps: int, *, shares_gil: bool) -> None:
        self._name_restarted_call(look)
        if look.call and look.call.name in _FRAGILE_CALLS:
            self.fragile = True
        now, ran = time.monotonic(), look.run_time
        if self._anchor is not None:
            elapsed, burnt = now - self._anchor[0], ran - self._anchor[1]
            slept = sleeps - self._anchor[2]
            if not slept and burnt < _BURN and look.running:
                return  # it has hardly been given a CPU since the last look
            # Handing over the GIL is a sleep too, but one that a stop cannot break.
            naps_allowed = 0 if self.fragile else (2000 if shares_gil else 20) * burnt
            in_earnest = not slept or burnt > elapsed / 20
            self.spinning = burnt >= _BURN and slept <= naps_allowed and in_earnest
        self._anchor = (now, ran, sleeps)

    def _name_restarted_call(self, look: Look) -> None:
        """After any stop, a timed wait shows as restart_syscall with its arguments intact."""
        call, last = look.call, self._last_call
        if call and last and call.name == "restart_syscall" and same_place(last, call):
            look.call = call._replace(name=last.name)
        self._last_call = look.call or last
