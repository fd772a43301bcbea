"""Which right is missing when a process cannot be read, and how to get it."""

import os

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
    if scope:
        return (
            f"Yama's ptrace_scope is {scope}: use sudo, or have kernel.yama.ptrace_scope set to 0"
            + (", or start the job with `futextrace record -- CMD`." if scope == 1 else ".")
        )
    return f"Use sudo; {container}."


def may_see_exit_status(pid: int) -> bool:
    """To anybody else, the kernel shows a zombie's status as 0."""
    try:
        uids = procfs.read_text(f"/proc/{pid}/status").partition("\nUid:")[2].split()[:3]
    except OSError:
        return False
    return set(uids) == {str(os.geteuid())} or has_ptrace_capability()


def _is_ours(pid: int) -> bool:
    try:
        return os.stat(f"/proc/{pid}/stat").st_uid == os.geteuid()
    except OSError:
        return False
