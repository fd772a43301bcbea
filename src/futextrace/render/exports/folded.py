"""Blocked time by stack, in microseconds, as flamegraph.pl, inferno and speedscope read it."""

import functools
from collections import defaultdict
from collections.abc import Iterator

from futextrace.model.state import Stack
from futextrace.render.exports.history import History
from futextrace.render.exports.source import Source
from futextrace.render.frames import frame_text
from futextrace.render.safe import clip


def export(source: Source) -> Iterator[bytes]:
    blocked: dict[str, float] = defaultdict(float)
    for recording in source.recordings:
        history = History(recording)
        for event in recording.events():
            history.add(event)
        for thread in history.threads.values():
            # No pids, so that ranks and the workers of a pool add up.
            root = f"{_part(history.process_name(thread.pid))};{_part(thread.name or 'thread')}"
            spans = history.spans(thread)
            for span in spans:
                blocked[f"{root};{_folded(span.stack) or _part(span.label)}"] += span.blocked
            # The probes' total runs from the attach, so it is no guide once the past is dropped.
            if recording.begin == recording.started.t:
                stored = sum(s.blocked for s in spans if s.began != thread.waiting_since)
                blocked[f"{root};[short waits]"] += max(0.0, thread.blocked - stored)
    for stack, seconds in sorted(blocked.items()):
        if microseconds := round(seconds * 1e6):
            yield f"{stack} {microseconds}\n".encode()


@functools.lru_cache(maxsize=4096)
def _folded(stack: Stack) -> str:
    return ";".join(_part(frame_text(frame)) for frame in reversed(stack))


def _part(name: str) -> str:
    return clip(name, 200).replace(";", ",")
