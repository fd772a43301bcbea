"""Which ranks each call waits for, from the calls and counters of the others.

A need is `sure` only where a healthy job could not look the same. Ranks are read at different
moments, so what is merely passing through a call, or may still be moving data, is never sure.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from futextrace.analysis import facts
from futextrace.analysis.actors import Thread
from futextrace.analysis.parallel.launches import Launch, Rank, call_of
from futextrace.analysis.parallel.matching import Team
from futextrace.model.plumbing import call_site
from futextrace.model.ranks import UNKNOWN_OPERATION, Message, RankCall
from futextrace.model.state import Evidence

_OWN_CORE = 0.7  # of a CPU

_Cohort = list[tuple[Rank, Thread, RankCall]]  # the ranks in one call


class Need(Struct, frozen=True, eq=False):
    ranks: Sequence[int] = ()  # none: it has all that it needs, as far as can be seen
    needs_all: bool = True
    sure: bool = False
    evidence: Evidence = "stack"
    difference: facts.Differs | None = None  # why the ranks, though all there, cannot finish


_UNDER_WAY = Need()


def is_settled(thread: Thread) -> bool:
    return thread.wait is not None and thread.movement.settled


class Needs:
    def __init__(self, launch: Launch, teams: Iterable[Team], *, alone: bool) -> None:
        """`alone`: no other launch is in sight, such as one that this one spawned and talks to."""
        self._alone = alone
        self._launch = launch
        self._teams = {team.members[0].group.name: team for team in teams}
        self._live = {number: rank for number, rank in launch.ranks.items() if not rank.gone}

    def __iter__(self) -> Iterator[tuple[Thread, Need]]:
        cohorts: dict[Hashable, _Cohort] = defaultdict(list)
        for rank, thread, call in self._calls:
            if call.pattern == "messages":
                yield thread, self._for_messages(rank, call)
            elif (number := _oldest_outstanding(rank, call)) is not None:
                cohorts[call.group, number].append((rank, thread, call))
            else:
                cohorts[call.operation, call.group, call.members].append((rank, thread, call))
        for cohort in _merge_unnamed(self._launch, cohorts.values()):
            rank, _, call = cohort[0]
            if (number := _oldest_outstanding(rank, call)) is not None:
                yield from self._for_numbered(cohort, number)
                continue
            shared = self._for_cohort(cohort)
            for rank, thread, call in cohort:
                yield thread, shared or self._for_messages(rank, call)

    @cached_property
    def _calls(self) -> list[tuple[Rank, Thread, RankCall]]:
        return [
            (rank, thread, call)
            for rank in self._live.values()
            for thread in rank.callers
            if (call := call_of(thread)) and thread.motion != "stopped"
        ]

    @cached_property
    def _anyone(self) -> dict[bool, Need]:
        everybody = range(self._launch.size)
        return {
            counted: Need(everybody, False, counted and self._alone, "elimination")
            for counted in (False, True)
        }

    @cached_property
    def _posted(self) -> set[tuple[int, bool, int, int | None, int | None]]:
        """What the ranks that are inside the library have pending, and so can make progress on."""
        posted = set()
        for rank, _, call in self._calls:
            for m in call.messages:
                posted.add((rank.number, m.sending, m.context, m.peer, m.tag))
                if m.sending:  # under every description that a receive may have of it
                    posted.add((-1, True, m.context, m.peer, m.tag))
                    if (m.tag or 0) >= 0:
                        posted.update((n, True, m.context, m.peer, None) for n in (rank.number, -1))
        return posted

    @cached_property
    def _sending(self) -> set[int]:
        """Ranks whose bytes are still in the network."""
        return {rank.number for rank, _, call in self._calls if call.in_flight}

    def _is_paired(self, rank: Rank, message: Message) -> bool:
        peer, tag, context = message.peer, message.tag, message.context
        if not message.sending:
            if peer in self._sending or (peer is None and self._sending):
                return True
            return (-1 if peer is None else peer, True, context, rank.number, tag) in self._posted
        tags = (tag, None) if (tag or 0) >= 0 else (tag,)
        wanted = ((peer, False, context, source, t) for source in (rank.number, None) for t in tags)
        return rank.number in self._sending or any(key in self._posted for key in wanted)

    def _for_messages(self, rank: Rank, call: RankCall) -> Need:
        awaited = [message for message in call.messages if message.awaited]
        if not awaited:
            return _UNDER_WAY if self._sending else self._anyone[call.counted]
        unpaired = [message for message in awaited if not self._is_paired(rank, message)]
        if not unpaired or (len(unpaired) < len(awaited) and not call.needs_all):
            return _UNDER_WAY
        peers = [message.peer for message in unpaired if message.peer is not None]
        if not peers or (len(peers) < len(unpaired) and not call.needs_all):
            return self._anyone[call.counted]
        needs_all = call.needs_all or len(set(peers)) == 1
        return Need(sorted(set(peers)), needs_all, call.counted, "memory")

    def _for_cohort(self, cohort: _Cohort) -> Need | None:
        """What all the ranks in one call need; None where each one's messages say more."""
        call = cohort[0][2]
        arrived = {rank.number for rank, _, _ in cohort}
        absent = [number for number in self._launch.members(call.members) if number not in arrived]
        if call.pattern == "finalize":
            # Those that have gone may have been the first to finish it.
            staying = [number for number in absent if not self._launch.has_gone(number)]
            return Need(staying, sure=True) if staying else _UNDER_WAY
        if call.pattern == "setup":
            late = [n for n in absent if not (n in self._live and _has_joined(self._live[n]))]
            return Need(late, sure=True) if late else _UNDER_WAY
        if call.messages and call.counted and (call.pattern == "rooted" or not absent):
            return None
        if not absent:
            return _UNDER_WAY
        # While the last to arrive are still at it, the first may be in their next call.
        still = all(is_settled(thread) and not each.in_flight for _, thread, each in cohort)
        still = still and not any(
            message.awaited and self._is_paired(rank, message)
            for rank, _, each in cohort
            for message in each.messages
        )
        if call.pattern == "rooted" and all(each.counted for _, _, each in cohort):
            # Not all may be needed, but with nothing moving, only those elsewhere can end it.
            known = bool(call.members) or self._alone
            return Need(absent, len(absent) == 1, still and known, "elimination")
        if call.members:
            stopped = [n for n in absent if n in self._live and _is_stopped(self._live[n])]
            return Need(stopped or absent, sure=still and call.pattern == "everyone")
        sure = still and call.pattern == "everyone" and self._is_no_subgroup(cohort, absent)
        return Need(absent, len(absent) == 1, sure, "elimination")

    def _is_no_subgroup(self, cohort: _Cohort, absent: list[int]) -> bool:
        """With no communicator to go by, whether a cohort could be a whole one, and at work."""
        if all(call.counted for _, _, call in cohort):
            return True
        if len(cohort) > 1 and cohort[0][2].operation != "MPI_Barrier":
            return False
        # Two spinning ranks that share a core take turns, each always seen in its own call.
        leaving = all(n not in self._live or _is_finalising(self._live[n]) for n in absent)
        return leaving or all((t.movement.cpu_share or 0) >= _OWN_CORE for _, t, _ in cohort)

    def _for_numbered(self, cohort: _Cohort, number: int) -> Iterator[tuple[Thread, Need]]:
        first, _, call = cohort[0]
        team, launch = self._teams[call.group or ""], self._launch
        members = {process: launch.number_of(process) or 0 for process in team.processes}
        behind = [members[process] for process in team.behind(number)]
        still = all(is_settled(t) and c.counted and not c.in_flight for _, t, c in cohort)
        # The root of a broadcast may finish, and leave, before the others have begun.
        late = behind + team.missing if call.pattern == "everyone" else behind or team.missing
        stopped = [n for n in members.values() if _is_stopped(self._live[n])]
        unseen = [n for n in team.missing if not launch.has_gone(n)]
        size = first.groups[call.group or ""].size
        found = team.difference
        operations = {t: rank.groups[c.group or ""].outstanding[0] for rank, t, c in cohort}
        need = _UNDER_WAY
        # Calls that differ cannot pair, whatever the ranks that were not seen are doing.
        compared = still and not (behind or stopped) and len(members) + len(unseen) == size
        names = set(operations.values())
        if compared and len(names) > 1 and UNKNOWN_OPERATION not in names:
            yield from _each_needs_the_others(cohort, operations, "memory")
            return
        if compared and found and found.odd.number == number:
            need = Need(sure=True, evidence="memory", difference=found)
        elif late:
            need = Need(late, call.pattern == "everyone", still or bool(behind), "memory")
        elif stopped:
            need = Need(stopped, sure=True)
        elif compared and len(cohort) == len(members):
            # No byte moves although all are in it: calls from different lines may not pair.
            sites = {thread: call_site(thread.stack) for thread in operations}
            yield from _each_needs_the_others(cohort, sites, "stack")
            return
        yield from ((thread, need) for thread in operations)


