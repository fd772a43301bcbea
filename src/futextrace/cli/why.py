"""`futextrace why`: diagnose a job that is already stuck."""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from futextrace.cli import arguments as shared
from futextrace.cli.output import exit_status, print_report, say

if TYPE_CHECKING:
    from futextrace.model.snapshot import Snapshot

_LEAST_GAP = 0.21  # between looks, for a thread to count as blocked


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    summary = "explain a job that is already stuck"
    parser = subparsers.add_parser("why", help=summary, description=f"{summary}; needs no eBPF")
    shared.add_job(parser, required=True)
    parser.add_argument(
        "--window",
        type=shared.duration,
        metavar="S",
        help="watch for this long, or less once a hang is proven or older than --hang-after"
        " (default: 3, or what --hang-after needs)",
    )
    shared.add_sampling(parser)
    shared.add_report(parser)


def look_times(window: float) -> Iterator[float]:
    """Seconds after the first look: soon, to prove a hang early, and then further apart."""
    at = 0.25
    while at < window - _LEAST_GAP:
        yield at
        at = {0.25: 0.6, 0.6: 1.05, 1.05: 2.0}.get(at) or at + min(5.0, max(1.0, window / 10))
    yield window


def is_settled(snapshot: Snapshot, hang_after: float | None) -> bool:
    """Whether more looks would add nothing: the hang is proven, or already old enough."""
    if not snapshot.findings:
        return False
    first = snapshot.findings[0]
    overdue = hang_after is not None and (first.still_for or 0) >= hang_after
    return first.confidence == "proven" or (snapshot.verdict == "hung" and overdue)


def run(arguments: argparse.Namespace) -> int:
    from futextrace.record.footprint import collect_rarely
    from futextrace.tracee import sandbox

    collect_rarely()
    sandbox.warm_up()  # the unwinder's worker starts while the rest is imported
    from futextrace.cli.interrupts import Interrupts
    from futextrace.cli.recorder import Recorder, open_writer
    from futextrace.record.job import Job
    from futextrace.record.session import Options

    window = arguments.window or max(3.0, (arguments.hang_after or 0) + 0.5)
    job = Job.named(arguments.job)
    interrupts = Interrupts()
    writer = open_writer(arguments.output, force=arguments.force)
    options = Options(
        "ptrace",
        may_stop=not arguments.no_stop,
        hang_after=arguments.hang_after,
        progress=arguments.progress,
    )
    with Recorder(job, writer, options) as recorder:
        recorder.start(will_step=False)
        # From the end of the first round, which reads every library and can be slow.
        began, reason = time.monotonic(), None
        for at in look_times(window):
            recorder.look(max(_LEAST_GAP, began + at - time.monotonic()), interrupts.any)
            reason = "interrupted" if interrupts.any() else recorder.ended
            if reason is None and at < window:  # after the last look there is nothing to cut short
                reason = "hang" if is_settled(recorder.snapshot(), arguments.hang_after) else None
            if reason:
                break
        snapshot = recorder.finish(reason or "duration")
    if recorder.write_error:
        say(str(recorder.write_error))
    print_report(snapshot, arguments, saved=recorder.saved)
    return exit_status(snapshot) or int(recorder.write_error is not None)
