"""System call numbers, per architecture."""

import platform
from functools import cache
from typing import NamedTuple

from futextrace.model.errors import FutextraceError

# Calls that can block: name -> (x86-64, aarch64). None where the architecture lacks the call.
_SYSCALLS: dict[str, tuple[int | None, int | None]] = {
    "read": (0, 63),
    "write": (1, 64),
    "readv": (19, 65),
    "writev": (20, 66),
    "pread64": (17, 67),
    "pwrite64": (18, 68),
    "preadv2": (327, 286),
    "pwritev2": (328, 287),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "stat": (4, None),
    "lstat": (6, None),
    "fstat": (5, 80),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "statfs": (137, 43),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "getdents64": (217, 61),
    "chdir": (80, 49),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "unlinkat": (263, 35),
    "close": (3, 57),
    "getrandom": (318, 278),
    "ioctl": (16, 29),
    "fsync": (74, 82),
    "fdatasync": (75, 83),
    "sendfile": (40, 71),
    "splice": (275, 76),
    "tee": (276, 77),
    "vmsplice": (278, 75),
    "poll": (7, None),
    "ppoll": (271, 73),
    "select": (23, None),
    "pselect6": (270, 72),
    "epoll_wait": (232, None),
    "epoll_pwait": (281, 22),
    "epoll_pwait2": (441, 441),
    "connect": (42, 203),
    "accept": (43, 202),
    "accept4": (288, 242),
    "sendto": (44, 206),
    "recvfrom": (45, 207),
    "sendmsg": (46, 211),
    "recvmsg": (47, 212),
    "sendmmsg": (307, 269),
    "recvmmsg": (299, 243),
    "futex": (202, 98),
    "futex_waitv": (449, 449),
    "nanosleep": (35, 101),
    "clock_nanosleep": (230, 115),
    "pause": (34, None),
    "rt_sigsuspend": (130, 133),
    "rt_sigtimedwait": (128, 137),
    "sched_yield": (24, 124),
    "restart_syscall": (219, 128),
    "wait4": (61, 260),
    "waitid": (247, 95),
    "clone": (56, 220),
    "clone3": (435, 435),
    "vfork": (58, None),
    "execve": (59, 221),
    "exit": (60, 93),
    "exit_group": (231, 94),
    "flock": (73, 32),
    "fcntl": (72, 25),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "mq_timedsend": (242, 182),
    "mq_timedreceive": (243, 183),
    "io_getevents": (208, 4),
    "io_uring_enter": (426, 426),
}


class Architecture(NamedTuple):
    name: str
    syscall_numbers: dict[str, int]
    syscall_names: dict[int, str]

    def syscall_name(self, number: int) -> str:
        return self.syscall_names.get(number) or f"syscall_{number}"


def _architecture(name: str, column: int) -> Architecture:
    numbers = {call: n for call, row in _SYSCALLS.items() if (n := row[column]) is not None}
    return Architecture(name, numbers, {number: call for call, number in numbers.items()})


ARCHITECTURES = {"x86_64": _architecture("x86_64", 0), "aarch64": _architecture("aarch64", 1)}


@cache
def current() -> Architecture:
    machine = platform.machine()
    if platform.system() != "Linux" or machine not in ARCHITECTURES:
        raise FutextraceError(
            f"futextrace cannot read processes on {platform.system()} {machine}.",
            "Record on Linux on x86-64 or aarch64; `report` and `replay` work anywhere.",
        )
    return ARCHITECTURES[machine]
