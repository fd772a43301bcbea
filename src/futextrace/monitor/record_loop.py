"""One recording, from the attach to the report."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from typing import Literal, Protocol

from futextrace.model.errors import FutextraceError
from futextrace.model.snapshot import Finding, Snapshot
from futextrace.monitor.hang_watch import HangWatch
from futextrace.monitor.interrupts import Interrupts
from futextrace.monitor.options import RecordingOptions, StopOptions
from futextrace.monitor.recorder import Recorder
from futextrace.record.command import CannotStart, original_environment
from futextrace.record.job import HOOK_MARK
from futextrace.record.schedule import CONFIRM_AFTER
from futextrace.record.supervisor import PASSED_ON, STOP_SIGNALS, Supervised
from futextrace.record.user import invoking_user
from futextrace.tracee.ranks import is_launched

_GRACE = 2.0  # for a command to end by itself after Ctrl-C or SIGTERM
_HOOK_PATIENCE = 600.0  # before --kill goes ahead without waiting for --on-hang
_SECOND_OPINION = 5.0  # beyond --hang-after, for a finding to be as sure again after --on-hang


Outcome = Literal["hung", "not hung", "failed"]


class Display(Protocol):
    """Where a recording's messages go."""

    def say(self, text: str) -> None: ...

    def status(self, recorder: Recorder) -> None:
        """Called several times a second, until `clear_status`."""

    def clear_status(self) -> None: ...

    def report(self, snapshot: Snapshot, saved: str | None) -> None: ...

    def bug(self, error: Exception) -> None:
        """An unexpected error, which must not end the command."""


def record(
    options: RecordingOptions, stop: StopOptions, display: Display, supervised: Supervised | None
) -> Outcome:
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:  # until it begins, leave no empty trace
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    supervisor = supervised.supervisor if supervised else None
    recorder = Recorder.from_options(options, always_save=True, supervisor=supervisor)
    command, leave, cut_short = recorder.command, False, False
    try:
        with recorder:
            recording = _Recording(recorder, stop, options.session.hang_after, display, supervised)
            outcome = recording.run()
            leave, cut_short = recording.leaves_hung_job, recording.reason != "job ended"
    except Exception as error:
        if command is None or not command.released or isinstance(error, CannotStart):
            raise
        if not isinstance(error, FutextraceError):
            display.bug(error)
        display.say(f"the recorder failed, and the command runs on: {error}")
        outcome = "failed"
    if command and not leave:
        command.ended(wait=True)  # some programs ask to be killed when their parent ends
        if outcome == "hung" and cut_short and command.succeeded():
            return "not hung"  # it went on after the recording, so that was no hang
    return outcome


