"""`why --nodes`: every node's look at the job, as one diagnosis."""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from futextrace.diagnosis import final_snapshot
from futextrace.model.errors import TraceError, UsageError
from futextrace.model.snapshot import Snapshot, Suspect
from futextrace.monitor.cluster import fan_out, relay
from futextrace.monitor.cluster.fan_out import Answer
from futextrace.monitor.cluster.node_sets import folded
from futextrace.monitor.recorder import expand, trace_owner
from futextrace.trace.output import OutputFile
from futextrace.trace.reader import open_trace
from futextrace.trace.recording import ChunkRecording

_NOT_FOUND = re.compile(
    r"futextrace.*(not found|No such file)|(not found|No such file).*futextrace"
)


@dataclass
class Survey:
    snapshot: Snapshot
    traces: dict[str, bytes] = field(default_factory=dict)  # by node


def survey(
    nodes: Sequence[str],
    prefix: Sequence[str],
    words: Sequence[str],
    timeout: float,
    tell: Callable[[int], None],
) -> Survey:
    """`words` are the arguments of each node's `why`."""

    def commands(node: str) -> list[list[str]]:
        reach = [word.replace("{node}", node) for word in prefix]
        return [[*reach, *program, "why", relay.request(words)] for program in _programs()]

    answers = fan_out.gather(nodes, commands, timeout, tell)
    recordings: dict[str, ChunkRecording] = {}
    failures: dict[str, tuple[str, str]] = {}
    with tempfile.TemporaryDirectory(prefix="futextrace-") as folder:
        for answer in answers:
            if "finished" not in answer.stages or not answer.trace:
                failures[answer.node] = _failure(answer, timeout)
                continue
            try:
                recordings[answer.node] = _opened(answer, Path(folder))
            except TraceError as error:
                failures[answer.node] = "failed", f"sent no usable trace: {error.cause}"
        snapshot = _diagnosis(recordings)
    suspects = tuple(Suspect(node, *failure) for node, failure in failures.items())
    traces = {answer.node: bytes(answer.trace) for answer in answers if answer.node in recordings}
    return Survey(replace(snapshot, suspects=suspects), traces)


def check_output(path: str, nodes: Sequence[str], *, force: bool) -> None:
    """Before the nodes are asked, since a second look may come too late."""
    if path == "-" or (len(nodes) > 1 and "{host}" not in path):
        raise UsageError("Each node has a trace of its own.", "Put {host} in the name after -o.")
    for node in nodes:
        OutputFile(_path_of(path, node), force=force, owner=trace_owner()).remove()


def save(traces: dict[str, bytes], path: str, *, force: bool) -> tuple[str | None, list[str]]:
    """The traces' names, and what went wrong."""
    saved, problems = [], []
    for node, trace in traces.items():
        try:
            with OutputFile(_path_of(path, node), force=force, owner=trace_owner()) as output:
                output.append(trace)
            saved.append(node)
        except TraceError as error:
            problems.append(str(error))
    return _path_of(path, folded(saved)) if saved else None, problems


def _path_of(pattern: str, node: str) -> str:
    return expand(pattern.replace("{host}", node.replace("/", "_")))


def _programs() -> list[list[str]]:
    """This very futextrace, which a shared file system has at the same path; else the node's."""
    script = os.path.abspath(sys.argv[0])
    is_script = os.path.basename(script) == "futextrace" and os.access(script, os.X_OK)
    here = [script] if is_script else [sys.executable, "-m", "futextrace"]
    return [here, ["futextrace"]] if shlex.join(here) == " ".join(here) else [["futextrace"]]


def _opened(answer: Answer, folder: Path) -> ChunkRecording:
    path = folder / _path_of("{host}.ftx", answer.node[-200:])
    with OutputFile(path, force=True) as output:
        output.append(bytes(answer.trace))
    recording = open_trace(path)
    recording.offset = answer.behind
    return recording


def _diagnosis(recordings: dict[str, ChunkRecording]) -> Snapshot:
    if not recordings:
        return Snapshot(0.0, "unknown", "No node sent a trace", "ptrace")
    starts = [each.begin + each.offset for each in recordings.values()]
    early = [node for node, each in recordings.items() if each.end + each.offset < max(starts)]
    for each in recordings.values():
        each.offset -= min(starts)
    snapshot = final_snapshot(list(recordings.values()))
    if not early:
        return snapshot
    apart = (
        f"the look at {folded(early)} was over before another began, so ranks that move may seem"
        " to disagree: use a --via command that passes input and output on at once"
    )
    return replace(snapshot, blind_spots=(apart, *snapshot.blind_spots))


def _failure(answer: Answer, timeout: float) -> tuple[str, str]:
    """The reason, and the rest of a sentence about the node."""
    lines = [line.decode(errors="replace").strip() for line in answer.errors]
    own = [line.partition("futextrace: ")[2] for line in lines if "futextrace: " in line]
    said = f": {own[-1] if own and answer.stages else lines[-1]}" if lines else ""
    if answer.received > fan_out.MOST_BYTES:
        return "failed", f"sent more than {fan_out.MOST_BYTES >> 20} MB"
    if answer.status is None and answer.stages:
        return "timeout", f"began to look, but sent no trace within {timeout:g} s"
    if answer.status is None:
        return "timeout", f"did not answer within {timeout:g} s"
    if answer.stages:
        return "failed", f"could not look at the job{said}"
    if answer.status == fan_out.UNREACHABLE:
        return "unreachable", f"could not be reached{said}"
    if answer.status in (126, 127) or any(map(_NOT_FOUND.search, lines)):
        return "not-installed", "has no futextrace, at this path or in its PATH"
    return "failed", f"gave no trace, and the status {answer.status}{said}"
