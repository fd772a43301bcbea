"""A result that is awaited from workers who are all asleep, waiting for work.

The task was lost: its worker was killed, it failed without a word, or the wake-up went astray.
"""

from collections.abc import Iterator

from futextrace.analysis import advice, history
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.link import Link, threads_in
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import several, where, who


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    for waiter, link in graph.links.items():
        if link.wait.nature != "result" or link.wait.files or waiter in graph.explained:
            continue
        if waiter.still_for < WATCHED or link.outside or advice.is_backpressure(link.wait):
            continue
        if link.wait.owners:
            suspicion = _pool_is_idle(graph, link)
        else:
            suspicion = _usual_waker_sleeps(graph, link)
        if suspicion:
            yield suspicion


def _is_asleep(thread: Thread) -> bool:
    return thread.motion == "blocked" and not thread.expires and thread.still_for >= WATCHED


def _pool_is_idle(graph: WaitGraph, link: Link) -> Suspicion | None:
    waiter, workers = link.waiter, list(threads_in(link.expected))
    if not workers or not all(
        _is_asleep(t) and t.wait and t.wait.nature == "work" for t in workers
    ):
        return None
    # A thread that is still feeding the pool, or passing a result on, has the task in hand.
    if any(t.motion in ("moving", "busy") for t in waiter.process.threads):
        return None
    fed_slowly = waiter not in graph.waiting or link.wait.facts.get("feeding")
    patient = not waiter.expires or waiter.motion == "ticking"
    return Suspicion(
        "abandoned-wait",
        "likely" if patient and (waiter in graph.firm or not fed_slowly) else "possible",
        f"{who(waiter)} waits{where(waiter)} for {link.wait.label}, but every worker is idle: "
        "nobody has the task",
        advice.for_abandoned(link.wait),
        [waiter],
        [link],
        details=history.departures(graph, link),
    )


def _usual_waker_sleeps(graph: WaitGraph, link: Link) -> Suspicion | None:
    waiter, workers = link.waiter, [t for t in link.named if t in graph.links]
    if link.evidence != "history" or waiter not in graph.waiting or len(workers) < len(link.named):
        return None
    theirs = [graph.links[worker] for worker in workers]
    if not all(_is_asleep(k.waiter) and not k.committed and not k.wait.files for k in theirs):
        return None
    proof = [text for k in theirs if (text := history.early_notify(graph, k))]
    # They sleep until this very thread gives them work, and it is waiting for them.
    mutual = all(k.named == [waiter] for k in theirs) and graph.job.history_is_whole
    sure = waiter in graph.firm or (mutual and not waiter.expires and waiter in graph.sealed)
    return Suspicion(
        "abandoned-wait",
        "likely" if sure else "possible",
        f"{who(waiter)} waits{where(waiter)} for {link.wait.label}; {several(workers, waiter)} "
        f"used to complete it, and now sleep{'s' if len(workers) == 1 else ''}{where(workers[0])} "
        f"on {theirs[0].wait.label}",
        advice.LOST_WAKEUP if proof else advice.LOST_WAKEUP_OR_TASK,
        [waiter, *workers],
        [link, *theirs],
        details=proof[:1]
        or ["A lost wake-up is suspected: `record --probe condvar` can prove it."],
        stage="lost-wakeup" if proof else None,
    )