class _Recording:
    def __init__(
        self,
        recorder: Recorder,
        stop: StopOptions,
        hang_after: float | None,
        display: Display,
        supervised: Supervised | None,
    ) -> None:
        self._recorder = recorder
        self._stop = stop
        self._hang_after = hang_after
        self._display = display
        self.reason = ""
        self.leaves_hung_job = False  # the wrapper is not to wait for its command
        # A launcher, or the kernel in a container, ends the job as soon as the wrapper exits.
        self._exit_ends_job = supervised is not None and (
            supervised.supervisor == 1 or is_launched(supervised.supervisor)
        )
        self._supervised = supervised
        self._stopped_at: Snapshot | None = None
        if supervised and recorder.command:
            supervised.announce(recorder.command.pid)
        self._watch = HangWatch(hang_after)
        self._hook: subprocess.Popen[bytes] | None = None
        self._hook_ran = self._diagnosis_failed = False
        self._interrupts = Interrupts(hangup=supervised is None)
        if supervised:  # signals to the whole group are meant for the command
            for number in PASSED_ON - STOP_SIGNALS:
                signal.signal(number, lambda *_: None)
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)

    def run(self) -> Outcome:
        recorder, stop = self._recorder, self._stop
        if notice := recorder.fallback_notice:
            self._display.say(notice)
        recorder.start(self._attached)
        for text in list(recorder.observations.blind_spots)[:3]:  # now, not hours later
            self._display.say(text)
        try:
            reason = self.reason = self._loop()
            if reason != "hang":
                recorder.last_looks(self._interrupts.insistent)
        finally:
            self._display.clear_status()
        looks_again = reason == "hang" and stop.kill and stop.on_hang
        snapshot = recorder.finish(reason, detach=not looks_again)
        for problem in recorder.trace_problems:
            self._display.say(problem)
        if recorder.write_error:
            self._display.say(f"the recording stopped early. {recorder.write_error}")
        try:
            self._display.report(snapshot, recorder.saved)
        finally:
            self._act(snapshot, reason)
        if snapshot.verdict == "hung":
            return "hung"
        return "failed" if recorder.write_error or snapshot.denied else "not hung"

    def _attached(self) -> None:
        recorder = self._recorder
        self._display.say(
            f"recording {recorder.job.label} to {recorder.saved} ({recorder.session.backend})"
        )

    def _loop(self) -> str:
        """Record until there is a reason to stop, and return it."""
        recorder, stop = self._recorder, self._stop
        # The last looks are part of the duration.
        deadline = recorder.began + (stop.duration or float("inf")) - sum(CONFIRM_AFTER)
        grace = _GRACE if recorder.command else 0.0
        while not (reason := recorder.ended):
            interrupted = self._interrupts.first_at
            if interrupted is not None and time.monotonic() - interrupted >= grace:
                return "interrupted"
            if time.monotonic() >= deadline:
                return "duration"
            if recorder.step() and (stop.until_hang or stop.on_hang) and self._judge():
                return "hang"
            if self._hook:
                self._hook.poll()
            self._display.status(recorder)
        return reason

    def _judge(self) -> bool:
        """True if the recording should stop."""
        watch, stop = self._watch, self._stop
        try:
            snapshot = self._recorder.snapshot()
        except Exception as error:  # the trace is still worth having: a later release can read it
            if not self._diagnosis_failed:
                self._diagnosis_failed = True
                self._display.clear_status()
                self._display.say(f"the diagnosis failed, and the recording goes on: {error!r}")
            return False
        watch.consider(snapshot, time.monotonic())
        if watch.look_again_in is not None:
            self._recorder.session.request_round(watch.look_again_in)
        awaits_limit = stop.kill and self._hang_after and not watch.may_kill
        if watch.hung and stop.until_hang and not awaits_limit:
            self._stopped_at = snapshot
            return True
        if watch.hung:
            self._run_hook(snapshot)
        elif snapshot.verdict != "hung" and (self._hook is None or self._hook.poll() is not None):
            self._hook_ran = False  # it has recovered, so the next hang is another
        return False

    def _act(self, reported: Snapshot, reason: str) -> None:
        job, stop = self._recorder.job, self._stop
        # The report may show an earlier hang, whose processes have been ended since.
        snapshot = self._stopped_at or reported
        hung = reported.verdict == "hung" and snapshot.ending is None
        if hung:
            self._run_hook(snapshot)
        self._await_hook()
        if not hung or not job.alive():
            return
        if stop.kill and reason == "hang" and self._watch.may_kill:
            self._kill(snapshot)
            return
        if stop.kill:
            self._display.say(
                "the job was not killed: --kill acts only on proof, or after --hang-after,"
                " and never on a stopped process"
            )
        proven = snapshot.findings[0].confidence == "proven"
        self.leaves_hung_job = not self._interrupts.any() and (
            reason == "hang" or (reason == "duration" and (proven or not self._exit_ends_job))
        )
        if self.leaves_hung_job and self._exit_ends_job:
            self._display.say(
                "exiting with 3, so the launcher or the container may now end the job"
            )
            return
        if self.leaves_hung_job and self._supervised and self._supervised.exit_hangs_up():
            self.leaves_hung_job = False
            self._display.say(
                "waiting for the command, since exiting would make the kernel send it SIGHUP"
            )
        if not (stop.kill or job.everything):
            self._display.say(
                f"the job is still there, for a debugger: {_listed(list(job.members))}"
            )

    def _kill(self, snapshot: Snapshot) -> None:
        job = self._recorder.job
        present = self._look_again() if self._stop.on_hang else snapshot
        if self._interrupts.any():
            self._display.say("the job was not killed: futextrace was interrupted")
            return
        if present is None:
            self._display.say(
                "the job was not killed: after --on-hang it is no longer stuck as it was"
            )
            return
        ids = (id for finding in self._watch.fatal for id in (*finding.culprits, *finding.victims))
        killed, refused = job.kill({present.threads[id].pid for id in ids if id in present.threads})
        if refused:
            self._display.say(f"no right to kill {_listed(refused)}")
        if spared := [pid for pid in job.members if pid not in {*killed, *refused}]:
            self._display.say(f"left alone, as no part of the hang: {_listed(spared)}")
        if killed:
            self._display.say(
                f"killed {_listed(killed)}" if spared or refused else "killed the job"
            )
        self.leaves_hung_job = True

    def _look_again(self) -> Snapshot | None:
        """The job, if it may still be killed: it may have gone on while the hook ran."""
        recorder, watch = self._recorder, self._watch
        before = _culprits(watch.fatal)
        recorder.last_looks(self._interrupts.any)
        # A debugger in the hook wakes every thread, and so starts --hang-after's clock again.
        deadline = time.monotonic() + (self._hang_after or 0) + _SECOND_OPINION
        while recorder.job.alive() and not self._interrupts.any():
            snapshot = recorder.snapshot()
            watch.consider(snapshot, time.monotonic())
            if before & _culprits(watch.fatal):
                return snapshot
            if not before & _culprits(snapshot.findings) or time.monotonic() > deadline:
                break
            recorder.look(1.0, self._interrupts.any)
        return None

    def _run_hook(self, snapshot: Snapshot) -> None:
        if self._hook_ran or not self._stop.on_hang:
            return
        self._hook_ran = True
        self._display.clear_status()
        user, finding = invoking_user(), snapshot.findings[0]
        pids = {snapshot.threads[c].pid: None for c in finding.culprits if c in snapshot.threads}
        # In the environment and never in the command: the job chooses its own names.
        facts = {
            HOOK_MARK: str(os.getpid()),
            b"FUTEXTRACE_TRACE": os.path.abspath(self._recorder.saved or ""),
            b"FUTEXTRACE_PIDS": " ".join(map(str, pids)),
            b"FUTEXTRACE_KIND": finding.kind,
            b"FUTEXTRACE_SUMMARY": finding.summary.replace("\0", "")[:4096],
        }
        try:
            self._hook = subprocess.Popen(
                self._stop.on_hang,
                shell=True,
                stdin=subprocess.DEVNULL,
                stdout=2,  # standard output is the report's, or the command's
                env=original_environment(user) | {k: os.fsencode(v) for k, v in facts.items()},
                user=user.uid if user else None,
                group=user.gid if user else None,
                extra_groups=user.groups if user else None,
                start_new_session=True,
            )
            self._recorder.job.disown_hook(self._hook.pid)
        except OSError as error:
            self._display.say(f"cannot run --on-hang: {error.strerror}")

    def _await_hook(self) -> None:
        deadline, interrupts = time.monotonic() + _HOOK_PATIENCE, self._interrupts.count
        while self._hook and self._hook.poll() is None:
            if time.monotonic() > deadline or self._interrupts.count > interrupts:
                self._display.say("--on-hang is still running")
                return
            time.sleep(0.05)
        if self._hook and self._hook.returncode:
            self._display.say(f"--on-hang ended with status {self._hook.returncode}")


def _culprits(findings: Iterable[Finding]) -> set[str]:
    return {culprit for finding in findings for culprit in finding.culprits}


def _listed(pids: list[int]) -> str:
    return "pid " + " ".join(map(str, sorted(pids)[:8])) + (" ..." if len(pids) > 8 else "")
