"""Lines up recordings from several hosts, whose wall clocks may disagree."""

import statistics
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from futextrace.model.events import ProcessSample
from futextrace.model.state import Socket
from futextrace.trace.recording import ChunkRecording

_JITTER = 2.0  # seconds by which recorders that one launcher starts or stops may differ
_SLOW_LAUNCH = 5.0  # a smaller shift of both start and end is more often this than a wrong clock
_CHUNKS_SEARCHED = 8  # from the end of each recording, for its latest sockets

_Transfer = tuple[str, str, int]  # from, to, and the count of bytes that it brought the stream to


class _Clock:
    """The recordings of one boot, which share a monotonic clock."""

    def __init__(self, recordings: Sequence[ChunkRecording]) -> None:
        self.recordings = recordings
        anchor = min((each.started for each in recordings), key=lambda started: started.t)
        self.to_wall = anchor.wall_time - anchor.t
        self.start = anchor.wall_time
        self.end = max(each.end for each in recordings) + self.to_wall
        self.ahead = 0.0


def align(recordings: Sequence[ChunkRecording]) -> None:
    """Set each `offset`, so that time 0 is the start of the earliest recording."""
    boots: dict[str, list[ChunkRecording]] = defaultdict(list)
    for recording in recordings:
        boots[recording.started.boot_id or recording.started.host].append(recording)
    clocks = [_Clock(group) for group in boots.values()]
    _correct_skew(clocks)
    zero = min(clock.start - clock.ahead for clock in clocks)
    for clock in clocks:
        # In this order, because a wall time leaves a float too few digits for microseconds.
        start = min(recording.started.t for recording in clock.recordings)
        for recording in clock.recordings:
            recording.offset = (clock.start - clock.ahead - zero) - start


def _correct_skew(clocks: Sequence[_Clock]) -> None:
    # Most clocks are right, so the one in the middle probably is.
    reference = sorted(clocks, key=lambda clock: clock.start)[(len(clocks) - 1) // 2]
    doubtful = [clock for clock in clocks if not _agree(clock, reference)]
    if not doubtful:
        return
    measured = _skews_from_sockets(clocks, reference)
    for clock in doubtful:
        early, late = clock.start - reference.start, clock.end - reference.end
        if clock in measured:
            ahead, evidence = measured[clock], "matching socket counters"
        elif not clock.recordings[0].started.wall_time:
            clock.ahead = late  # it lost its anchor, which its problems already say
            continue
        elif abs(late) > _SLOW_LAUNCH and abs(early - late) <= max(_JITTER, abs(late) / 5):
            ahead, evidence = late, "when the recordings start and end"
        else:
            continue
        if abs(ahead) > _JITTER / 2:
            clock.ahead = ahead
            clock.recordings[0].report(
                f"seems to come from a clock {abs(ahead):.1f} s "
                f"{'ahead of' if ahead > 0 else 'behind'} the others, going by {evidence}; "
                "its times were shifted to match"
            )


def _agree(one: _Clock, other: _Clock) -> bool:
    return abs(one.start - other.start) <= _JITTER and abs(one.end - other.end) <= _JITTER


def _skews_from_sockets(clocks: Sequence[_Clock], reference: _Clock) -> dict[_Clock, float]:
    """The last byte of a stream leaves one host and reaches the other at much the same time."""
    sent: dict[_Transfer, tuple[_Clock, float]] = {}
    received: dict[_Transfer, tuple[_Clock, float]] = {}
    for clock in clocks:
        for moment, end in _latest_sockets(clock):
            if (
                end.written
                and end.since_sent is not None
                and not (end.unsent or end.unacknowledged)
            ):
                sent[end.local, end.remote, end.written] = clock, moment - end.since_sent
            arrived = (end.read or 0) + (end.unread or 0)
            if arrived and end.since_received is not None:
                received[end.remote, end.local, arrived] = clock, moment - end.since_received
    gaps: dict[_Clock, dict[_Clock, list[float]]] = defaultdict(lambda: defaultdict(list))
    for transfer in sent.keys() & received.keys():
        (sender, left), (receiver, came) = sent[transfer], received[transfer]
        gaps[sender][receiver].append(came - left)
        gaps[receiver][sender].append(left - came)
    skews, queue = {reference: 0.0}, deque([reference])
    while queue:
        known = queue.popleft()
        for other, differences in gaps[known].items():
            if other not in skews:
                skews[other] = skews[known] + statistics.median(differences)
                queue.append(other)
    return skews


def _latest_sockets(clock: _Clock) -> Iterator[tuple[float, Socket]]:
    """The ends of TCP connections to other hosts, with the wall time at which each was seen."""
    for recording in clock.recordings:
        for chunk in reversed(recording.chunks[-_CHUNKS_SEARCHED:]):
            samples = [e for e in recording.events_in(chunk) if isinstance(e, ProcessSample)]
            for sample in samples:
                for end in sample.sockets:
                    hosts = {address.rpartition(":")[0] for address in (end.local, end.remote)}
                    if end.protocol == "tcp" and len(hosts) == 2 and "127.0.0.1" not in hosts:
                        yield sample.t + clock.to_wall, end
            if samples:
                break
