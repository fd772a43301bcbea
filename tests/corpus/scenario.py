"""A scenario is a way to run a job, and the right answer about it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

TRACES = Path(__file__).with_name("traces")

HUNG = ("hung",)
NOT_HUNG = ("running", "idle", "unknown", "busy", "stalled")
ANY_VERDICT = (*HUNG, *NOT_HUNG)
QUIET = ("idle", "running")

DEADLOCK, ABANDONED, BLOCKED = "deadlock", "abandoned-wait", "blocked-holder"
LOST, MISMATCH, GPU_STALL = "lost-message", "collective-mismatch", "gpu-stall"


@dataclass(frozen=True)
class Answer:
    """What is left empty is not judged. From `kinds` to `edges`, it is about the first finding.

    A job whose `verdicts` leave out "hung" must not be hung at any moment of its recording.
    """

    verdicts: Sequence[str]
    kinds: Sequence[str] = ()  # any one of them
    culprits: Sequence[str] = ()  # functions, each on some culprit's stack
    victims: Sequence[str] = ()
    involved: Sequence[str] = ()  # on a culprit's stack or a victim's
    innocents: Sequence[str] = ()  # on no culprit's stack
    bystanders: Sequence[str] = ()  # on no stack at all
    confidence: str | None = None
    stage: str | None = None
    summary: Sequence[str] = ()  # pieces of text; one that starts with ^ must come first
    advice: str | None = None  # the gist of the fix, as a pattern
    edges: Sequence[str] = ()  # kinds of resource
    findings: int | None = None  # how many there are
    says: Sequence[str] = ()  # patterns in the default text report
    checks: Sequence[
        Callable
    ] = ()  # each is given the JSON report, and returns true if it is right
    history: Sequence[Callable] = ()  # the same, given the snapshots of every quarter second


def hung(kind, *culprits, **more):
    return Answer(**{"verdicts": HUNG, "kinds": (kind,), "culprits": culprits} | more)


def healthy(verdicts=NOT_HUNG, **more):
    return Answer(verdicts, **more)


@dataclass(frozen=True)
class Scenario:
    name: str
    run: Callable | None  # is given a `Take`; None if it is never recorded again
    answer: Answer
    hang_after: Mapping[float, Answer] = field(default_factory=dict)
    ebpf: bool = False
    alone: bool = False  # it keeps cores busy, so nothing is recorded beside it
    in_ci: bool = False  # `./dev test` also runs it live
    borrows: Sequence[str] = ()  # the traces of another scenario, in place of its own

    @property
    def traces(self):
        """NAME.ftx, or NAME@N.ftx for a job with several recorders."""
        if self.borrows:
            return [TRACES / f"{name}.ftx" for name in self.borrows]
        several = (name for name in os.listdir(TRACES) if name.startswith(f"{self.name}@"))
        return [TRACES / name for name in sorted(several) or [f"{self.name}.ftx"]]


def ranks_in(report, role):
    ranks = (thread["rank"] for thread in report.first["threads"] if thread["role"] == role)
    return [rank for rank in ranks if rank is not None]


def resources(report, key):
    """The "kind" or the "label" of what each edge of the first finding waits on."""
    return [edge["resource"][key] for edge in report.first["edges"]]


def blind_spot(words):
    return lambda report: any(words in spot for spot in report["blind_spots"])


def measured_still(snapshots):
    """Only such time can end a job."""
    return snapshots[-1].standstill >= 2


def never_measured_still(snapshots):
    """Work may look just the same."""
    return not any(snapshot.standstill for snapshot in snapshots if snapshot.findings)
