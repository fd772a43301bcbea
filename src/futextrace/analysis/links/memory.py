"""Links for waits on memory, locks and children: to the owner, or to whoever shares the object."""

from collections import Counter, defaultdict
from collections.abc import Hashable

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.graph import Demand, Link, Node, WaitGraph, Way, all_of, any_of
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.links.candidates import USUAL, Candidates, Request, is_resting
from futextrace.analysis.traits import is_private, is_shared, traits
from futextrace.model.state import Evidence, Owner, Wait

_RESTARTS = 3


def to_owners(job: Job, waiter: Thread, wait: Wait) -> Link | None:
    """None if neither the resource nor any process's claim says who has it."""
    if wait.owners:
        owners = _with_the_task(job, waiter, wait) or wait.owners
        return _to_owners(job, waiter, wait, owners, wait.evidence)
    claims = job.claims(waiter.process, wait.key) if wait.nature == "lock" else []
    if held := [(process, claim) for process, claim in claims if claim.held]:
        owners = tuple(dict.fromkeys(Owner(process.pid, claim.tid) for process, claim in held))
        return _to_owners(job, waiter, wait, owners, held[0][1].evidence)
    all_deny = {process for process, _ in claims} >= set(job.sharers(waiter.process, wait.key))
    if claims and all_deny and not (waiter.movement.dumped and is_shared(wait)):
        ways = [Way(None, Assumption.OWNER_GONE)]
        return Link(waiter, wait, "elimination", ways, fact=facts.Gone(unclaimed=True))
    return None


def _with_the_task(job: Job, waiter: Thread, wait: Wait) -> tuple[Owner, ...]:
    """Of a pool's workers, the one that says it has what is awaited."""
    claims = job.claims(waiter.process, str(wait.facts["task"])) if "task" in wait.facts else []
    return tuple(Owner(p.pid, claim.tid) for p, claim in claims if Owner(p.pid) in wait.owners)


def _to_owners(
    job: Job, waiter: Thread, wait: Wait, owners: tuple[Owner, ...], evidence: Evidence
) -> Link:
    holders: list[Node] = []
    gone: list[Owner] = []
    premises = [Assumption.OWNER_RECORDED]
    if evidence not in ("memory", "kernel"):
        premises = [Assumption.OWNER_INFERRED]
    for owner in owners:
        process = job.process(waiter.process.host, owner.pid) if owner.pid is not None else None
        if owner.pid is None or (process and process.ended and wait.nature != "end"):
            gone.append(owner)
        elif process and (holder := _holder(process, owner, wait)):
            holders.append(holder)
            if owner.tid is None and len(process.threads) > 1 and wait.nature != "lock":
                premises.append(Assumption.MAIN_THREAD_DECIDES)
            if process.observed is not waiter.process.observed:
                premises.append(Assumption.READ_APART)
    if gone and (wait.needs_all or len(gone) == len(owners)):
        ways = [Way(None, Assumption.OWNER_GONE)]
        return Link(waiter, wait, evidence, ways, fact=_gone(job, waiter, wait, gone[0]))

    named = [holder for holder in holders if isinstance(holder, Thread)]
    link = Link(waiter, wait, evidence, named=named, exact=len(named) == len(holders))
    link.needs_all = wait.needs_all and bool(holders)
    link.ways = [Way(None, premise) for premise in dict.fromkeys(premises)]
    if len(holders) + len(gone) < len(owners) and not link.needs_all:
        link.ways.append(Way(None, Assumption.NO_ANSWER))
        link.fact = facts.OutOfSight("owner")
    if traits(wait).child and wait.nature == "signal":  # SIGCHLD is one signal of many
        link.ways.append(Way(None, Assumption.NO_SIGNAL))
    if link.needs_all:
        link.ways.append(Way(all_of(holders)))
    elif evidence == "elimination":  # these are merely all the threads that there are
        link.named, link.exact = (), False
        link.ways += [Way(t, Assumption.BYSTANDER if is_resting(t) else None) for t in named]
    else:
        idle = Assumption.IDLE_WORKER if wait.nature == "result" else None
        link.ways += [Way(each, idle if _has_no_task(each) else None) for each in holders]
    _doubt_restarted(link)
    return link


def _doubt_restarted(link: Link) -> None:
    """Workers that never last. The pool's own threads would stir if any of them did its task."""
    wait, process = link.wait, link.waiter.process
    if wait.nature != "result" or wait.needs_all:
        return
    seen = (t.wait for s in process.record.samples for t in s.threads if t.tid == link.waiter.tid)
    same = (each for each in seen if each and (each.key, each.version) == (wait.key, wait.version))
    crews = list(map(_crew, same))
    generations: list[set[Hashable]] = []
    for crew in filter(None, crews):
        if not generations or crew.isdisjoint(generations[-1]):
            generations.append(crew)
    if len(generations) < _RESTARTS or not any(generations[-1] & crew for crew in crews[-2:]):
        return

    def is_own(way: Way) -> bool:
        return isinstance(way.target, Thread) and way.target.process is process

    link.ways = [w if is_own(w) else w.doubted(Assumption.RESTARTS_FAIL) for w in link.ways]
    link.fact = facts.Restarted(len(set().union(*crews)))


def _crew(wait: Wait) -> set[Hashable]:
    """A pool's workers. Those that were dead by the time of the look are known by their number."""
    newest = wait.facts.get("newest_worker")
    living: set[Hashable] = {o.pid for o in wait.owners if o.pid and o.tid is None}
    return living or ({("number", newest)} if newest else set())


