"""The watcher's view as a file for node_exporter's textfile collector."""

import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, get_args

from prometheus_client import CollectorRegistry, write_to_textfile
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from futextrace.model.errors import FutextraceError
from futextrace.model.snapshot import Snapshot, Verdict
from futextrace.monitor.cluster.joint_view import JointView
from futextrace.record.pauses import start_thread

_EVERY = 5.0
_PATIENCE = 1.0
_OPENING = b"# HELP futextrace_"
_MOST_SERIES = 64  # of ranks or nodes, since each is kept for as long as Prometheus keeps any


class MetricsFile:
    """Renewed by a thread, so that a dead mount cannot stop the watch."""

    def __init__(self, path: str, view: JointView) -> None:
        self.problem: str | None = None
        self._path, self._view = path, view
        self._idle = threading.Event()
        self._idle.set()
        self._due, self._verdict = 0.0, ""
        _check_replaceable(path)
        _Metrics(view, view.snapshot).write(path)

    def update(self, snapshot: Snapshot) -> None:
        is_due = time.monotonic() >= self._due or snapshot.verdict != self._verdict
        if is_due and self._idle.is_set():
            self._due, self._verdict = time.monotonic() + _EVERY, snapshot.verdict
            self._idle.clear()
            start_thread(partial(self._write, _Metrics(self._view, snapshot)))

    def finish(self, snapshot: Snapshot) -> None:
        self._idle.wait(_PATIENCE)
        self._due = 0.0
        self.update(snapshot)
        self._idle.wait(_PATIENCE)

    def _write(self, metrics: "_Metrics") -> None:
        try:
            metrics.write(self._path)
            self.problem = None
        except FutextraceError as error:
            self.problem = f"{error.cause} The watch goes on."
        finally:
            self._idle.set()


class _Metrics(Collector):
    def __init__(self, view: JointView, snapshot: Snapshot) -> None:
        # The collector refuses two files that hold the same series.
        self._folder = os.fsencode(os.path.abspath(view.folder.path)).decode(errors="replace")
        self._snapshot = snapshot
        live, missing = len(view.live), len(view.missing)
        ended = len(view.folder.run) - live - missing
        self._recorders = {"live": live, "missing": missing, "ended": ended}

    def write(self, path: str) -> None:
        registry = CollectorRegistry(auto_describe=False)
        registry.register(self)
        try:
            write_to_textfile(path, registry)
        except OSError as error:
            remedy = "Name a file in a folder that you can write to with --metrics."
            raise FutextraceError(f"Cannot write {path}: {error.strerror}.", remedy) from error

    def collect(self) -> Iterator[GaugeMetricFamily]:
        snapshot = self._snapshot
        hung = snapshot.verdict == "hung"
        yield self._gauge("hung", "1 if the verdict is hung.", {(): hung})
        verdicts = {(each,): each == snapshot.verdict for each in get_args(Verdict)}
        yield self._gauge("verdict", "1 for the present verdict.", verdicts, "verdict")
        still = {(): snapshot.standstill}
        yield self._gauge("standstill_seconds", "How long the whole job was measured still.", still)
        findings = Counter((each.kind, each.confidence) for each in snapshot.findings)
        yield self._gauge(
            "findings", "How many findings there are.", findings, "kind", "confidence"
        )
        ranks = snapshot.findings[0].culprit_ranks[:_MOST_SERIES] if hung else ()
        blamed = {(str(rank),): 1 for rank in ranks}
        yield self._gauge("culprit_rank", "1 for each rank that a hang is laid to.", blamed, "rank")
        nodes = {(each.node,): 1 for each in snapshot.suspects[:_MOST_SERIES]}
        yield self._gauge("suspect_node", "1 for each node with a missing recorder.", nodes, "node")
        recorders = {(state,): count for state, count in self._recorders.items()}
        yield self._gauge("recorders", "How many recorders the run has.", recorders, "state")
        now = {(): time.time()}
        yield self._gauge("last_update_timestamp_seconds", "When this file was written.", now)

    def _gauge(
        self, name: str, meaning: str, values: Mapping[Any, float], *labels: str
    ) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"futextrace_{name}", meaning, labels=("folder", *labels))
        for key, value in values.items():
            family.add_metric((self._folder, *key), float(value))
        return family


def _check_replaceable(path: str) -> None:
    """The file is replaced by a rename, so it must not be a device, a link or someone's data."""
    try:
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as file:
                if file.read(len(_OPENING)) in (b"", _OPENING):
                    return
    except OSError:
        return  # writing it gives the reason
    raise FutextraceError(
        f"{path} exists, and does not hold futextrace's metrics.", "Name another with --metrics."
    )
