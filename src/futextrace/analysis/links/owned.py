"""Links for waits whose resource names its owners, or whose owners claim it."""

from futextrace.analysis.job import Process, Thread
from futextrace.analysis.links.candidates import Candidates
from futextrace.analysis.links.link import Group, Link, Node
from futextrace.analysis.wording import ending, process_name, who
from futextrace.model.state import Evidence, Owner, Wait
from futextrace.model.units import duration


def link_to_owners(waiter: Thread, wait: Wait, candidates: Candidates) -> Link | None:
    if wait.owners:
        return _link(waiter, wait, wait.owners, wait.evidence, candidates)
    if wait.nature != "lock":
        return None
    claims = candidates.claims(waiter.process, wait.key)
    held = [(process, claim) for process, claim in claims if claim.held]
    if held:
        owners = tuple(dict.fromkeys(Owner(process.pid, claim.tid) for process, claim in held))
        return _link(waiter, wait, owners, held[0][1].evidence, candidates)
    if claims and {process for process, _ in claims} >= set(
        candidates.sharers(waiter.process, wait.key)
    ):
        gone = "no live process that shares it holds it, so its holder has gone"
        return Link(waiter, wait, "elimination", gone=gone)
    return None


def _link(
    waiter: Thread,
    wait: Wait,
    owners: tuple[Owner, ...],
    evidence: Evidence,
    candidates: Candidates,
) -> Link:
    job, host = candidates.job, waiter.process.host
    everyone: list[Node] = []
    expected: list[Node] = []
    gone: list[Owner] = []
    unseen = False
    for owner in owners:
        process = job.process(host, owner.pid) if owner.pid is not None else None
        if owner.pid is None or (process and process.ended and wait.nature != "end"):
            gone.append(owner)
        elif process is None or not process.threads:
            unseen = True
        elif owner.tid is None:
            everyone.append(_whole(process, candidates))
            expected.append(_lead(process, wait, candidates))
        elif thread := process.by_tid.get(owner.tid):
            everyone.append(thread)
            expected.append(thread)
        else:
            unseen = True

    if gone and (wait.needs_all or len(gone) == len(owners)):
        link = Link(waiter, wait, evidence)
        link.gone, link.forked = _why_gone(waiter, wait, gone[0], candidates)
        return link
    link = Link.to(waiter, wait, expected, evidence, needs_all=wait.needs_all)
    link.everyone = everyone
    link.outside = unseen and not (wait.needs_all and everyone)
    if link.outside:
        link.detail = "its owner could not be read"
    elif wait.kind == "child" and wait.nature == "signal":
        link.outside = True  # it waits for SIGCHLD, and any other signal ends that wait too
    elif wait.nature == "lock":
        link.detail = f"holder unchanged for {duration(waiter.still_for)}"
    return link


def _whole(process: Process, candidates: Candidates) -> Node:
    return process.threads[0] if len(process.threads) == 1 else candidates.everyone(process)


def _lead(process: Process, wait: Wait, candidates: Candidates) -> Node:
    """Who acts for a process: it ends when its main thread does, and any thread may unlock."""
    if process.main and (wait.nature != "lock" or len(process.threads) == 1):
        return process.main
    awake: Group = candidates.awake(process)
    return awake if awake.members else candidates.everyone(process)


def _why_gone(waiter: Thread, wait: Wait, owner: Owner, candidates: Candidates) -> tuple[str, bool]:
    """A clause for the report, and whether a fork is to blame."""
    job, process = candidates.job, waiter.process
    role = "its holder" if wait.nature == "lock" else "the thread that would end the wait"
    private = not wait.key.startswith("shared:")
    if owner.tid is not None and (exit := process.record.thread_exits.get(owner.tid)):
        return f"{role}, thread {owner.tid}, {ending(exit)}", False
    dead = job.process(process.host, owner.pid or owner.tid or 0)
    if dead and dead.record.exit and not private:
        return f"{role}, {process_name(dead)}, {ending(dead.record.exit)}", False
    parent = job.process(process.host, process.info.parent)
    if private and process.info.forked and parent and owner.tid is not None:
        for thread in parent.threads:
            if owner.tid == (thread.sample.inner_tid or thread.tid):
                return f"{who(thread)} held it at the fork, and the child has no such thread", True
    forked = private and process.info.forked and len(process.threads) == 1
    if stated := wait.facts.get("gone"):
        return str(stated), "fork" in str(stated)
    named = role if owner.tid is None else f"{role}, thread {owner.tid},"
    if forked:
        return f"{named} does not exist in this forked child", True
    return f"{named} no longer exists", False