def _has_no_task(holder: Node) -> bool:
    wait = holder.wait if isinstance(holder, Thread) and holder.movement.settled else None
    return wait is not None and wait.nature == "work"


def _holder(process: Process, owner: Owner, wait: Wait) -> Node | None:
    """Who acts for a process: it ends when its main thread does, and any thread may unlock."""
    if owner.task in process.by_task:
        return process.by_task[owner.task]
    if owner.tid is not None:
        return process.by_tid.get(owner.tid)
    if wait.nature != "lock" or not process.threads:
        return process.main

    def is_bystander(thread: Thread) -> bool:
        naps = thread.motion == "blocked" and thread.wait and thread.wait.timeout is not None
        return not thread.is_main and (thread.is_library or (is_resting(thread) and not naps))

    doubt = Assumption.NOT_THE_HOLDER
    return any_of([Way(t, doubt if is_bystander(t) else None) for t in process.threads])


def _gone(job: Job, waiter: Thread, wait: Wait, owner: Owner) -> facts.Gone:
    process, tid = waiter.process, owner.tid
    if tid is not None and (exit := process.record.thread_exits.get(tid)):
        return facts.Gone(tid, exit)
    dead = job.process(process.host, owner.pid or tid or 0)
    if dead and dead.record.exit and is_shared(wait):
        return facts.Gone(tid, dead.record.exit, dead)
    inherited = not is_shared(wait) and process.info.forked
    parent = job.parent(process)
    for thread in parent.threads if inherited and parent else ():
        if tid == (thread.sample.inner_tid or thread.tid):
            return facts.Gone(tid, at_fork=thread, forked=True)
    alone = len(process.threads) == 1
    return facts.Gone(tid, forked=inherited and (alone or bool(wait.facts.get("forked"))))


def to_sharers(graph: WaitGraph, candidates: Candidates, waiter: Thread, wait: Wait) -> Link:
    job, process = graph.job, waiter.process
    counts = former_wakers(job, waiter)
    usual = [thread for tid in counts if (thread := job.thread(process.host, tid))]
    native = traits(wait).searched
    request = Request(
        process,
        graph.demands[waiter] is Demand.OWED,
        waiter.libraries,
        for_python=traits(wait).python,
        involved=frozenset((*counts, *wait.reachers)),
        excluded=frozenset(() if native else wait.strangers),
        unrelated=frozenset(wait.strangers if native else ()),
        history=counts.total() >= USUAL and job.history_is_whole,
        usual_alive=bool(usual),
    )
    groups = candidates.among(job.sharers(process, wait.key), request)
    premise = Assumption.NO_ANSWER if _anybody_may_post(wait) else Assumption.ALL_IN_SIGHT
    link = Link(waiter, wait, "elimination", [Way(None, premise), *map(Way, groups)])
    link.likeliest = [
        t for tid in wait.reachers if (t := process.by_tid.get(tid)) not in (None, waiter) and t
    ]
    if usual:
        link.evidence, link.named = "history", usual
        link.fact = facts.Usually(sum(counts[t.tid] for t in usual), counts.total(), "wake-ups")
    return link


def former_wakers(job: Job, waiter: Thread) -> Counter[int]:
    """How often each tid has ended this wait."""
    wait = waiter.wait
    # Who released a lock before says nothing of who holds it now.
    if wait is None or wait.nature == "lock":
        return Counter()
    counts = _wakers(job).get((waiter.process, wait.key), Counter())
    # Python's waits share their call sites, and Thread.start() is one of them.
    return Counter() if waiter.process.info.python and counts.total() < USUAL else counts


@per_job
def _wakers(job: Job) -> dict[tuple[Process, str], Counter[int]]:
    """History is kept by call site, since futures and the like are new objects each time."""
    table: dict[tuple[Process, str], Counter[int]] = defaultdict(Counter)
    for process in job.live:
        for wakeups in process.record.wakeups.values():
            thread = process.by_tid.get(wakeups.tid)
            wait = thread.wait if thread and thread.is_at_site_of(wakeups) else None
            if wait and wakeups.waker not in wait.strangers:
                table[process, wait.key][wakeups.waker] += wakeups.count
    return dict(table)


def departures(job: Job, waiter: Thread) -> list[int | Process]:
    """The threads (by tid) and the relatives that have left, and might have ended this wait."""
    process, wait = waiter.process, waiter.wait
    wakers = (tid for tid, _ in former_wakers(job, waiter).most_common())
    left: list[int | Process] = [tid for tid in wakers if tid in process.record.thread_exits]
    if wait and (wait.owners or not is_private(wait)):
        parent = job.parent(process)
        relatives = [*job.children(process), *(job.children(parent) if parent else ())]
        left += [each for each in relatives if _died_unhandled(each)]
    return left


def _died_unhandled(process: Process) -> bool:
    """A status that only a parent's memory still has is likely one that it has dealt with."""
    exit = process.record.exit
    return exit is not None and process.has_failed and not (exit.remembered and exit.status)


def _anybody_may_post(wait: Wait) -> bool:
    """A process that does not exist yet can open named shared memory, and signal through it."""
    if is_private(wait) or traits(wait).python:  # Python unlinks its semaphores at once
        return False
    return not is_shared(wait) or wait.nature in ("signal", "work")
