"""The report as JSON. Scripts rely on its keys: add freely, but never rename or remove one."""

import json
import re
from typing import Any

import msgspec

from futextrace import __version__
from futextrace.model.snapshot import Edge, Finding, GroupView, Snapshot, ThreadView
from futextrace.model.state import Stack
from futextrace.render.groups import threads_of

SCHEMA = 1
_INDENTED_UP_TO = 8 << 20  # bytes; nobody reads more than that by eye
_NOT_ASCII = re.compile(r"[^\x00-\x7e]+")


def render_json(snapshot: Snapshot) -> str:
    """The report, with no final newline."""
    encoded = msgspec.json.encode(report_data(snapshot))
    if len(encoded) <= _INDENTED_UP_TO:
        encoded = msgspec.json.format(encoded, indent=2)
    return ascii_json(encoded)


def ascii_json(encoded: bytes) -> str:
    """JSON in ASCII, which suits any locale and leaves a terminal nothing to act on."""
    text = encoded.decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return _NOT_ASCII.sub(lambda match: json.dumps(match.group())[1:-1], text)


def report_data(snapshot: Snapshot) -> dict[str, Any]:
    stacks: dict[Stack, list[dict[str, Any]]] = {}
    return {
        "schema": SCHEMA,
        "verdict": snapshot.verdict,
        "summary": snapshot.summary,
        "backend": snapshot.backend,
        "findings": [_finding(snapshot, finding, stacks) for finding in snapshot.findings],
        "foreground": [_thread(each, stacks) for each in threads_of(snapshot, snapshot.foreground)],
        "deaths": msgspec.to_builtins(snapshot.deaths),
        "notes": msgspec.to_builtins(snapshot.notes),
        "blind_spots": [*(f"{s.node} {s.text}" for s in snapshot.suspects), *snapshot.blind_spots],
        "suspects": msgspec.to_builtins(snapshot.suspects),
        "dropped_events": snapshot.dropped_events,
        "at": snapshot.at,
        "ending": snapshot.ending,
        "processes": msgspec.to_builtins([p for p in snapshot.processes if not p.from_dump]),
        "collectives": [_group(each) for each in snapshot.collectives],
        "connections": msgspec.to_builtins(snapshot.connections),
        "gpus": [{"host": gpu.host, **msgspec.structs.asdict(gpu.device)} for gpu in snapshot.gpus],
        "driver_calls": msgspec.to_builtins(snapshot.driver_calls),
        "version": __version__,
    }


def frames_data(stack: Stack) -> list[dict[str, Any]]:
    return [msgspec.structs.asdict(frame) for frame in stack]


def _finding(
    snapshot: Snapshot, finding: Finding, stacks: dict[Stack, list[dict[str, Any]]]
) -> dict[str, Any]:
    culprits = set(finding.culprits)
    threads = [
        {**_thread(thread, stacks), "role": "culprit" if thread.id in culprits else "victim"}
        for thread in threads_of(snapshot, finding.culprits + finding.victims)
    ]
    return {
        "kind": finding.kind,
        "confidence": finding.confidence,
        "summary": finding.summary,
        "advice": finding.advice,
        "threads": threads,
        "edges": [_edge(edge) for edge in finding.edges],
        "cycle_length": finding.cycle_length,
        "still_for": finding.still_for,
        "details": list(finding.details),
        "messages": finding.messages,
        "stage": finding.stage,
        "hot_functions": msgspec.to_builtins(finding.hot_functions),
        "last_events": msgspec.to_builtins(finding.last_events),
        "assumptions": msgspec.to_builtins(finding.assumptions),
        "culprit_ranks": finding.culprit_ranks,
    }


def _thread(thread: ThreadView, stacks: dict[Stack, list[dict[str, Any]]]) -> dict[str, Any]:
    if thread.stack not in stacks:
        stacks[thread.stack] = frames_data(thread.stack)
    wait = thread.wait
    return {
        "id": thread.id,
        "host": thread.host,
        "pid": None if thread.from_dump else thread.pid,
        "tid": None if thread.from_dump else thread.tid,
        "rank": thread.rank,
        "name": thread.name,
        **({"task": thread.task, "unread": thread.unread} if thread.task is not None else {}),
        "process": thread.process_name,
        "motion": thread.motion,
        "wait": wait and {"kind": wait.kind, "label": wait.label, "facts": wait.facts},
        "still_for": thread.still_for,
        "stack": stacks[thread.stack],
    }


def _group(view: GroupView) -> dict[str, Any]:
    return {
        "group": view.group,
        "library": view.library,
        "rank": view.rank,
        "enqueued": view.enqueued,
        "completed": view.completed,
        "divergence": view.divergence,
        "recent": [
            {
                "number": each.number,
                "name": each.name,
                "shapes": each.shapes,
                "output_shapes": each.output_shapes,
                "dtypes": each.dtypes,
                "done": each.done if view.completed is not None else None,
                "peer": each.peer,
                "site": [
                    {"function": f, "file": file, "line": line} for f, file, line in each.site
                ],
            }
            for each in view.recent
        ],
    }


def _edge(edge: Edge) -> dict[str, Any]:
    return {
        "waiter": edge.waiter,
        "resource": {"kind": edge.resource.kind, "label": edge.resource.label},
        "holders": edge.holders,
        "evidence": edge.evidence,
        "detail": edge.detail,
        "needs_all": edge.needs_all,
    }
