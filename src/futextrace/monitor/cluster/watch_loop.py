"""`watch`: follow a run's recorders until the job hangs or ends."""

import contextlib
import math
import time
from typing import NamedTuple

from futextrace.model.snapshot import Finding, Snapshot
from futextrace.monitor.cluster.joint_view import JointView
from futextrace.monitor.cluster.metrics import MetricsFile
from futextrace.monitor.hang_watch import HangWatch
from futextrace.monitor.hook import Hook
from futextrace.monitor.interrupts import Interrupts
from futextrace.monitor.record_loop import Display

FRESH = 3.0  # seconds by which a sample may precede the moment at which the hang became due


class WatchOptions(NamedTuple):
    folder: str
    hang_after: float | None = None
    on_hang: str | None = None
    progress: str | None = None
    metrics: str | None = None
    duration: float | None = None


def watch(options: WatchOptions, display: Display) -> Snapshot:
    """Returns what was reported."""
    with contextlib.closing(
        JointView(options.folder, options.hang_after, options.progress)
    ) as view:
        return _Watch(view, options, display).run()


class _Watch:
    def __init__(self, view: JointView, options: WatchOptions, display: Display) -> None:
        self._view, self._options, self._display = view, options, display
        self._interrupts = Interrupts()
        self._rule, self._limit = HangWatch(view.hang_after), view.hang_after
        self._due_since: tuple[frozenset[str], float] | None = None
        self._said: set[str] = set()
        self._metrics = MetricsFile(options.metrics, view) if options.metrics else None

    def run(self) -> Snapshot:
        view, options = self._view, self._options
        view.update()
        self._display.say(f"watching {options.folder}")
        is_due = self._follow()
        snapshot = view.final() if not is_due and view.is_over else view.snapshot
        if self._metrics:
            self._metrics.finish(snapshot)
        try:
            self._display.report(snapshot, None)  # first, since the hook may end this process
        finally:
            if is_due and options.on_hang and not self._interrupts.any():
                if fatal := self._fatal():
                    self._run_hook(options.on_hang, snapshot, fatal[0])
                else:
                    self._display.say("--on-hang was not run: it needs proof, or --hang-after")
        return snapshot

    def _follow(self) -> bool:
        """True if it stopped for a hang."""
        view = self._view
        deadline = time.monotonic() + (self._options.duration or math.inf)
        while not (view.is_over or self._interrupts.any()):
            if self._is_due():
                return True
            if time.monotonic() >= deadline:
                break
            self._tell()
            if self._metrics:
                self._metrics.update(view.snapshot)
            time.sleep(max(0.0, min(view.pause, deadline - time.monotonic())))
            view.update()
        return False

    def _is_due(self) -> bool:
        view, now = self._view, time.monotonic()
        if view.hang_after != self._limit:  # the recorders' own, which is known once they write
            self._rule, self._limit = HangWatch(view.hang_after), view.hang_after
        self._rule.consider(view.snapshot, now)
        awaits_limit = self._options.on_hang and self._limit and not self._fatal()
        if not self._rule.hung or awaits_limit or not view.live:
            self._due_since = None
            return False
        culprits = frozenset(view.snapshot.findings[0].culprits)
        if self._due_since is None or self._due_since[0].isdisjoint(culprits):
            self._due_since = culprits, now
        # Recorders sample at their own times, so there may never be a moment when all are recent.
        return all(feed.sampled_at >= self._due_since[1] - FRESH for feed in view.live)

    def _fatal(self) -> list[Finding]:
        """The rule for a kill is about the whole job. Only proof does without a part of it."""
        return [f for f in self._rule.fatal if self._view.whole or f.confidence == "proven"]

    def _tell(self) -> None:
        """Each thing once for as long as it lasts, since no report may come for days."""
        view, snapshot = self._view, self._view.snapshot
        heard = {feed.started.host for feed in view.missing if feed.heard is not None}
        news = [f"{each.node} {each.text}" for each in snapshot.suspects if each.node in heard][:8]
        news += view.problems
        if snapshot.verdict == "hung" and self._options.on_hang:
            if not view.whole and not view.lagging:
                news.append("the job looks hung, but --on-hang needs samples of every rank")
            elif self._rule.unmeasured:
                news.append(
                    "the job looks hung, but whether it advances cannot be measured, so --on-hang"
                    " is not run. Name its log with --progress."
                )
        if self._metrics and (problem := self._metrics.problem):
            news.append(problem)
        for text in news:
            if text not in self._said:
                self._display.say(text)
        self._said = set(news)

    def _run_hook(self, command: str, snapshot: Snapshot, finding: Finding) -> None:
        try:
            hook = Hook(command, snapshot, finding, self._options.folder)
        except OSError as error:
            self._display.say(f"cannot run --on-hang: {error.strerror}")
            return
        if problem := hook.wait(self._interrupts.any):
            self._display.say(problem)
