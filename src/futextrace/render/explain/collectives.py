"""What a comparison of the ranks' collectives shows: its stories, and its view in a snapshot."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from futextrace.analysis import causes, facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.job import Job
from futextrace.analysis.parallel.devices import waiting_in
from futextrace.analysis.parallel.enqueued import standings
from futextrace.analysis.parallel.launches import launches
from futextrace.analysis.parallel.matching import Team, memberships, teams
from futextrace.model.ranks import group_label, operation_label
from futextrace.model.snapshot import GroupView
from futextrace.render.explain.rank_wording import (
    collective,
    enqueued_at,
    name,
    position,
    rank_list,
    tensors,
)
from futextrace.render.explain.story import Story, tell
from futextrace.render.explain.wording import fate

_SHOWN = 2
_TROUBLES = {"silent": "did not answer", "dead": "is taken for dead", "error": "reported an error"}
_LOOK_AT_IT = (
    "Its own output shows what it did instead: an exception, a skipped step, a stuck data loader. "
    "While the job hangs, `futextrace why` on its node names the line."
)


def group_views(job: Job, *, stuck: bool) -> Iterator[GroupView]:
    """The ranks of a job that advances differ too, so only a `stuck` one's are said to diverge."""
    numbers = {launch: number for number, launch in enumerate(launches(job))}
    found = standings(job)
    for team in teams(job):
        label = group_label(max((m.group for m in team.members), key=lambda g: bool(g.description)))
        launch = numbers[team.launch] if team.launch else 0
        divergence = _divergence(team) if stuck else None
        for member in team.members:
            group, process = member.group, member.process
            rank = team.launch.number_of(process) if team.launch else process.rank
            yield GroupView(
                *(group.name, label, group.library, launch, group.place if rank is None else rank),
                *(group.entered, member.completed, group.recent or (*member.collectives.values(),)),
                thread=next((thread.id for thread in waiting_in(job, process)), None),
                divergence=divergence,
                awaited=process in found and found[process].member is member,
            )


def _divergence(team: Team) -> int | None:
    if team.difference and team.difference.what != "counts":
        return team.difference.odd.number
    completed = {member.completed for member in team.staying if member.completed is not None}
    if len(completed) > 1:
        return min(completed) + 1
    return team.lowest + 1 if any(m.group.entered > team.lowest for m in team.members) else None


@tell.register
def _collectives_differ(
    cause: causes.CollectivesDiffer, job: Job, culprits: Sequence[Thread]
) -> Story:
    fact, details = cause.fact, []
    if isinstance(fact, facts.Deserted):
        how = fate(fact.process) if fact.process.ended else f"{fact.state} its communicator"
        summary = (
            f"{name(job, [fact.process])} {how} after {fact.count} collectives, while "
            f"{name(job, fact.ahead)} enqueued {fact.their_count}"
        )
    elif fact.what == "counts":
        summary = (
            f"{name(job, fact.few)} enqueued more of {fact.odd.name} ({fact.odd.number:,}) and "
            f"{name(job, fact.many)} more of {fact.usual.name} ({fact.usual.number:,})"
        )
    else:
        odd = f"{collective(fact.odd)}{enqueued_at(fact.few[0], fact.odd)}"
        usual = f"{collective(fact.usual)}{enqueued_at(fact.many[0], fact.usual)}"
        summary = (
            f"{name(job, fact.few)} enqueued {odd} where {name(job, fact.many)} enqueued {usual}"
        )
        details = list(parting(job, fact.few[0]))
    if isinstance(fact, facts.Differs):
        summary += f", in {group_label(fact.group)}"
    if culprits[0].wait and culprits[0].wait.nature == "device":
        details.append(f"{position(job, culprits[:1])}.")
    return Story(
        summary,
        "Every rank must enqueue the same collectives, with the same sizes, in the same order. "
        "Look for a condition, a loop count or a tensor's shape that differs by rank.",
        details,
        opens_with_death=isinstance(fact, facts.Deserted),
    )


def parting(job: Job, process: Process) -> Iterator[str]:
    """A skipped collective goes unnoticed for as long as those after it happen to fit."""
    for team, member in memberships(job).get(process, ()):
        if member.pending and team.parting and team.parting < member.pending[0].number:
            yield (
                f"The ranks have called {group_label(member.group)} from different lines since "
                f"#{team.parting} at least, which {name(job, [process])} enqueued"
                f"{enqueued_at(process, member.collective(team.parting))}."
            )


