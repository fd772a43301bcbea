"""Waits whose other party has gone, or is never going to act."""

from collections.abc import Iterator
from typing import Literal

from futextrace.analysis import facts, reduction
from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Assumption, Grade
from futextrace.analysis.causes import (
    GuessedCycle,
    LeakedPipe,
    LostTask,
    LostWakeup,
    OwnerGone,
    Root,
    Unended,
)
from futextrace.analysis.classifiers.cycles import MOST_STARTS
from futextrace.analysis.graph import Demand, Link, WaitGraph
from futextrace.analysis.links.memory import departures
from futextrace.analysis.traits import is_particular, is_private, traits
from futextrace.model.events import CondvarUse
from futextrace.model.plumbing import own_frame
from futextrace.model.state import Frame


def owner_gone(graph: WaitGraph, root: Root) -> OwnerGone | None:
    for link in root.links:
        if isinstance(link.fact, facts.Gone):
            others = (each for each in graph.on_same_resource(link) if each is not link)
            links = [link, *(each for each in others if isinstance(each.fact, facts.Gone))]
            return OwnerGone(culprits=[each.waiter for each in links], links=links, fact=link.fact)
    return None


def leaked_pipe(graph: WaitGraph, root: Root) -> LeakedPipe | None:
    for link in (*root.chain[-1:], *root.links):
        if isinstance(fact := link.fact, facts.Leak):
            return LeakedPipe(culprits=[link.waiter, fact.keeper], links=[link], fact=fact)
    return None


def lost_task(graph: WaitGraph, root: Root) -> LostTask | None:
    for link in root.links:
        doubts = {way.unless for way in link.ways if way.target}
        restarted = isinstance(link.fact, facts.Restarted)
        unplaced = link.wait.cluster_tasks is not None and not link.named
        if restarted or unplaced or (link.wait.owners and doubts == {Assumption.IDLE_WORKER}):
            return LostTask(culprits=[link.waiter], links=[link])
    return None


def lost_wakeup(graph: WaitGraph, root: Root) -> LostWakeup | None:
    for link in (*root.chain[-1:], *root.links):
        wait = link.wait
        if (
            wait.nature != "result"
            or link.evidence != "history"
            or wait.files
            or traits(wait).backpressure
        ):
            continue
        theirs = [graph.links[worker] for worker in link.named if worker in graph.links]
        if len(theirs) == len(link.named) and all(map(_sleeps_in_memory, theirs)):
            early = next(((k, use) for k in theirs if (use := early_notify(k))), None)
            return LostWakeup(
                culprits=[link.waiter, *link.named],
                links=[link, *theirs],
                stage="lost-wakeup" if early else None,
                early=early,
            )
    return None


def _sleeps_in_memory(link: Link) -> bool:
    wait = link.wait
    return wait.timeout is None and not (is_particular(wait) or wait.files or wait.owners)


def early_notify(link: Link) -> CondvarUse | None:
    """Proof, from the condition variable's uprobes, that its last notify preceded the wait."""
    waiter = link.waiter
    for use in waiter.process.observed.latest(CondvarUse):
        if link.wait.key != f"mem:{use.pid}:{use.address:#x}" or use.waiter != waiter.tid:
            continue
        if use.notified is None or use.waited is None or use.notified >= use.waited:
            return None
        # The notify that ended its previous wait came earlier too, and was not lost.
        heard = any(
            past.began <= use.notified <= past.ended
            and past.stack_pointer == waiter.sample.stack_pointer
            for past in (waiter.activity.recent if waiter.activity else ())
        )
        return None if heard else use
    return None


def unended(graph: WaitGraph, root: Root) -> Unended | GuessedCycle | None:
    links = [*root.chain[-1:], *root.links]
    blamed = _worth_blaming(root)
    if not blamed or (root.grade is Grade.GUESSED and _may_only_be_slow(graph, blamed[0])):
        return None
    first = blamed[0]
    waiter, wait, process = first.waiter, first.wait, first.waiter.process
    departed = departures(graph.job, waiter)
    if cycle := _referred_cycle(root):
        culprits = [link.waiter for link in cycle]
        return GuessedCycle(kind="deadlock", culprits=culprits, links=cycle, referred=True)
    if past := _past_the_others(root, first):
        return GuessedCycle(kind="deadlock", culprits=[past.waiter], links=[past], passed=True)
    if cycle := _guess_cycle(first, root, bool(departed)):
        culprits = [*(link.waiter for link in cycle), *(first.likeliest if len(cycle) == 1 else ())]
        return GuessedCycle(kind="deadlock", culprits=culprits, links=cycle)

    parent = graph.job.parent(process)
    # A library's threads, such as a queue's feeder, do not take the program's locks.
    others = (t for t in process.threads if t is not waiter)
    alone = all(thread.is_library and wait.nature == "lock" for thread in others)
    inherited = process.info.forked and alone and is_private(wait)
    why: Literal["forked", "alone", "all-waiting", "bystanders"] = "all-waiting"
    if inherited and (is_particular(wait) or parent is None or len(parent.threads) != 1):
        why = "forked"
    elif root.grade is Grade.GUESSED:
        why = "bystanders"
    elif all(link in blamed or link.wait.nature == "end" for link in root.links):
        why = "alone"
    nearby = (*links, *filter(None, map(graph.links.get, graph.waiters_of(waiter))))
    exiting = [link for link in nearby if link.wait.facts.get("at_exit")]
    awaits_result = traits(wait).future and graph.demands[waiter] is Demand.OWED
    # With no history to say who completes a future, those that sleep beside it are suspects.
    beside = filter(None, map(graph.links.get, process.threads if awaits_result else ()))
    sleepers = [k for k in beside if traits(k.wait).timer and _sleeps_in_memory(k)]
    return Unended(
        culprits=[link.waiter for link in blamed],
        links=[*(link for link in exiting[:1] if link not in blamed), *blamed],
        why=why,
        waiters=[link.waiter for link in blamed if link.wait.key == wait.key],
        at_exit=bool(exiting),
        departed=departed,
        sleepers=[
            k for k in sleepers if not k.waiter.is_library and k.waiter.tid not in wait.strangers
        ],
    )


