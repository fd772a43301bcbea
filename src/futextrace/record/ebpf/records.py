"""The user-space side of probes/records.h."""

import ctypes
from struct import Struct, calcsize

from futextrace.model.events import Activity, PastWait
from futextrace.record.ebpf.maps import Row
from futextrace.tracee import arch

RECENT_WAITS, SLOW_CALLS, RECENT_COLLECTIVES = 4, 8, 16
FILTER_BITS = 16
LONG_WAIT, SPAWNED, EXECUTED, THREAD_EXITED, PROCESS_EXITED, LAST_TOTALS = range(6)
CALL_OTHER, CALL_FUTEX, CALL_SLEEP, CALL_SIGNAL, CALL_DESCRIPTOR, CALL_SOCKET = range(6)

_CALL = "5QQq"
SHARED = "QQQQII"
WAIT = Struct(f"{_CALL}QQQ")
# What changes with every wait comes first. The rest stays bytes until it is wanted.
THREAD = f"II6Q16x{calcsize(_CALL)}x{RECENT_WAITS * WAIT.size}s"
WAKEUP_KEY, WAKEUPS = "IIQII", "QQQ"
TRAFFIC_KEY, TRAFFIC = "IIQ", "6Q"
HEADER = Struct("QQII")
LIFECYCLE = Struct("IIQQ16s")

DEFINES = {
    "RECENT_WAITS": RECENT_WAITS,
    "SLOW_CALLS": SLOW_CALLS,
    "RECENT_COLLECTIVES": RECENT_COLLECTIVES,
    "FILTER_BITS": FILTER_BITS,
    "CALL_OTHER": CALL_OTHER,
    "CALL_FUTEX": CALL_FUTEX,
    "CALL_SLEEP": CALL_SLEEP,
    "CALL_SIGNAL": CALL_SIGNAL,
    "CALL_DESCRIPTOR": CALL_DESCRIPTOR,
    "CALL_SOCKET": CALL_SOCKET,
    "LONG_WAIT_RECORD": LONG_WAIT,
    "SPAWNED_RECORD": SPAWNED,
    "EXECUTED_RECORD": EXECUTED,
    "THREAD_EXITED_RECORD": THREAD_EXITED,
    "PROCESS_EXITED_RECORD": PROCESS_EXITED,
    "LAST_TOTALS_RECORD": LAST_TOTALS,
    "SIZE_SHARED": calcsize(SHARED),
    "SIZE_WAIT": WAIT.size,
    "SIZE_THREAD": calcsize(THREAD),
    "SIZE_HEADER": HEADER.size,
    "SIZE_LIFECYCLE": LIFECYCLE.size,
}

# Calls whose first argument is the futex or the descriptor that they wait on.
_HAS_TARGET = frozenset(
    {
        *("futex", "read", "write", "readv", "writev", "pread64", "pwrite64", "preadv2"),
        *("pwritev2", "sendto", "recvfrom", "sendmsg", "recvmsg", "sendmmsg", "recvmmsg"),
        *("connect", "accept", "accept4", "epoll_wait", "epoll_pwait", "epoll_pwait2"),
        *("flock", "fcntl", "ioctl", "sendfile", "io_uring_enter"),
    }
)
# Which argument is the timeout: a pointer that may be NULL, or milliseconds that may be negative.
_TIMEOUT_POINTER = {
    "nanosleep": 0,
    "clock_nanosleep": 2,
    "ppoll": 2,
    "rt_sigtimedwait": 2,
    "futex": 3,
    "futex_waitv": 3,
    "epoll_pwait2": 3,
    "semtimedop": 3,
    "select": 4,
    "pselect6": 4,
    "recvmmsg": 4,
    "io_getevents": 4,
    "mq_timedsend": 4,
    "mq_timedreceive": 4,
}
_TIMEOUT_MILLISECONDS = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}


def _is_timed(syscall: str, args: list[int]) -> bool:
    if syscall in _TIMEOUT_POINTER:
        return args[_TIMEOUT_POINTER[syscall]] != 0
    if syscall in _TIMEOUT_MILLISECONDS:
        return ctypes.c_int(args[_TIMEOUT_MILLISECONDS[syscall]]).value >= 0
    return syscall == "restart_syscall"


class Decoder:
    """Turns the probes' records into events, on futextrace's clock."""

    def __init__(self) -> None:
        self.clock_offset = 0  # nanoseconds; a time namespace moves our clock, not the probes'

    def seconds(self, nanoseconds: int) -> float:
        return (nanoseconds + self.clock_offset) / 1e9

    def moment(self, nanoseconds: int) -> float | None:
        return self.seconds(nanoseconds) if nanoseconds else None

    def wait(self, fields: Row) -> PastWait:
        *args, sp, number, began, ended, waker = fields
        syscall = arch.current().syscall_name(number)
        target = args[0] if syscall == "futex" else ctypes.c_int(args[0]).value
        return PastWait(
            began=self.seconds(began),
            ended=self.seconds(ended),
            syscall=syscall,
            target=target if syscall in _HAS_TARGET else None,
            futex_op=args[1] & 0xFFFFFFFF if syscall == "futex" else None,
            timed=_is_timed(syscall, args),
            waker=waker or None,
            stack_pointer=sp,
        )

    def activity(self, now: float, thread: Row, with_recent: bool) -> Activity:
        pid, tid, waits, woken, wakes, blocked, last_wake, since, recent = thread
        assert isinstance(recent, bytes)
        past = map(self.wait, WAIT.iter_unpack(recent if with_recent else b""))
        # Unused slots are zero, and one that is being written can end before it begins.
        whole = [wait for wait in past if wait.stack_pointer and wait.began <= wait.ended]
        return Activity(
            now,
            pid,
            tid,
            waits,
            woken,
            wakes,
            blocked / 1e9,
            waiting_since=self.moment(since),
            last_wake=self.moment(last_wake),
            recent=tuple(sorted(whole, key=lambda wait: wait.ended)),
        )
