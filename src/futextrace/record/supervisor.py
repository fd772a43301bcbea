"""The process that the caller of `record -- CMD` waits for.

The recorder is its child, and the command is the recorder's. It inherits the command when the
recorder ends, however that happens, so not even a crash in a native library costs the job.
"""

import contextlib
import ctypes
import os
import resource
import select
import signal
import subprocess
import time
from typing import NoReturn

from futextrace.record import naming
from futextrace.tracee import procfs

HUNG = 3  # the recorder's exit status that is passed on without waiting for the command
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_WITNESS_MARK = b"FUTEXTRACE_SIGNAL_WITNESS"
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}
PASSED_ON = STOP_SIGNALS | {
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
    signal.SIGURG,
    signal.SIGXCPU,
    signal.SIGABRT,
    signal.SIGPWR,
    signal.SIGIO,
    signal.SIGPROF,
    signal.SIGVTALRM,
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
_SUSPENDING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_HEARD = PASSED_ON | _SUSPENDING | {signal.SIGCONT}


def is_witness(pid: int) -> bool:
    return naming.environment_of(pid) == [_WITNESS_MARK + b"=1"]


def stderr_has_room() -> bool:
    waiting = select.poll()
    waiting.register(2, select.POLLOUT)
    return waiting.poll(0) == [(2, select.POLLOUT)]


def complain(line: bytes) -> None:
    """One short line, unless a full pipe or a paused terminal would make us wait."""
    if stderr_has_room():
        with contextlib.suppress(OSError):
            os.write(2, line)


def die_with_parent(parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


class Supervised:
    """Making one forks. Only the child, which is to be the recorder, returns."""

    def __init__(self) -> None:
        self.supervisor = os.getpid()
        self._inherited = _inherited_descriptors()
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, statuses are lost
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _HEARD | {signal.SIGCHLD})
        listening, self._telling = os.pipe()
        # The recorder waits until the witness has started, or it would take it for an orphan.
        waiting, ready = os.pipe()
        if recorder := os.fork():
            os.close(self._telling)
            _let_go_of(self._inherited)
            supervisor = _Supervisor(recorder, listening)
            os.close(ready)
            supervisor.run()
        die_with_parent(self.supervisor)
        os.close(ready)
        os.read(waiting, 1)
        os.close(waiting)
        os.close(listening)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def announce(self, command: int) -> None:
        """From now on signals go to this process, and its status is the wrapper's."""
        os.write(self._telling, str(command).encode())
        _let_go_of(self._inherited)

    def exit_hangs_up(self) -> bool:
        """Whether the kernel would send the job SIGHUP if the wrapper exited now.

        It does when a terminal's session leader exits, and when a process group that has a stopped
        member loses its last parent in the session.
        """
        stats, group, session = procfs.read_all_stats(), os.getpgrp(), os.getsid(0)
        wrapper = stats[self.supervisor]
        if session == self.supervisor:
            return wrapper.terminal_group != -1
        try:
            anchors = os.getpgid(wrapper.parent) != group and os.getsid(wrapper.parent) == session
        except OSError:
            return False
        return anchors and any(s.group == group and s.state == "T" for s in stats.values())


def _inherited_descriptors() -> list[int]:
    """All that the command will get, except standard error, where the report goes."""
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor != 2 and os.get_inheritable(descriptor):
                found.append(descriptor)
    return found


def _let_go_of(descriptors: list[int]) -> None:
    """A copy would keep a pipe open, or a file locked, after the command has closed it."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(null, descriptor)
    os.close(null)


class _Witness:
    """An idle process beside the command. A signal that it gets too was sent to the whole group
    or cgroup, by a terminal or a launcher, and so the command has had it already.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):
            # It inherits the blocked signals, and ends when its input does.
            self._process = subprocess.Popen(
                ["cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={_WITNESS_MARK: b"1"},
            )

    def pending(self) -> set[int]:
        try:
            status = procfs.read_text(f"/proc/{self._process.pid}/status") if self._process else ""
            bits = int(status.partition("\nShdPnd:")[2].split()[0], 16)
        except (OSError, IndexError):
            return set()
        return {number for number in _HEARD if bits >> (number - 1) & 1}

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


class _Supervisor:
    def __init__(self, recorder: int, listening: int) -> None:
        self._recorder = recorder
        self._listening = listening
        os.set_blocking(listening, False)
        self._command: int | None = None
        self._statuses: dict[int, int] = {}
        self._witness = _Witness()
        self._shared: set[int] = set()
        self._stopped_command = self._undid_stop = False

    def run(self) -> NoReturn:
        while True:
            received = signal.sigwaitinfo(_HEARD | {signal.SIGCHLD})
            if received.si_signo in _SUSPENDING:
                self._suspend(received.si_signo, received.si_pid)
            elif received.si_signo != signal.SIGCHLD:
                self._pass_on(received.si_signo, received.si_pid)
            elif (status := self._reap()) is not None:
                self._witness.close()
                _end_like(status)

    def _learn_command(self) -> None:
        if self._command is None:
            with contextlib.suppress(BlockingIOError, ValueError):
                self._command = int(os.read(self._listening, 16))

    def _reap(self) -> int | None:
        """The status to end with, once there is one."""
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                self._learn_command()
                if child[0] in (self._recorder, self._command):
                    self._statuses[child[0]] = child[1]
                if child[0] == self._recorder and self._command and os.WIFSIGNALED(child[1]):
                    complain(b"futextrace: the recorder was killed; the command runs on\n")
        recorded = self._statuses.get(self._recorder)
        if recorded is None or self._command is None or os.waitstatus_to_exitcode(recorded) == HUNG:
            return recorded
        if self._command not in self._statuses:
            try:
                os.waitid(os.P_PID, self._command, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            except ChildProcessError:  # the recorder gave up before it had released the command
                return recorded
        return self._statuses.get(self._command)

    def _suspend(self, number: int, sender: int) -> None:
        """Stop with the command, as its caller expects."""
        # Left pending until then, so that the kernel drops it if SIGCONT comes first.
        os.kill(os.getpid(), number)
        self._pass_on(number, sender)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        signal.pthread_sigmask(signal.SIG_BLOCK, {number})

    def _pass_on(self, number: int, sender: int) -> None:
        time.sleep(0.03)  # for a sender that goes through the processes one by one
        if pending := self._witness.pending():
            self._shared |= pending
            replaced, self._witness = self._witness, _Witness()
            replaced.close()
        shared = number in self._shared
        self._shared.discard(number)
        if number in _SUSPENDING:
            if number not in signal.sigpending():
                return
        elif shared:
            signal.sigtimedwait({number}, 0)  # `timeout` signals its child, and then the group
        self._learn_command()
        command = self._command
        if command and command not in self._statuses and sender != command:
            with contextlib.suppress(OSError):
                # A stop that we passed on may have arrived after the group's SIGCONT.
                # So may a SIGCONT that we passed on, after the group's next stop.
                undoes = number == signal.SIGCONT and self._stopped_command
                redoes = number in _SUSPENDING and self._undid_stop
                if undoes or redoes or not shared or os.getpgid(command) != os.getpgrp():
                    os.kill(command, number)
                    if number == signal.SIGCONT or number in _SUSPENDING:
                        self._stopped_command = number in _SUSPENDING
                        stop_is_next = not _SUSPENDING.isdisjoint(signal.sigpending())
                        self._undid_stop = number == signal.SIGCONT and stop_is_next
        stops = number in (*STOP_SIGNALS, signal.SIGCONT) or command is None
        if stops and not shared and self._recorder not in self._statuses:
            os.kill(self._recorder, number)


def _end_like(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or this core would replace the job's
        with contextlib.suppress(OSError, ValueError):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
        os.kill(os.getpid(), number)
        os._exit(128 + number)  # pid 1 cannot be killed from inside
    os._exit(os.WEXITSTATUS(status))