def _may_only_be_slow(graph: WaitGraph, link: Link) -> bool:
    """Whether there is more to be said of what it does than of who might end its wait."""
    ticks = link.wait.timeout is not None and traits(link.wait).timer
    return ticks or bool(link.wait.files) or link.waiter in graph.lock_waiters


def _worth_blaming(root: Root) -> list[Link]:
    """Not the idle threads around, unless somebody waits for one of them in particular."""
    links = [link for link in root.links if link.wait.nature not in ("disk", "device", "ranks")]
    owed = (link for link in links if link.wait.nature in ("lock", "result"))
    if insistent := [
        link for link in owed if not (link.exact or isinstance(link.fact, facts.Gone))
    ]:
        return sorted(insistent, key=lambda link: link.wait.nature != "lock")
    awaited = {t for link in (*root.chain, *links) if is_particular(link.wait) for t in link.named}
    open_ended = [link for link in links if not (is_particular(link.wait) or link.wait.owners)]
    chosen = [k for k in open_ended if k.waiter in awaited or k.waiter.is_main] or open_ended
    return sorted(chosen, key=lambda link: (link.wait.nature == "work", link.waiter not in awaited))


def _referred_cycle(root: Root) -> list[Link] | None:
    """Waiters for locks, each of whose stacks refers to the lock that the one before it wants."""
    links = {link.waiter: link for link in root.links if link.wait.nature == "lock"}
    searched = [link for link in links.values() if traits(link.wait).searched and not link.exact]

    def holders(thread: Thread) -> Iterator[tuple[Thread, float]]:
        link = links[thread]
        for other in link.named or link.likeliest:
            if other in links and links[other].wait.key != link.wait.key:
                yield other, 1.0

    for link in searched[:MOST_STARTS]:
        closers = {t for t in links if any(other is link.waiter for other, _ in holders(t))}
        if path := reduction.cheapest_path(link.waiter, closers, holders):
            return [links[thread] for thread in path]
    return next(([k] for k in searched if k.waiter.tid in k.wait.reachers), None)


def _past_the_others(root: Root, first: Link) -> Link | None:
    """Of a lock's waiters, the only one that has got beyond the line at which the rest wait."""
    links = [link for link in root.links if link.wait.nature == "lock"]
    if not traits(first.wait).searched or {link.wait.key for link in links} != {first.wait.key}:
        return None
    if any(thread.wait is None or thread.wait.nature != "end" for thread in first.likeliest):
        return None  # a thread that refers to the lock, and does not merely join, says more
    sites = {link: own_frame(link.waiter.stack) for link in links}
    for entry in dict.fromkeys(filter(None, sites.values())):
        others = [link for link, site in sites.items() if site != entry]
        if len(others) == 1 and _is_beyond(others[0].waiter, entry):
            return others[0]
    return None


def _is_beyond(thread: Thread, entry: Frame) -> bool:
    """Without line numbers, a call that the same function has made is the only sign."""
    same = [f for f in thread.stack if (f.function, f.file) == (entry.function, entry.file)]
    return any(entry.line is None or (frame.line or 0) > entry.line for frame in same)


def _guess_cycle(first: Link, root: Root, somebody_left: bool) -> list[Link] | None:
    wait, process = first.wait, first.waiter.process
    others = [link for link in root.links if link.wait.key != wait.key]
    if wait.nature == "lock" and (rivals := [k for k in others if k.wait.nature == "lock"]):
        return [first, rivals[0]]
    if somebody_left:
        return None
    rivals = [link for link in others if traits(link.wait) is traits(wait)]
    if traits(wait).handshake and rivals:
        return [first, rivals[0]]
    if not (traits(wait).scoped and is_private(wait)):
        return None
    if rivals := [k for k in others if k.wait.nature == "result" and not traits(k.wait).future]:
        return [first, rivals[0]]
    # A thread that merely waits for this one gives no sign of holding anything.
    return [first] if len(process.threads) > 1 or not process.info.forked else None
