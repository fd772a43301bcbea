"""What the probes need to know about an architecture, and which kernel members they read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from futextrace.model.errors import FutextraceError, ProbesUnavailable
from futextrace.tracee import arch


@dataclass(frozen=True)
class Layout:
    """Registers are members of struct pt_regs; "regs+8" is 8 bytes into one."""

    syscall_number: str
    syscall_arguments: tuple[str, ...]
    function_arguments: tuple[str, ...]
    result: str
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
        own_syscalls={"bpf": 321, "perf_event_open": 298},
        signal_syscalls=(62, 200, 234, 129, 297, 424, 101),
        socket_syscalls=(48,),
    ),
    "aarch64": Layout(
        syscall_number="syscallno",
        syscall_arguments=("orig_x0", *_ARM_REGISTERS[1:5]),
        function_arguments=_ARM_REGISTERS,
        result="regs",
        own_syscalls={"bpf": 280, "perf_event_open": 241},
        signal_syscalls=(129, 130, 131, 138, 240, 424, 117),
        socket_syscalls=(210,),
    ),
}

# The probes' name for an offset -> struct.member.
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
    "PID_NUMBERS": "pid.numbers",
    "UPID_NR": "upid.nr",
    "UPID_NS": "upid.ns",
    "FILES_FDT": "files_struct.fdt",
    "FDTABLE_FD": "fdtable.fd",
    "FDTABLE_MAX_FDS": "fdtable.max_fds",
    "FILE_INODE": "file.f_inode",
    "INODE_MODE": "inode.i_mode",
    "INODE_NUMBER": "inode.i_ino",
    "PROC_INODE_PID": "proc_inode.pid",
    "PROC_INODE_INODE": "proc_inode.vfs_inode",
    "SOCK_FAMILY": "sock_common.skc_family",
    "SOCK_SOCKET": "sock.sk_socket",
    "SOCKET_SK": "socket.sk",
    "SOCKET_TYPE": "socket.type",
    "SOCKET_ALLOC_SOCKET": "socket_alloc.socket",
    "SOCKET_ALLOC_INODE": "socket_alloc.vfs_inode",
    "REGS_SP": "pt_regs.sp",
}


@cache
def current() -> Layout:
    try:
        return LAYOUTS[arch.current().name]
    except FutextraceError as error:
        raise ProbesUnavailable(error.cause, error.remedy) from None


def offset_defines(layout: Layout, offsets: Callable[[str], Mapping[str, int]]) -> dict[str, int]:
    """The -D flags for every member that the probes read, given the members of each struct."""
    registers = {
        "REGS_SYSCALL": layout.syscall_number,
        "REGS_RESULT": layout.result,
        **{f"REGS_SYSCALL_ARG{n}": name for n, name in enumerate(layout.syscall_arguments)},
        **{f"REGS_ARGUMENT{n}": name for n, name in enumerate(layout.function_arguments)},
    }
    defines = {"ARGUMENT_REGISTERS": len(layout.function_arguments)}
    for macro, path in (_MEMBERS | {m: f"pt_regs.{r}" for m, r in registers.items()}).items():
        owner, _, place = path.partition(".")
        member, _, extra = place.partition("+")
        if member not in offsets(owner):
            raise ProbesUnavailable(
                f"This kernel has no {owner}.{member}, which the probes read.",
                "They need the features of Linux 5.15 or later.",
            )
        defines[macro] = offsets(owner)[member] + int(extra or 0)
    return defines
