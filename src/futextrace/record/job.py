"""Which processes belong to the job, as they come and go."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence

from futextrace.model.errors import FutextraceError
from futextrace.record import naming
from futextrace.record.selectors import Rule, Selection, select
from futextrace.record.supervisor import is_witness
from futextrace.target import procfs
from futextrace.target.procfs import Stat

_RULES_AGAIN_AFTER = 3.0  # a process can be moved into a cgroup long after it has started


def own_ancestry() -> set[int]:
    """This process and everything above it."""
    found, pid = set(), os.getpid()
    with contextlib.suppress(OSError):
        while pid and pid not in found:
            found.add(pid)
            pid = procfs.read_stat(pid).parent
    return found


class Job:
    """Chosen processes and their descendants. A member stays one when it is re-parented."""

    def __init__(self, label: str, selection: Selection, *, everything: bool = False) -> None:
        self.label = label
        self.everything = everything
        self.members: dict[int, int] = {}  # pid -> start time
        self.helpers: set[int] = set()  # futextrace's own children
        self._ancestry = own_ancestry()
        self._chosen = set(selection.pids)
        self._rules: Sequence[Rule] = selection.rules
        self._rules_checked = time.monotonic()
        # Chosen or descended, but futextrace or above it: only their children are members.
        self._conduits: set[int] = set()
        self._sessions: set[int] = set()  # those that a member began
        self._departed: set[int] = set()
        self._seen: dict[int, int] = {}  # pid -> inode in /proc, which changes when it is reused

    @classmethod
    def named(cls, specs: Sequence[str]) -> "Job":
        job = cls(",".join(specs), select(specs, own_ancestry()))
        job.refresh()
        if not job.members:
            raise FutextraceError(
                f"{job.label} is futextrace itself, or only runs futextrace.", "Name the job."
            )
        if not job.alive():
            raise FutextraceError(f"{job.label} has already exited.", "Name a live process.")
        return job

    @classmethod
    def of_everything(cls) -> "Job":
        job = cls("every process", Selection(rules=[lambda pid: True]), everything=True)
        job.refresh()
        return job

    @classmethod
    def of_command(cls, name: str, pid: int, reaper: int | None) -> "Job":
        """`reaper` is the ancestor that inherits the command's orphans."""
        job = cls(name, Selection())
        job.members[pid] = procfs.read_stat(pid).started
        job._conduits.update([reaper] if reaper else [])
        return job

    def off_limits(self, pid: int) -> bool:
        return self.is_ours(pid) or naming.is_futextrace(pid)

    def is_ours(self, pid: int) -> bool:
        return pid in self._ancestry or pid in self.helpers

    def alive(self) -> bool:
        for pid, started in self.members.items():
            with contextlib.suppress(OSError):
                stat = procfs.read_stat(pid)
                if stat.started == started and (stat.state not in "ZX" or stat.threads > 1):
                    return True
        return False

    def adopt(self, pid: int, parent: int) -> None:
        """Take the probes' word for a fork, whose parent may be gone before /proc is read."""
        if parent == os.getpid() and pid not in self.members:
            self.helpers.add(pid)
        elif parent in self.members or parent in self._departed:
            try:
                self.members[pid] = procfs.read_stat(pid).started
            except OSError:
                self.members[pid] = -1

    def refresh(self) -> list[int]:
        """Drop the members that have gone, and return the new ones."""
        with os.scandir("/proc") as entries:
            listed = {int(e.name): e.inode() for e in entries if e.name.isdigit()}
        fresh = {pid for pid, inode in listed.items() if self._seen.get(pid) != inode}
        if self._rules and time.monotonic() - self._rules_checked > _RULES_AGAIN_AFTER:
            self._rules_checked = time.monotonic()
            fresh |= listed.keys() - self.members.keys()
        # The child of another futextrace looks like one until it calls exec.
        became = {pid for pid in self._conduits if pid in listed and not self.off_limits(pid)}
        self._chosen |= became
        self._conduits = (self._conduits - became) & listed.keys()
        self._seen = listed
        stats: dict[int, Stat] = {}
        for pid in fresh | became:
            with contextlib.suppress(OSError):
                stats[pid] = procfs.read_stat(pid)
        self._departed = {
            pid
            for pid, started in self.members.items()
            if pid not in listed or (pid in stats and stats[pid].started != started)
        }
        for pid in self._departed:
            del self.members[pid]
        self.helpers &= listed.keys()
        new = self._admit({p: s for p, s in stats.items() if p not in self.members})
        self._chosen.clear()
        if new or self._departed:
            self._sessions &= {_session_of(pid) for pid in self.members}
        return new

    def kill(self) -> list[int]:
        """SIGKILL every member. Returns those that refused."""
        refused = []
        self.refresh()
        for pid, started in self.members.items():
            try:
                if procfs.read_stat(pid).started == started:
                    os.kill(pid, signal.SIGKILL)
            except PermissionError:
                refused.append(pid)
            except OSError:
                continue
        return refused

    def _admit(self, candidates: dict[int, Stat]) -> list[int]:
        new: list[int] = []
        # Parents first, as a rule. Repeating settles the rest.
        waiting = sorted(candidates.items(), key=lambda item: (item[1].started, item[0]))
        while True:
            left = [(pid, stat) for pid, stat in waiting if not self._place(pid, stat, new)]
            if len(left) == len(waiting):
                return new
            waiting = left

    def _place(self, pid: int, stat: Stat, new: list[int]) -> bool:
        if stat.kernel_thread:
            return True
        if self._is_helper(stat):
            self.helpers.add(pid)
            return True
        if not self._belongs(pid, stat):
            return False
        if self.off_limits(pid):
            self._conduits.add(pid)
        elif not (stat.parent in self._conduits and is_witness(pid)):
            self.members[pid] = stat.started
            new.append(pid)
            if _session_of(pid) == pid:
                self._sessions.add(pid)
        return True

    def _is_helper(self, stat: Stat) -> bool:
        return stat.parent == os.getpid() or stat.parent in self.helpers

    def _belongs(self, pid: int, stat: Stat) -> bool:
        if pid in self._chosen or stat.parent in self.members or stat.parent in self._conduits:
            return True
        # An orphan whose parent was never seen still has its ancestor's session or group.
        session = _session_of(pid)
        if session in self._sessions:
            return True
        if stat.group in self.members and session != _session_of(stat.parent):
            return True
        return any(rule(pid) for rule in self._rules)


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid) if pid else None
    except OSError:
        return None
