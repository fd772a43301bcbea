"""The --on-hang command."""

import os
import subprocess
import time
from collections.abc import Callable, Iterable

from futextrace.model.snapshot import Finding, Snapshot
from futextrace.record.command import original_environment
from futextrace.record.job import HOOK_MARK
from futextrace.record.supervisor import stderr_has_room
from futextrace.record.user import invoking_user

_PATIENCE = 600.0
_MAX_WORDS = 1000  # the kernel refuses a variable of over 128 KiB


class Hook:
    """Making one starts it, in a session of its own. Raises OSError."""

    def __init__(self, command: str, snapshot: Snapshot, finding: Finding, trace: str | None):
        user = invoking_user()
        culprits = [snapshot.threads[id] for id in finding.culprits if id in snapshot.threads]
        # In the environment and never in the command: the job chooses its own names.
        facts = {
            HOOK_MARK: str(os.getpid()),
            b"FUTEXTRACE_TRACE": os.path.abspath(trace) if trace else "",
            b"FUTEXTRACE_PIDS": _words(thread.pid for thread in culprits if thread.pid),
            b"FUTEXTRACE_HOSTS": _words(thread.host.replace("\0", "") for thread in culprits),
            b"FUTEXTRACE_RANKS": _words(finding.culprit_ranks),
            b"FUTEXTRACE_KIND": finding.kind,
            b"FUTEXTRACE_SUMMARY": finding.summary.replace("\0", "")[:4096],
        }
        # Standard output is the report's, or the command's. A full pipe would stop it at an `echo`.
        output = 2 if stderr_has_room() else subprocess.DEVNULL
        self._process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=original_environment(user) | {k: os.fsencode(v) for k, v in facts.items()},
            user=user.uid if user else None,
            group=user.gid if user else None,
            extra_groups=user.groups if user else None,
            start_new_session=True,
        )
        self.pid = self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self, cut_short: Callable[[], bool]) -> str | None:
        """What went wrong with it, if anything did."""
        deadline = time.monotonic() + _PATIENCE
        while self.running:
            if time.monotonic() > deadline or cut_short():
                return "--on-hang is still running"
            time.sleep(0.05)
        status = self._process.returncode
        return f"--on-hang ended with status {status}" if status else None


def _words(values: Iterable[object]) -> str:
    return " ".join(map(str, list(dict.fromkeys(values))[:_MAX_WORDS]))
