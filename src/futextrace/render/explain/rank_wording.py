"""How ranks and their calls are put in a finding."""

from collections.abc import Iterable, Sequence

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.deaths import died_at
from futextrace.analysis.job import Job
from futextrace.analysis.parallel.enqueued import awaited_by, site_stack
from futextrace.analysis.parallel.launches import Launch, call_of, ranks_by_process
from futextrace.analysis.parallel.rendezvous import attendances, is_local
from futextrace.model.plumbing import call_site
from futextrace.model.ranks import Meeting, Operation, operation_label, to_runs
from futextrace.render.explain.wording import fate, place, process_name

_SHOWN = 4


def at(thread: Thread) -> str:
    frame = call_site(thread.stack)
    return f" at {place(frame)}" if frame else ""


def rank_list(numbers: Iterable[int]) -> str:
    """As in "rank 3" and "ranks 0-2, 5"."""
    distinct = set(numbers)
    parts: list[str] = []
    for first, count, step in to_runs(distinct):
        if step == 1 and count > 2:
            parts.append(f"{first}-{first + count - 1}")
        else:
            parts += map(str, range(first, first + count * step, step))
    if len(parts) > 2 * _SHOWN:
        return f"{len(distinct):,} ranks ({', '.join(parts[:_SHOWN])}, …)"
    return f"rank{'s' * (len(distinct) > 1)} {', '.join(parts)}"


def name(job: Job, processes: Sequence[Process]) -> str:
    """By rank if they all have one."""
    known = ranks_by_process(job)
    if all(process in known for process in processes):
        return rank_list(known[process][1].number for process in processes)
    others = len(set(processes)) - 1
    return process_name(processes[0]) + (f" and {others:,} more" if others else "")


def subject(job: Job, threads: Sequence[Thread], singular: str, plural: str) -> str:
    processes = [thread.process for thread in threads]
    return f"{name(job, processes)} {singular if len(set(processes)) == 1 else plural}"


def position(job: Job, threads: Sequence[Thread]) -> str:
    """As in "ranks 0, 2 are in MPI_Barrier at step (solver.c:12)"."""
    wait, call = threads[0].sample.wait, call_of(threads[0])
    what = wait.label if wait else "no call"
    if call and call.pattern == "messages" and len(threads) > 1:
        what = call.operation
    if standing := awaited_by(job, threads[0]):
        what = operation_label(standing.member.group, standing.operation)
    verbs = ("is in", "are in") if call else ("waits for", "wait for")
    return f"{subject(job, threads, *verbs)} {what}{at(threads[0])}{_joined(job, threads[0])}"


def _joined(job: Job, thread: Thread) -> str:
    return f" ({count})" if (count := headcount(job, thread)) else ""


def headcount(job: Job, thread: Thread) -> str:
    """As in "2 of 4 ranks have joined", for a thread in MPI_Init or a rendezvous."""
    call, found = call_of(thread), ranks_by_process(job).get(thread.process)
    if call and (own := call.meeting) and (fact := attendances(job).get(thread)):
        if not own.connected and not (fact.server and is_local(own)):
            return f"nobody {'listens' if is_local(own) else 'answers'} on {address(own)}"
        count, size, is_exact = fact.joined, fact.meeting.size, fact.is_exact
    elif call and found and (call.library, call.pattern) == ("MPI", "setup"):
        launch = found[0]
        count = sum(bool(rank.callers) and not rank.gone for rank in launch.ranks.values())
        size, is_exact = launch.size, not launch.unseen
    else:
        return ""
    parties = "nodes" if call.meeting and call.meeting.of_nodes else "ranks"
    least = "" if is_exact or count in (0, size) else "at least "
    return f"{least}{count:,} of {size:,} {parties} {'has' if count == 1 else 'have'} joined"


def address(meeting: Meeting) -> str:
    if meeting.path or not meeting.host:
        return meeting.path or "its store"
    return f"{f'[{meeting.host}]' if ':' in meeting.host else meeting.host}:{meeting.port}"


def departure(launch: Launch, numbers: Sequence[int]) -> str:
    """As in "rank 1 was killed by SIGKILL". The first to go, or to fail, says most."""
    seen = [rank for n in numbers if (rank := launch.ranks.get(n)) and rank.process.record.exit]
    gone = f"{rank_list(numbers)} {'has' if len(numbers) == 1 else 'have'} gone"
    if not seen:
        return gone
    rank = min(seen, key=lambda rank: (not rank.process.has_failed, died_at(rank.process)))
    how = f"rank {rank.number} {fate(rank.process)}"
    return how if len(numbers) == 1 else f"{gone} ({how})"


def tensors(operation: Operation) -> str:
    """As in " (2048×5120 BFloat16)", or nothing if that is unknown."""
    if not operation.shapes:
        return ""
    shapes = ["×".join(f"{n:,}" for n in shape) or "1" for shape in operation.shapes[:2]]
    more = ", …" if len(operation.shapes) > len(shapes) else ""
    unit = next(iter(operation.dtypes), "element" if shapes == ["1"] else "elements")
    return f" ({', '.join(shapes)}{more} {unit})"


def collective(each: Operation) -> str:
    return f"{each.name}{'' if each.transfer else f' #{each.number}'}{tensors(each)}"


def enqueued_at(process: Process, operation: Operation) -> str:
    frame = call_site(process.code.mark(site_stack(operation)))
    return f" at {place(frame)}" if frame else ""
