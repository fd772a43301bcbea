"""Which processes belong to the job, as they come and go."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence, Set

from futextrace.model.errors import FutextraceError
from futextrace.record import naming
from futextrace.record.selectors import Rule, Selection, select
from futextrace.record.supervisor import is_witness
from futextrace.tracee import procfs
from futextrace.tracee.state import Stat

HOOK_MARK = b"FUTEXTRACE_RECORDER"  # the recorder's pid, in the environment of --on-hang
_RULES_AGAIN_AFTER = 3.0  # a process can be moved into a cgroup long after it has started


class Job:
    """Chosen processes and their descendants. A member stays one when it is re-parented."""

    def __init__(self, label: str, selection: Selection, *, everything: bool = False) -> None:
        self.label = label
        self.everything = everything
        self.members: dict[int, int] = {}  # pid -> start time
        self.helpers: set[int] = set()  # futextrace's own children
        self._ancestry = procfs.read_lineage(os.getpid())
        self._chosen = set(selection.pids)
        self._rules: Sequence[Rule] = selection.rules
        self._rules_checked = time.monotonic()
        # Chosen or descended, but futextrace or above it: only their children are members.
        self._conduits: set[int] = set()
        self._sessions: dict[int, int] = {}  # those that a member began, and its tree
        self._trees: dict[int, int] = {}  # member -> the topmost member that it descends from
        self._command: int | None = None
        # They can come to the reaper or match a rule, but the job did not start them.
        self._outsiders: set[int] = set()
        self._inherited: set[int] = set()  # children from before an exec: `job & exec futextrace`
        self._shares_reaper = False
        self._hook_sessions: set[int] = set()
        self._departed: set[int] = set()
        self._seen: dict[int, int] = {}  # pid -> inode in /proc, which changes when it is reused

    @classmethod
    def named(cls, specs: Sequence[str]) -> "Job":
        job = cls(",".join(specs), select(specs, procfs.read_lineage(os.getpid())))
        job._inherited = {c for c in procfs.read_children(os.getpid()) if not job.off_limits(c)}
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
        job._command = job._trees[pid] = pid
        if reaper:
            job._conduits.add(reaper)
            # As in `server & exec futextrace record -- client`.
            job._outsiders = {
                other
                for other, stat in procfs.read_all_stats().items()
                if stat.parent == reaper and other != os.getpid() and not is_witness(other)
            }
            job._shares_reaper = bool(job._outsiders)
        return job

    def disown_hook(self, session: int) -> None:
        """What --on-hang leaves behind is known by its session, or else by HOOK_MARK."""
        self._hook_sessions.add(session)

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
            self._trees[pid] = self._trees.get(parent, parent)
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
        self._outsiders &= listed.keys()
        self._inherited &= listed.keys()
        new = self._admit({p: s for p, s in stats.items() if p not in self.members})
        self._chosen.clear()
        if new or self._departed:
            sessions = {_session_of(pid) for pid in self.members}
            self._sessions = {s: tree for s, tree in self._sessions.items() if s in sessions}
            known = self.members.keys() | self._departed
            self._trees = {pid: tree for pid, tree in self._trees.items() if pid in known}
        return new

    def kill(self, stuck: Set[int]) -> tuple[list[int], list[int]]:
        """SIGKILL the trees that hold a `stuck` process, and a command with all that it started.

        One name or cgroup can cover unrelated jobs. Returns the killed, and those that refused.
        """
        killed, refused = [], []
        self.refresh()
        # Asked again, because a process that was first seen during its exec showed no environment.
        for pid in [pid for pid in self.members if self._left_by_hook(pid)]:
            del self.members[pid]
            self._outsiders.add(pid)
        stuck_trees = {self._trees[pid] for pid in stuck if pid in self._trees} | {self._command}
        every_orphan_is_ours = self._command is not None and not self._shares_reaper
        for pid, started in self.members.items():
            if not (every_orphan_is_ours or self._trees[pid] in stuck_trees):
                continue
            try:
                if procfs.read_stat(pid).started == started:
                    os.kill(pid, signal.SIGKILL)
                    killed.append(pid)
            except PermissionError:
                refused.append(pid)
            except OSError:
                continue
        return killed, refused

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
        if self._is_helper(stat) and pid not in self._inherited:
            self.helpers.add(pid)
            return True
        if pid in self._outsiders or stat.parent in self._outsiders:
            self._outsiders.add(pid)
            return True
        if not self._belongs(pid, stat):
            return False
        if self._left_by_hook(pid):
            self._outsiders.add(pid)
        elif self.off_limits(pid):
            self._conduits.add(pid)
        elif not (stat.parent in self._conduits and is_witness(pid)):
            self.members[pid] = stat.started
            new.append(pid)
            self._trees[pid] = self._tree_of(pid, stat)
            if _session_of(pid) == pid:
                self._sessions[pid] = self._trees[pid]
        return True

    def _tree_of(self, pid: int, stat: Stat) -> int:
        if stat.parent in self.members:
            return self._trees[stat.parent]
        return self._sessions.get(_session_of(pid) or 0, pid)

    def _left_by_hook(self, pid: int) -> bool:
        return bool(self._hook_sessions) and (
            _session_of(pid) in self._hook_sessions
            or b"%s=%d" % (HOOK_MARK, os.getpid()) in naming.environment_of(pid)
        )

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