@tell.register
def _absent(cause: causes.Absent, job: Job, culprits: Sequence[Thread]) -> Story:
    found, blamed = standings(job), {thread.process for thread in culprits}
    missed: dict[Process, facts.Behind] = {}
    for obstacle in dict.fromkeys(standing.obstacle for standing in found.values()):
        if isinstance(obstacle, facts.Behind):
            late = (p for p in obstacle.processes if p in blamed)
            missed |= {p: obstacle for p in late if _says_more(obstacle, missed.get(p))}
    sides: dict[str, list[Process]] = defaultdict(list)
    remedies: dict[str, None] = {}
    for process in sorted(blamed, key=lambda process: process.rank or 0):
        own = found[process].obstacle if process in found else None
        if isinstance(own, facts.Arrived):
            what = f"never finished {own.operation.name} #{own.operation.number}, which the others "
            what += f"of {'their groups' if len(blamed) > 1 else group_label(own.group)} did"
            remedies[remedy_for(own)] = None
        elif raised := next((dump.raised for dump in process.dumps if dump.raised), None):
            what = f"raised {raised}"
            what += f" and never {_awaited_of(missed[process])}" if process in missed else ""
            remedies[f"Mend the {raised} first: its traceback is in the log."] = None
        elif process.trouble in _TROUBLES:
            what = _TROUBLES[process.trouble]
            remedies["Check that its node is up, and read its output and `dmesg` there."] = None
        else:
            what = f"never {_awaited_of(missed[process])}" if process in missed else "is behind"
            remedies[_LOOK_AT_IT] = None
        sides[what].append(process)
    said = [f"{name(job, processes)} {what}" for what, processes in sides.items()]
    if len(said) > _SHOWN:
        rest = [process for processes in list(sides.values())[_SHOWN:] for process in processes]
        said[_SHOWN:] = [f"{name(job, rest)} likewise"]
    details = [*_unnoted(job, blamed), *_last_steps(job, culprits[0].process)]
    return Story("; ".join(said), " ".join(remedies), details)


def _unnoted(job: Job, blamed: set[Process]) -> Iterator[str]:
    others = [
        process
        for process, standing in standings(job).items()
        if process not in blamed and standing.passed_unnoted
    ]
    if others:
        yield f"{name(job, others)} also left unfinished what others finished: check its GPU too."


def _says_more(obstacle: facts.Behind, rival: facts.Behind | None) -> bool:
    """The earliest, and a collective first: it is one operation to all, and a transfer is not."""

    def weight(fact: facts.Behind) -> tuple[bool, int]:
        return fact.operation.transfer, fact.operation.order or 0

    return rival is None or weight(obstacle) < weight(rival)


def _awaited_of(fact: facts.Behind) -> str:
    if not fact.operation.name:
        return "got to the collective that the others wait in"
    if fact.operation.transfer:
        return f"posted the other side of a {fact.operation.name} in {group_label(fact.group)}"
    return f"enqueued {operation_label(fact.group, fact.operation)}"


def _last_steps(job: Job, process: Process) -> Iterator[str]:
    logs = (
        (m.group, m.group.recent[-1])
        for _, m in memberships(job).get(process, ())
        if m.group.recent
    )
    if last := max(logs, key=lambda pair: pair[1].order or 0, default=None):
        what = f"{operation_label(*last)}{enqueued_at(process, last[1])}"
        yield f"The last that {name(job, [process])} enqueued was {what}."


@tell.register
def _unfinished(cause: causes.Unfinished, job: Job, _: Sequence[Thread]) -> Story:
    return Story(arrival(job, cause.fact), remedy_for(cause.fact))


def arrival(job: Job, fact: facts.Arrived) -> str:
    what = f"{operation_label(fact.group, fact.operation)}{tensors(fact.operation)}"
    what += enqueued_at(fact.processes[0], fact.operation) if fact.processes else ""
    there = name(job, fact.processes)
    if fact.missing:
        return f"nothing was seen of {rank_list(fact.missing)}, while {there} got to {what}"
    if fact.finished:
        return f"{there} never finished {what}, which the others did"
    if not fact.whole:
        return f"{there} got to {what} and never finished it; no other member of the group was seen"
    return f"all the members of the group ({there}) got to {what}, and none finished it"


def remedy_for(fact: facts.Arrived) -> str:
    if fact.missing:
        return (
            "A rank that has died, or is stuck outside a collective, may write nothing: read its "
            "output, and check its node. If you have its dump or its log, add it."
        )
    if not (fact.whole or fact.finished):
        return (
            "If the group has other members, suspect those: a rank that has died, or is stuck "
            "outside a collective, may write nothing. If not, suspect the network or a GPU."
        )
    if fact.group.library != "NCCL":
        return "The calls match, so suspect the network between them, or a process that is stopped."
    if fact.finished:
        return "Suspect the GPU there: look for an Xid in `dmesg`, or a kernel that never ends."
    return (
        "The calls match, so suspect the network or a GPU: look for an Xid in `dmesg` on each "
        "node, and for warnings under NCCL_DEBUG=WARN."
    )
