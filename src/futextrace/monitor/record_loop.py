"""One recording, from the attach to the report."""

import signal
import sys
import time
from collections.abc import Iterable
from typing import Literal, Protocol

from futextrace.model.errors import FutextraceError
from futextrace.model.snapshot import Finding, Snapshot
from futextrace.monitor.hang_watch import HangWatch
from futextrace.monitor.hook import Hook
from futextrace.monitor.interrupts import Interrupts
from futextrace.monitor.options import RecordingOptions, StopOptions
from futextrace.monitor.recorder import Recorder
from futextrace.record.command import CannotStart
from futextrace.record.schedule import CONFIRM_AFTER
from futextrace.record.supervisor import PASSED_ON, STOP_SIGNALS, Supervised
from futextrace.tracee.ranks import is_launched

_GRACE = 2.0  # for a command to end by itself after Ctrl-C or SIGTERM
_LOOK_AGAIN_AFTER = 0.25
_UNWRITTEN_FOR = 60.0  # after which a recording that has no other end or purpose gives up
_SECOND_OPINION = 5.0  # beyond --hang-after, for a finding to be as sure again after --on-hang
_UNMEASURED = (
    "--hang-after has passed, but a thread spins or loops with no counter to tell work from a hang,"
    " so time alone will not end the job; name its log or checkpoint with --progress"
)
_NO_STANDSTILL = (
    "a thread is stuck, but the job is paused or other parts of it still move, so --kill waits;"
    " to go by its log or checkpoint instead, name that with --progress"
)

Outcome = Literal["hung", "not hung", "failed"]


class Display(Protocol):
    """Where a recording's messages go. None of its methods waits long for a reader."""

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
        self._hook: Hook | None = None
        self._hook_ran = False
        self._said: set[str] = set()
        self._unwritten_since: float | None = None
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
        snapshot = recorder.finish(reason, detach=not (reason == "hang" and stop.kill))
        for problem in recorder.trace_problems:
            self._display.say(problem)
        if recorder.write_error:
            self._display.say(f"the trace is not whole. {recorder.write_error}")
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
            if self._unwritten_for() > _UNWRITTEN_FOR and stop == StopOptions():
                return "disk full"
            if self._hook and not self._hook.running:
                self._end_hook()
            self._display.status(recorder)
        return reason

    def _unwritten_for(self) -> float:
        """For how long the trace has lagged behind. It says when that begins and ends."""
        error, since = self._recorder.write_error, self._unwritten_since
        if error and since is None:
            self._unwritten_since = time.monotonic()
            self._say(f"recording to memory until the trace can be written again. {error}")
        elif not error and since is not None:
            self._unwritten_since = None
            self._say("the trace is being written again")
        return time.monotonic() - since if error and since is not None else 0.0

    def _say(self, text: str) -> None:
        self._display.clear_status()
        self._display.say(text)

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(text)

    def _consider(self) -> Snapshot | None:
        """Show the latest round to the watch. None if it could not be diagnosed."""
        recorder, watch = self._recorder, self._watch
        try:
            snapshot = recorder.snapshot()
        except Exception as error:  # the trace is still worth having: a later release can read it
            self._say_once(f"the diagnosis failed, and the recording goes on: {error!r}")
            return None
        watch.consider(snapshot, recorder.observations.last_round)
        if watch.look_again_in is not None:
            recorder.session.request_round(watch.look_again_in)
        return snapshot

    def _should_stop(self) -> bool:
        watch, stop = self._watch, self._stop
        if self._hang_after and (stop.kill or (self._exit_ends_job and watch.by_time_alone)):
            return stop.until_hang and watch.may_kill
        # A guess is enough for a report, as long as nothing can come of it for the job.
        harmless = not (stop.kill or stop.on_hang or self._exit_ends_job)
        return stop.until_hang and (watch.hung or (harmless and watch.unmeasured))

    def _judge(self) -> bool:
        """True if the recording should stop."""
        watch, stop = self._watch, self._stop
        snapshot = self._consider()
        hook_is_due = watch.hung and stop.on_hang and not self._hook_ran
        if snapshot and (hook_is_due or self._should_stop()):
            # That round may have been of part of the job, or of the moment before a pause.
            self._recorder.look(_LOOK_AGAIN_AFTER, self._interrupts.any)
            snapshot = self._consider()
        if snapshot is None:
            return False
        if self._should_stop():
            self._stopped_at = snapshot
            return True
        if watch.unmeasured:
            self._say_once(_UNMEASURED)
        elif watch.hung and stop.kill and not snapshot.standstill:
            self._say_once(_NO_STANDSTILL)
        if watch.hung:
            self._run_hook(snapshot)
        elif snapshot.verdict != "hung" and self._hook is None:
            self._hook_ran = False  # it has recovered, so the next hang is another
        return False

    def _act(self, reported: Snapshot, reason: str) -> None:
        job, stop = self._recorder.job, self._stop
        # The report may show an earlier hang, whose processes have been ended since.
        snapshot = self._stopped_at or reported
        hung = reported.verdict == "hung" and snapshot.ending is None
        if self._stopped_at is None:
            self._watch.consider(snapshot, self._recorder.observations.last_round)
        if hung and self._watch.suspects:
            self._run_hook(snapshot)
        self._end_hook()
        if not hung or not job.alive():
            return
        if stop.kill and reason == "hang" and self._watch.may_kill:
            self._kill()
            return
        if stop.kill:
            self._display.say(
                "the job was not killed: --kill acts only on proof, or after --hang-after of"
                " measured stillness, and never on a stopped process"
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

    def _kill(self) -> None:
        job = self._recorder.job
        present = self._look_again()
        if self._interrupts.any():
            self._display.say("the job was not killed: futextrace was interrupted")
            return
        if present is None:
            self._display.say("the job was not killed: it is no longer stuck as it was")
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
        """The job, if it may still be killed: it may have gone on since the report was made."""
        recorder, watch = self._recorder, self._watch
        before = _culprits(watch.fatal)
        if self._stop.on_hang:
            recorder.last_looks(self._interrupts.any)
        else:
            recorder.look(0.0)
        # A debugger in the hook wakes every thread, and so starts --hang-after's clock again.
        deadline = time.monotonic() + (self._hang_after or 0) + _SECOND_OPINION
        while recorder.job.alive() and not self._interrupts.any():
            snapshot = recorder.snapshot()
            watch.consider(snapshot, recorder.observations.last_round)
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
        recorder = self._recorder
        recorder.settle()
        try:
            self._hook = Hook(self._stop.on_hang, snapshot, self._watch.suspects[0], recorder.saved)
            recorder.job.disown_hook(self._hook.pid)
        except OSError as error:
            self._display.say(f"cannot run --on-hang: {error.strerror}")

    def _end_hook(self) -> None:
        hook, self._hook, interrupts = self._hook, None, self._interrupts.count
        if hook and (problem := hook.wait(lambda: self._interrupts.count > interrupts)):
            self._say(problem)


def _culprits(findings: Iterable[Finding]) -> set[str]:
    return {culprit for finding in findings for culprit in finding.culprits}


def _listed(pids: list[int]) -> str:
    return "pid " + " ".join(map(str, sorted(pids)[:8])) + (" ..." if len(pids) > 8 else "")
