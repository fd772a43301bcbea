"""What the probes need to know about an architecture, and which kernel members they read."""

import re
from collections.abc import Callable, Mapping
from functools import cache

from msgspec import Struct

from futextrace.model.errors import FutextraceError, ProbesUnavailable
from futextrace.tracee import arch


class Layout(Struct, frozen=True):
    """Registers are members of struct pt_regs; "regs+8" is 8 bytes into one."""

    syscall_number: str
    syscall_arguments: tuple[str, ...]
    function_arguments: tuple[str, ...]
    result: str
    link: str | None  # where a call leaves its return address, unless on the stack
    own_syscalls: Mapping[str, int]
    signal_syscalls: tuple[int, ...]  # kill, tkill, tgkill, the queued forms, pidfd's, ptrace
    socket_syscalls: tuple[int, ...]  # shutdown: others are in tracee/arch.py


_ARM_REGISTERS = tuple(f"regs+{8 * n}" for n in range(8))

LAYOUTS = {
    "x86_64": Layout(
        syscall_number="orig_ax",
        syscall_arguments=("di", "si", "dx", "r10", "r8"),
        function_arguments=("di", "si", "dx", "cx", "r8", "r9"),
        result="ax",
        link=None,
        own_syscalls={"bpf": 321, "perf_event_open": 298},
        signal_syscalls=(62, 200, 234, 129, 297, 424, 101),
        socket_syscalls=(48,),
    ),
    "aarch64": Layout(
        syscall_number="syscallno",
        syscall_arguments=("orig_x0", *_ARM_REGISTERS[1:5]),
        function_arguments=_ARM_REGISTERS,
        result="regs",
        link="regs+240",
        own_syscalls={"bpf": 280, "perf_event_open": 241},
        signal_syscalls=(129, 130, 131, 138, 240, 424, 117),
        socket_syscalls=(210,),
    ),
}

# The probes' name for an offset -> struct.member, or a sum of them.
_MEMBERS = {
    "TASK_STATE": "task_struct.__state",
    "TASK_STACK": "task_struct.stack",
    "TASK_FLAGS": "task_struct.flags",
    "TASK_MM": "task_struct.mm",
    "TASK_COMM": "task_struct.comm",
    "TASK_FILES": "task_struct.files",
    "TASK_SIGNAL": "task_struct.signal",
    "TASK_EXIT_CODE": "task_struct.exit_code",
    "TASK_START_TIME": "task_struct.start_time",
    "TASK_THREAD_PID": "task_struct.thread_pid",
    "TASK_PID_LINKS": "task_struct.pid_links",
    "TASK_GROUP_LEADER": "task_struct.group_leader",
    "TASK_REAL_PARENT": "task_struct.real_parent",
    "SIGNAL_LIVE": "signal_struct.live",
    "SIGNAL_FLAGS": "signal_struct.flags",
    "SIGNAL_EXIT_CODE": "signal_struct.group_exit_code",
    "PID_LEVEL": "pid.level",
    "PID_TASKS": "pid.tasks",
    "PID_FIRST_NR": "pid.numbers+upid.nr",
    "PID_FIRST_NS": "pid.numbers+upid.ns",
    "FILES_FDT": "files_struct.fdt",
    "FDTABLE_FD": "fdtable.fd",
    "FDTABLE_MAX_FDS": "fdtable.max_fds",
    "FILE_INODE": "file.f_inode",
    "INODE_MODE": "inode.i_mode",
    "PROC_INODE_PID": "proc_inode.pid-proc_inode.vfs_inode",
    "SOCK_FAMILY": "sock_common.skc_family",
    "SOCK_SOCKET": "sock.sk_socket",
    "SOCKET_SK": "socket.sk",
    "SOCKET_TYPE": "socket.type",
    "SOCKET_INODE_NUMBER": "socket_alloc.vfs_inode-socket_alloc.socket+inode.i_ino",
    "REGS_SP": "pt_regs.sp",
}
_TERM = re.compile(r"(-?)([\w.]+)")


@cache
def current() -> Layout:
    try:
        return LAYOUTS[arch.current().name]
    except FutextraceError as error:
        raise ProbesUnavailable(error.cause, error.remedy) from None


def members(layout: Layout) -> dict[str, str]:
    """Every offset that the probes use, and what it is the offset of."""
    registers = {
        "REGS_SYSCALL": layout.syscall_number,
        "REGS_RESULT": layout.result,
        "REGS_LINK": layout.link,
        **{f"REGS_SYSCALL_ARG{n}": name for n, name in enumerate(layout.syscall_arguments)},
        **{f"REGS_ARGUMENT{n}": name for n, name in enumerate(layout.function_arguments)},
    }
    return _MEMBERS | {name: f"pt_regs.{place}" for name, place in registers.items() if place}


def member_offsets(layout: Layout, offsets: Callable[[str], Mapping[str, int]]) -> dict[str, int]:
    """The values of `members` in one kernel, given the members of each of its structs."""

    def value(term: str) -> int:
        if term.isdigit():
            return int(term)
        owner, member = term.split(".")
        if member not in offsets(owner):
            raise ProbesUnavailable(
                f"This kernel has no {term}, which the probes read.",
                "They need the features of Linux 5.15 or later.",
            )
        return offsets(owner)[member]

    return {
        name: sum(-value(term) if minus else value(term) for minus, term in _TERM.findall(terms))
        for name, terms in members(layout).items()
    }
