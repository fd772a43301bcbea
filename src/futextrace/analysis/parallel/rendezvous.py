"""Ranks, or their launchers, that wait to find each other, and why some never will."""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Link, Way
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.parallel.launches import call_of, ranks_by_process, state_of
from futextrace.model.ranks import Meeting


def meeting_of(thread: Thread) -> Meeting | None:
    call = call_of(thread)
    return call.meeting if call else None


def is_local(meeting: Meeting) -> bool:
    """Whether its address can only mean the machine that it is on."""
    try:
        return ipaddress.ip_address(meeting.host or "").is_loopback
    except ValueError:
        return meeting.host == "localhost"


def links(job: Job, known: Mapping[Thread, Link]) -> Iterator[Link]:
    """A link to a rank that is late or has gone says more, unless there is a flaw."""
    flaws = {fact.flaw for fact in attendances(job).values() if fact.flaw}
    odd = {thread for flaw in flaws for thread in flaw.odd}
    for thread, fact in attendances(job).items():
        link, flaw = known.get(thread), fact.flaw
        leads_on = link and (link.named or any(way.target for way in link.ways))
        explained = leads_on or (link and isinstance(link.fact, facts.RanksGone))
        if thread.wait is None or (explained and not (flaw and flaw.sure)):
            continue
        sure = flaw is not None and flaw.sure
        ways = [Way(None, Assumption.CALLS_MATCHED if sure else Assumption.NOT_MERELY_SLOW)]
        named = flaw.odd[:1] if flaw and thread not in odd else []
        ways += map(Way, named)
        yield Link(thread, thread.wait, "stack", ways, named, fact=fact)


@per_job
def attendances(job: Job) -> dict[Thread, facts.Attendance]:
    meetings = {
        thread: meeting
        for thread in job.threads
        if (meeting := meeting_of(thread)) and thread.motion != "stopped"
    }
    served = {(t.process.host, each.port) for t, each in meetings.items() if each.serves}
    by_place: dict[Hashable, list[Thread]] = defaultdict(list)
    for thread, each in meetings.items():
        host = thread.process.host
        astray = is_local(each) and not each.connected and (host, each.port) not in served
        by_place[each.of_nodes, each.port, each.path, each.run, astray and host].append(thread)
    parties = [{thread: meetings[thread] for thread in each} for each in by_place.values()]
    splits = _splits(job, parties)
    found = {}
    for party in parties:
        first = next(iter(party))
        flaw = _disagreement(party) or splits.get(first)
        found.update(dict.fromkeys(party, _attendance(job, party, flaw)))
    return found


_Party = Mapping[Thread, Meeting]  # all that go to one address


def _attendance(job: Job, party: _Party, flaw: facts.Flaw | None) -> facts.Attendance:
    thread, meeting = max(party.items(), key=lambda each: each[1].serves)
    present = {e.place for e in party.values() if e.connected and e.place is not None}
    seen = sum(each.connected for each in party.values())
    launch = None if meeting.of_nodes else ranks_by_process(job).get(thread.process, (None,))[0]
    # With NCCL a rank goes on as soon as it has reached the store.
    passed = {n for n, rank in launch.ranks.items() if rank.groups} - present if launch else set()
    counted = [each.joined for each in party.values() if each.joined is not None]
    joined = min(meeting.size, max([seen + len(passed), *counted]))
    is_numbered = meeting.place is not None and joined == len(present | passed)
    return facts.Attendance(
        meeting,
        joined,
        is_exact=bool(counted) or bool(launch and not launch.unseen),
        present=present | passed if is_numbered else None,
        server=thread if meeting.serves else None,
        flaw=flaw,
    )


def _disagreement(party: _Party) -> facts.Flaw | None:
    """Within one store. Two jobs may use equal ports on different machines."""
    connected = {thread: each for thread, each in party.items() if each.connected}
    hosts = {each.host if _is_shared(each) else t.process.host for t, each in connected.items()}
    is_one = len(hosts) == 1 and sum(each.serves for each in party.values()) <= 1
    if not is_one or not any(each.port or each.path for each in connected.values()):
        return None
    sizes, places = defaultdict(list), defaultdict(list)
    for thread, each in connected.items():
        sizes[each.size].append(thread)
        places[each.place].append(thread)
    if len(sizes) > 1:
        *odd, usual = sorted(sizes.values(), key=lambda side: _weight(party, side))
        # Elastic nodes each have their own quorum, which one more node may make up.
        return facts.Flaw("size", odd[0], usual, sure=None not in places)
    twice = next((same for n, same in places.items() if n is not None and len(same) > 1), None)
    return facts.Flaw("twice", twice, (), sure=True) if twice else None


def _is_shared(meeting: Meeting) -> bool:
    return meeting.host is not None and not is_local(meeting)


def _weight(party: _Party, side: Sequence[Thread]) -> tuple[int, bool]:
    return len(side), any(party[thread].place == 0 for thread in side)


def _splits(job: Job, parties: Sequence[_Party]) -> dict[Thread, facts.Flaw]:
    """Parties that lack just what another has, by a thread of each."""
    alike: dict[Hashable, list[_Party]] = defaultdict(list)
    for party in parties:
        meeting = next(iter(party.values()))
        alike[meeting.of_nodes, meeting.size].append(party)
    found = {}
    for sides in alike.values():
        everyone = [each for party in sides for each in party.values()]
        places = [each.place for each in everyone if each.place is not None]
        if len(sides) < 2 or len(everyone) > everyone[0].size or len(places) > len(set(places)):
            continue
        *others, main = sorted(sides, key=_standing)
        if not any(each.connected for each in main.values()):
            continue
        odd = [thread for party in others for thread in party]
        # Unnumbered nodes that have each found a store may as well be of different jobs.
        is_told = bool(places) or not any(e.connected for party in others for e in party.values())
        more_may_come = any(_may_come(job, process) for process in job.live)
        launchers = {job.parent(thread.process) for party in sides for thread in party}
        if more_may_come and len(launchers) > 1:  # as when two jobs start side by side
            continue
        is_whole = len(everyone) == everyone[0].size and not more_may_come
        usual = sorted(main, key=lambda thread: not main[thread].serves)
        flaw = facts.Flaw("apart", odd, usual, sure=is_told and is_whole)
        found.update({next(iter(party)): flaw for party in sides})
    return found


def _standing(party: _Party) -> tuple[bool, bool, int, bool]:
    meetings = party.values()
    serves, connected = any(e.serves for e in meetings), any(e.connected for e in meetings)
    return serves, connected, len(party), any(each.place == 0 for each in meetings)


def _may_come(job: Job, process: Process) -> bool:
    """Whether it could be a rank that is slow to start, perhaps of another job."""
    state, main = state_of(process), process.main
    if not (main and process.info.in_job and process.info.python) or (state and state.groups):
        return False
    if any(map(meeting_of, process.threads)):
        return False
    is_launcher = any(not child.ended for child in job.children(process))
    is_helper = main.motion == "blocked" and main.wait is not None and bool(main.wait.files)
    return (state is not None and state.role == "rank") or not (is_launcher or is_helper)