def _merge_unnamed(launch: Launch, cohorts: Iterable[_Cohort]) -> list[_Cohort]:
    """A rank shows its communicator only while it has a request, so one that shows none is
    taken to be with those in the same operation, if they all show the same.
    """
    merged = list(cohorts)
    named: dict[str, list[_Cohort]] = defaultdict(list)
    for cohort in merged:
        if (call := cohort[0][2]).library == "MPI" and call.group:
            named[call.operation].append(cohort)
    for cohort in merged:
        call = cohort[0][2]
        if call.library == "MPI" and not call.group and len(same := named[call.operation]) == 1:
            members = set(launch.members(same[0][0][2].members))
            same[0] += [each for each in cohort if each[0].number in members]
            cohort[:] = [each for each in cohort if each[0].number not in members]
    return [cohort for cohort in merged if cohort]


def _each_needs_the_others(
    cohort: Iterable[tuple[Rank, Thread, RankCall]],
    sides: Mapping[Thread, object],
    evidence: Evidence,
) -> Iterator[tuple[Thread, Need]]:
    numbers: dict[object, list[int]] = defaultdict(list)
    for rank, thread, _ in cohort:
        numbers[sides[thread]].append(rank.number)
    # Each minority against the majority is enough to close the cycles, and stays linear.
    majority = max(numbers, key=lambda side: len(numbers[side]))
    others = [number for side in numbers if side != majority for number in numbers[side]]
    of_majority = Need(others, sure=True, evidence=evidence) if others else _UNDER_WAY
    of_others = Need(numbers[majority], sure=True, evidence=evidence)
    for thread, side in sides.items():
        yield thread, of_majority if side == majority else of_others


def _oldest_outstanding(rank: Rank, call: RankCall) -> int | None:
    group = rank.groups.get(call.group or "")
    return group.entered - len(group.outstanding) + 1 if group and group.outstanding else None


def _is_stopped(rank: Rank) -> bool:
    return any(thread.motion == "stopped" for thread in rank.process.threads)


def _is_finalising(rank: Rank) -> bool:
    return any((call := call_of(thread)) and call.pattern == "finalize" for thread in rank.callers)


def _has_joined(rank: Rank) -> bool:
    return bool(rank.groups or rank.callers)
