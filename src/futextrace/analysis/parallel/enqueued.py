"""What holds up the operations that a rank has enqueued, where no stack shows them.

NCCL's calls return at once, and the thread blocks later, in some driver call. A dump has no
threads at all. A device works through its operations in order, so the oldest is what counts.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.parallel.matching import Member, Team, difference, memberships, teams
from futextrace.model.ranks import Group, Operation
from futextrace.model.state import Frame, Stack

Obstacle = facts.Behind | facts.Differs | facts.Deserted | facts.Arrived
_OPPOSITE = {"send": "recv", "recv": "send"}


class Head(NamedTuple):
    """The next that must end in one group: a collective, or a batch of sends and receives."""

    team: Team
    member: Member
    operations: Sequence[Operation]


class Standing(NamedTuple):
    member: Member
    operation: Operation
    obstacle: Obstacle
    confirmed: bool  # the operation is known not to have completed
    passed_unnoted: bool = False  # earlier ones are pending too, though the others finished them


@per_job
def standings(job: Job) -> dict[Process, Standing]:
    matcher = _Matcher(job)
    found = ((process, matcher.standing(process)) for process in memberships(job))
    return {process: standing for process, standing in found if standing}


def awaited_by(job: Job, thread: Thread) -> Standing | None:
    """The operation that a thread in the driver is behind."""
    wait = thread.sample.wait
    return standings(job).get(thread.process) if wait and wait.nature == "device" else None


def site_stack(operation: Operation) -> Stack:
    return tuple(Frame(name, None, file, line, python=True) for name, file, line in operation.site)


class _Matcher:
    def __init__(self, job: Job) -> None:
        self._memberships = memberships(job)
        self._collectives: dict[tuple[Team, int], Obstacle] = {}
        self._lags: dict[Team, facts.Behind] = {}
        self._desertions = {team: _desertion(team) for team in teams(job)}

    def standing(self, process: Process) -> Standing | None:
        if process.ended:
            return None
        found = []
        for head in self._heads.get(process, ()):
            first, obstacle = head.operations[0], self._obstacle(head)
            if first.transfer and isinstance(obstacle, facts.Behind):
                first = obstacle.operation  # the part of the batch that has no answer
            standing = Standing(head.member, first, obstacle, confirmed=True)
            found.append((_is_overtaken(obstacle) and self._beyond(process)) or standing)
        found += filter(None, (self._ahead(*each) for each in self._groups_of(process)))
        # An operation that all have reached explains least.
        return min(found, key=lambda each: _WEIGHT[type(each.obstacle)], default=None)

    def _beyond(self, process: Process) -> Standing | None:
        """A rank has done its part in what the others finished, though it has not noted that.

        It is then held up like them, if its next collective lacks a rank that waits for nobody.
        """
        pending = (
            (each.order or 0, team, member, each)
            for team, member in self._groups_of(process)
            for each in (member.pending if team.size != 1 else ())
            if not each.transfer and not any(m.has_finished(each.number) for m in team.staying)
        )
        if (first := min(pending, key=lambda row: row[0], default=None)) is None:
            return None
        _, team, member, operation = first
        heads = (head for p in team.behind(operation.number) for head in self._heads.get(p, ()))
        obstacle = self._obstacle(Head(team, member, [operation]))
        lacks = isinstance(obstacle, facts.Behind) and not obstacle.queued
        if lacks and all(_is_overtaken(self._obstacle(head)) for head in heads):
            return Standing(member, operation, obstacle, confirmed=True, passed_unnoted=True)
        return None

    def _groups_of(self, process: Process) -> list[tuple[Team, Member]]:
        """A live thread that waits for gloo or MPI shows that itself."""
        found = self._memberships[process]
        return [(t, m) for t, m in found if process.dumps or m.group.library == "NCCL"]

    @cached_property
    def _heads(self) -> dict[Process, list[Head]]:
        """A side thread's group, as for checkpoints, matters only if nothing else is pending."""
        for side_groups in False, True:
            found = ((p, self._heads_of(p, side_groups)) for p in self._memberships if not p.ended)
            if heads := {process: each for process, each in found if each}:
                return heads
        return {}

    def _heads_of(self, process: Process, side_groups: bool) -> list[Head]:
        groups = self._groups_of(process)
        busiest = max((m.group for _, m in groups), key=_activity, default=None)
        # Another thread may enqueue to the same group, as autograd's does.
        theirs = {each.thread for each in busiest.recent} if busiest else set()
        heads = [
            Head(team, member, _batch(member.pending))
            for team, member in groups
            if member.pending and (side_groups or not _is_side(member, theirs))
        ]
        heads.sort(key=lambda head: head.operations[0].order or 0)
        queued = [h for h in heads if _runs_in_order(h)]
        return [head for head in heads if head not in queued[1:]]

    def _obstacle(self, head: Head) -> Obstacle:
        first = head.operations[0]
        if first.transfer:
            return self._for_transfers(head)
        key = head.team, first.number
        if key not in self._collectives:
            self._collectives[key] = self._for_collective(head.team, head.member, first)
        return self._collectives[key]

    def _for_collective(self, team: Team, member: Member, operation: Operation) -> Obstacle:
        number, group = operation.number, member.group
        if team.difference and (team.difference.odd.number <= number):
            return team.difference
        if (desertion := self._desertions[team]) and desertion.count < number:
            return desertion
        if behind := team.behind(number):
            return facts.Behind(group, operation, behind)
        unfinished = [each.process for each in team.staying if not each.has_finished(number)]
        if queued := [p for p in unfinished if not self._has_reached(p, team, number)]:
            return facts.Behind(group, operation, queued, queued=True)
        if number == 1 and (candidates := self._may_belong(team)):
            return facts.Behind(group, operation, candidates, by_elimination=len(candidates) > 1)
        # A log lists no members, so there a group's size is only as sure as the job's.
        guessed = any(d.source == "log" and d.size is None for d in member.process.dumps[:1])
        finished, whole = len(team.staying) - len(unfinished), bool(team.size) and not guessed
        return facts.Arrived(group, operation, unfinished, finished, team.missing, whole)

    def _may_belong(self, team: Team) -> list[Process]:
        """Where a group's members are unknown, one that has yet to use it leaves no record."""
        if team.size or team.launch is None:
            return []
        read = {member.process for member in team.members}
        ranks = team.launch.ranks.values()
        others = [rank.process for rank in ranks if not rank.gone and rank.process not in read]
        free = [process for process in others if process not in self._heads]
        return free or (others if len(read) == 1 and not team.missing else [])

    def _has_reached(self, process: Process, team: Team, number: int) -> bool:
        heads = self._heads.get(process, ())
        return not heads or any(
            head.team is team
            and not (first := head.operations[0]).transfer
            and first.number == number
            for head in heads
        )

    def _for_transfers(self, head: Head) -> Obstacle:
        team, member, launch = head.team, head.member, head.team.launch
        process, group = member.process, member.group
        late: list[Process] = []
        missing: list[int] = []
        partners = [process]
        named = [each for each in head.operations if each.peer is not None]
        for each in named if launch else ():
            rank = launch.ranks.get(each.peer or 0) if launch else None
            if rank is None or rank.gone:
                missing.append(each.peer or 0)
            elif theirs := self._counterpart(head, each, rank.process):
                if found := difference(group, [(each, process), (theirs, rank.process)]):
                    return found
                partners += [] if theirs.done else [rank.process]
            else:
                late.append(rank.process)
        if not named:  # a log names no peer, so it is whoever waits for nobody
            late, missing = [p for p in team.processes if p not in self._heads], team.missing
        if late:
            first = next((each for each in named if each.peer == late[0].rank), head.operations[0])
            guessed = not named and len(late) > 1
            return facts.Behind(group, first, list(dict.fromkeys(late)), by_elimination=guessed)
        finished = int(len(partners) == 1 and bool(named) and not missing)
        return facts.Arrived(group, head.operations[0], partners, finished, missing)

    def _counterpart(self, head: Head, mine: Operation, peer: Process) -> Operation | None:
        """The peer's side of a transfer, if it has got that far."""
        me = head.team.launch.number_of(head.member.process) if head.team.launch else None
        heads = (each for each in self._heads.get(peer, ()) if each.team is head.team)
        theirs = [operation for each in heads for operation in each.operations]
        if head.team.size == 2:  # only then do both sides number their transfers alike
            logged = (m.group.recent for m in head.team.members if m.process is peer)
            theirs += (o for each in logged for o in each if o.done and o.number == mine.number)
        return next((o for o in theirs if (o.name, o.peer) == (_OPPOSITE.get(mine.name), me)), None)

    def _ahead(self, team: Team, member: Member) -> Standing | None:
        """Where nothing is known to be pending, a rank may still wait for those behind it."""
        # gloo counts a collective that timed out as done, so its dump may show nothing pending.
        untold = member.completed is None or (member.process.dumps and not self._heads)
        if not untold or member.has_left:
            return None
        entered, desertion = member.group.entered, self._desertions[team]
        obstacle: Obstacle | None = team.difference
        if obstacle is None and desertion and desertion.count < entered:
            obstacle = desertion
        operation = team.next_of(member)
        if obstacle is None and entered > team.lowest:
            if team not in self._lags:
                late = [m.process for m in team.staying if m.group.entered == team.lowest]
                self._lags[team] = facts.Behind(member.group, operation, late)
            obstacle = self._lags[team]
        return Standing(member, operation, obstacle, False) if obstacle else None


