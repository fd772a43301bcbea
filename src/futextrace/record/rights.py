"""Which right is missing when a process cannot be read, and how to get it."""

import os

from futextrace.record import naming
from futextrace.tracee import procfs

_CAP_SYS_PTRACE = 19


def has_ptrace_capability() -> bool:
    status = procfs.read_text("/proc/self/status")
    effective = status.partition("\nCapEff:")[2].split()[0]
    return bool(int(effective, 16) >> _CAP_SYS_PTRACE & 1)


def yama_scope() -> int:
    try:
        return int(procfs.read_text("/proc/sys/kernel/yama/ptrace_scope"))
    except (OSError, ValueError):
        return 0


def ptrace_remedy(pid: int) -> str:
    """Why ptrace access to the process is refused, and what mends it."""
    scope = yama_scope()
    if scope >= 3:
        return "Yama's ptrace_scope is 3, which forbids ptrace until the machine restarts."
    if has_ptrace_capability():
        return (
            "A seccomp, AppArmor or SELinux policy or a user namespace forbids ptrace:"
            " run futextrace on the host, with sudo."
        )
    container = "a container needs SYS_PTRACE (docker run --cap-add SYS_PTRACE)"
    if os.geteuid() == 0:
        return f"This root user lacks the capability CAP_SYS_PTRACE: {container}."
    if not _is_ours(pid):
        return f"It is another user's, or not dumpable: use sudo; {container}."
    if not scope:
        return f"Use sudo; {container}."
    limit = f"Yama's ptrace_scope is {scope}, which leaves thread states, CPU use and open files."
    ways = "use sudo, or have kernel.yama.ptrace_scope set to 0"
    if scope == 1 and _was_orphaned(pid):
        return f"{limit} The recorder stopped being its ancestor when a parent exited: {ways}."
    if scope == 1:
        ways = f"start the job with `futextrace record -- CMD`, {ways}"
    return f"{limit} For the rest, {ways}."


def may_see_exit_status(pid: int) -> bool:
    """To anybody else, the kernel shows a zombie's status as 0."""
    try:
        uids = procfs.read_text(f"/proc/{pid}/status").partition("\nUid:")[2].split()[:3]
    except OSError:
        return False
    return set(uids) == {str(os.geteuid())} or has_ptrace_capability()


def _was_orphaned(pid: int) -> bool:
    """The orphans of `record -- CMD` go to the supervisor, which is the recorder's parent."""
    supervisor, lineage = os.getppid(), procfs.read_lineage(pid)
    return supervisor in lineage and os.getpid() not in lineage and naming.is_futextrace(supervisor)


def _is_ours(pid: int) -> bool:
    try:
        return os.stat(f"/proc/{pid}/stat").st_uid == os.geteuid()
    except OSError:
        return False
