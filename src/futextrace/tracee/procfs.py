"""What /proc says about processes and threads. Reading it never disturbs them.

Functions raise OSError if the process has gone or may not be read, unless they say otherwise.
"""

import contextlib
import os
from functools import lru_cache

from futextrace.tracee import arch
from futextrace.tracee.state import Mapping, Stat, Status, Syscall

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_KERNEL_THREAD = 0x200000  # PF_KTHREAD
_RECORD_SIZE = 4096
_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def read_text(path: str) -> str:
    # Cheaper than open(), which matters with a thousand threads.
    fd = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        parts = []
        while part := os.read(fd, 65536):
            parts.append(part)
    finally:
        os.close(fd)
    return b"".join(parts).decode(errors="replace")


def _read_record(path: str) -> str:
    """For the short files that the kernel writes in one piece, so that one read is enough."""
    fd = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    try:
        data = os.read(fd, _RECORD_SIZE)
    finally:
        os.close(fd)
    return data.decode(errors="replace") if len(data) < _RECORD_SIZE else read_text(path)


def read_stat(pid: int, tid: int | None = None) -> Stat:
    text = _read_record(f"/proc/{pid}/stat" if tid is None else f"/proc/{pid}/task/{tid}/stat")
    head, _, tail = text.rpartition(")")  # the name may hold anything, brackets too
    fields = tail.split()
    if len(fields) < 50:
        raise ProcessLookupError(pid)
    return Stat(
        name=head.partition("(")[2],
        state=fields[0],
        parent=int(fields[1]),
        group=int(fields[2]),
        terminal_group=int(fields[5]),
        forked=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        kernel_thread=bool(int(fields[6]) & _KERNEL_THREAD),
        cpu=(int(fields[11]) + int(fields[12])) / TICKS_PER_SECOND,
        system_cpu=int(fields[12]) / TICKS_PER_SECOND,
        threads=int(fields[17]),
        started=int(fields[19]),
        processor=int(fields[36]),
        exit_code=int(fields[49]),
        resident=int(fields[21]) * _PAGE_SIZE,
        reaped_faults=int(fields[8]),
    )


def _status_field(text: str, name: str) -> str:
    start = text.find(f"\n{name}:")
    if start < 0:
        return "0"
    return text[start : text.find("\n", start + 1)].split()[-1]


def sleeps_in(status: str) -> int:
    return int(_status_field(status, "voluntary_ctxt_switches"))


def read_status(pid: int, tid: int) -> Status:
    text = _read_record(f"/proc/{pid}/task/{tid}/status")
    return Status(
        pid=int(_status_field(text, "Tgid")),
        inner_tid=int(_status_field(text, "NSpid")) or tid,
        sleeps=sleeps_in(text),
        tracer=int(_status_field(text, "TracerPid")),
        caught_signals=int(_status_field(text, "SigCgt"), 16),
        blocked_signals=int(_status_field(text, "SigBlk"), 16),
    )


def read_syscall(pid: int, tid: int) -> Syscall | None:
    """None while the thread runs. Needs the right to ptrace."""
    fields = _read_record(f"/proc/{pid}/task/{tid}/syscall").split()
    if len(fields) < 3:
        return None
    *args, sp, pc = [int(field, 16) for field in fields[1:]]
    number = int(fields[0])
    return Syscall(arch.current().syscall_name(number) if args else None, tuple(args), sp, pc)


def read_schedstat(pid: int, tid: int) -> tuple[float, float] | None:
    """Seconds on a CPU, and seconds waiting for one. None if the kernel keeps no count.

    The present spell on the run queue is added only when the thread next runs.
    """
    try:
        ran, waited, turns = _read_record(f"/proc/{pid}/task/{tid}/schedstat").split()
    except (FileNotFoundError, ValueError):
        return None
    return None if ran == turns == "0" else (int(ran) / 1e9, int(waited) / 1e9)


def read_last_ran(task: str) -> float | None:
    """When the thread at /proc/`task` last ran, in seconds on the clock of the CPU that it ran on.

    None if the kernel does not say.
    """
    try:
        # From the right, since the thread's name comes first and may hold anything.
        _, found, rest = _read_record(f"/proc/{task}/sched").rpartition("\nse.exec_start ")
        return (float(rest.split()[1]) / 1e3 or None) if found else None
    except (OSError, ValueError, IndexError):
        return None


def read_io(pid: int, tid: int) -> tuple[int, int] | None:
    """Bytes that the thread has read and written, and in how many calls. None if unknown."""
    try:
        fields = _read_record(f"/proc/{pid}/task/{tid}/io").split()
        return int(fields[1]) + int(fields[3]), int(fields[5]) + int(fields[7])
    except (OSError, IndexError):
        return None


def read_io_bytes(pid: int, tid: int) -> int | None:
    io = read_io(pid, tid)
    return io[0] if io else None


def read_wait_channel(pid: int, tid: int) -> str | None:
    """The kernel function that the thread sleeps in, or None if that cannot be known."""
    try:
        channel = read_text(f"/proc/{pid}/task/{tid}/wchan")
    except OSError:
        return None
    return None if channel in ("", "0") else channel


def read_mappings(pid: int, tid: int) -> list[Mapping]:
    return list(map(_parse_mapping, read_text(f"/proc/{pid}/task/{tid}/maps").split("\n")[:-1]))


@lru_cache(maxsize=2048)  # few lines change between looks, and forked workers share theirs
def _parse_mapping(line: str) -> Mapping:
    span, permissions, offset, device, inode, *rest = line.split(None, 5)
    start, _, end = span.partition("-")
    path = rest[0] if rest else ""
    return Mapping(
        int(start, 16),
        int(end, 16),
        permissions,
        int(offset, 16),
        device,
        int(inode),
        path.removesuffix(" (deleted)"),
        path.endswith(" (deleted)"),
    )


def list_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def list_tids(pid: int) -> list[int]:
    return sorted(int(name) for name in os.listdir(f"/proc/{pid}/task"))


def read_children(pid: int) -> list[int]:
    """The children of every thread; none if the process has gone."""
    if not os.path.exists("/proc/thread-self/children"):
        return [child for child, stat in read_all_stats().items() if stat.parent == pid]
    children: list[int] = []
    try:
        tids = list_tids(pid)
    except OSError:
        return children
    for tid in tids:
        try:
            children += map(int, read_text(f"/proc/{pid}/task/{tid}/children").split())
        except OSError:
            continue
    return children


def read_lineage(pid: int) -> set[int]:
    """A process and as many of its ancestors as can be read."""
    lineage: set[int] = set()
    with contextlib.suppress(OSError):
        while pid and pid not in lineage:
            lineage.add(pid)
            pid = read_stat(pid).parent
    return lineage


def read_all_stats() -> dict[int, Stat]:
    stats = {}
    for pid in list_pids():
        try:
            stats[pid] = read_stat(pid)
        except OSError:
            continue
    return stats


def namespace(pid: int, kind: str) -> int:
    return os.stat(f"/proc/{pid}/ns/{kind}").st_ino