_WEIGHT: dict[type, int] = {facts.Differs: 0, facts.Deserted: 1, facts.Behind: 2, facts.Arrived: 3}


def _is_overtaken(obstacle: Obstacle) -> bool:
    return isinstance(obstacle, facts.Arrived) and obstacle.is_overtaken


def _activity(group: Group) -> int:
    return max([group.entered, *(each.number for each in group.recent[-1:])])


def _is_side(member: Member, main_threads: set[str | None]) -> bool:
    """NCCL has no side groups, since all threads may share one stream of the device."""
    threads = {each.thread for each in member.group.recent}
    return member.group.library != "NCCL" and bool(threads) and threads.isdisjoint(main_threads)


def _runs_in_order(head: Head) -> bool:
    return head.member.group.library != "gloo" and head.operations[0].order is not None


def _batch(pending: Sequence[Operation]) -> Sequence[Operation]:
    first = pending[0]
    if not first.transfer:
        return [first]
    return [each for each in pending if each.transfer and each.number == first.number]


def _desertion(team: Team) -> facts.Deserted | None:
    gone = (member for member in team.members if member.has_left)
    left = min(gone, key=lambda member: member.group.entered, default=None)
    count = left.group.entered if left else 0
    ahead = [member for member in team.staying if member.group.entered > count]
    if left is None or not ahead:
        return None
    processes, theirs = [member.process for member in ahead], ahead[0].group.entered
    return facts.Deserted(left.process, left.closed or "open", count, processes, theirs)
