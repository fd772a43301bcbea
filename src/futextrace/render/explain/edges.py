"""Links, as a snapshot shows them."""

from itertools import islice

from futextrace.analysis import facts
from futextrace.analysis.actors import Thread
from futextrace.analysis.graph import Link, threads_in
from futextrace.analysis.job import Job
from futextrace.model.ranks import operation_label
from futextrace.model.snapshot import Edge, Resource
from futextrace.model.units import duration
from futextrace.render.explain import rank_wording
from futextrace.render.explain.wording import ending, process_name, who

MOST_HOLDERS = 64  # an edge to "any other thread" need not list a thousand


def edge(job: Job, link: Link, holder: Thread | None = None) -> Edge:
    """`holder` is the one of several that a cycle passes through."""
    others = (t for t in islice(threads_in(link.ways), MOST_HOLDERS) if t is not link.waiter)
    if link.wait.nature == "lock":  # one that queues for it does not hold it
        others = (t for t in others if not (t.wait and t.wait.key == link.wait.key))
    holders = link.named or list(dict.fromkeys(others))
    evidence, remark = link.evidence, detail(job, link)
    if holder:
        if holder not in link.named and isinstance(link.fact, facts.Usually):
            evidence, remark = "elimination", ""
        if holder not in link.named and len(holders) > 1:
            remark = remark or f"one of {len(holders)}, all waiting"
        holders = [holder, *(thread for thread in holders if thread is not holder)]
    return Edge(
        link.waiter.id,
        Resource(link.wait.kind, link.wait.label),
        tuple(thread.id for thread in holders[:MOST_HOLDERS]),
        evidence,
        remark,
        link.needs_all,
    )


def detail(job: Job, link: Link) -> str:
    match link.fact:
        case facts.Gone() as gone:
            return _gone(link, gone)
        case facts.OutOfSight(what="owner"):
            return "its owner could not be read"
        case facts.OutOfSight():
            return "the other end is out of sight"
        case facts.Usually(count, total, act):
            return f"{count} of {total} {act}"
        case facts.NotTaken(accepted=False):
            return "the connection has not been accepted"
        case facts.RanksGone(launch, numbers):
            return rank_wording.departure(launch, numbers)
        case facts.Attendance():
            return rank_wording.headcount(job, link.waiter)
        case facts.RanksNeeded(joined=True):
            return "the ranks that it needs have joined in"
        case facts.RanksNeeded(unseen=unseen) if unseen:
            return f"{rank_wording.rank_list(unseen)} could not be seen"
        case facts.Behind() | facts.Arrived() if link.waiter.process.dumps:
            return ""  # its wait is that operation
        case facts.Behind(group, operation, processes, queued):
            late = rank_wording.name(job, processes[:MOST_HOLDERS])
            more = " and more" if len(processes) > MOST_HOLDERS else ""
            how = "queued behind another on" if queued else "not yet enqueued by"
            return f"behind {operation_label(group, operation)}, {how} {late}{more}"
    if link.exact and link.wait.nature == "lock" and not link.waiter.movement.dumped:
        return f"holder unchanged for {duration(link.waiter.still_for)}"
    return ""


def _gone(link: Link, gone: facts.Gone) -> str:
    role = "its holder" if link.wait.nature == "lock" else "the thread that would end the wait"
    if gone.unclaimed:
        return "no live process that shares it holds it, so its holder has gone"
    if gone.exit:
        name = process_name(gone.process) if gone.process else f"thread {gone.tid}"
        if gone.process and gone.process.has_failed:  # the headline says how
            return f"{role} was {name}"
        return f"{role}, {name}, {ending(gone.exit)}"
    if gone.at_fork:
        return f"{who(gone.at_fork)} held it at the fork, and the child has no such thread"
    if stated := link.wait.facts.get("gone"):
        return str(stated)
    named = role if gone.tid is None else f"{role}, thread {gone.tid},"
    return f"{named} {'does not exist in this forked child' if gone.forked else 'no longer exists'}"
