"""Links for waits that record no owner: from who usually ends them, and by elimination."""

from collections import Counter, defaultdict
from functools import cache

from futextrace.analysis.job import Process, Thread
from futextrace.analysis.links.candidates import Candidates, only_sleeps, share_of
from futextrace.analysis.links.link import Link
from futextrace.model.state import Wait

USUAL = 2  # one wake-up is not yet a habit


class Ownerless:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self._wakers_in = cache(_wakers_by_resource)

    def link(self, waiter: Thread, wait: Wait) -> Link:
        candidates, process = self._candidates, waiter.process
        sharers = candidates.sharers(process, wait.key)
        # Who released a lock before says nothing of who holds it now.
        counts: dict[int, int] = (
            {} if wait.nature == "lock" else self._wakers_in(process).get(wait.key, {})
        )
        if process.info.python and sum(counts.values()) < USUAL:
            counts = {}  # Python's waits share their call sites: Thread.start() is one of them
        usual = [t for tid in counts if (t := candidates.job.thread(process.host, tid))]
        habit = sum(counts.values()) >= USUAL and candidates.job.history_is_whole
        strangers = frozenset(wait.strangers)
        began_ago = waiter.still_for

        def is_plausible(thread: Thread) -> bool:
            if not only_sleeps(thread) or thread.tid in counts:
                return True
            # A sleep that began after the wait did may be the very work that is awaited.
            uninvolved = thread.motion == "ticking" or thread.parked
            uninvolved = uninvolved and (bool(usual) or thread.still_for > began_ago)
            return not (
                thread.tid in strangers
                or (habit and uninvolved)
                or (thread.parked and wait.nature == "lock" and len(sharers) > 1)
            )

        def is_expected(thread: Thread) -> bool:
            bystander = thread.is_heartbeat or thread.parked
            return is_plausible(thread) and (thread.tid in counts or not bystander)

        test = (wait.key, wait.nature) if counts or strangers or len(sharers) > 1 else None
        link = Link(
            waiter,
            wait,
            "elimination",
            everyone=[candidates.everyone(each) for each in sharers],
            plausible=[
                candidates.group(each, ("plausible", test), is_plausible) for each in sharers
            ],
            expected=[candidates.group(each, ("expected", test), is_expected) for each in sharers],
            outside=_strangers_may_post(wait),
        )
        if strangers and process.gil_holder is waiter:
            wanting = (t for t in process.threads if t.wait and t.wait.kind == "gil")
            link.likeliest = [t for t in wanting if t.tid not in strangers]
        if usual:
            link.evidence, link.named = "history", usual
            link.detail = share_of(counts, usual, "wake-ups")
            if habit:
                active = [t for each in sharers for t in candidates.active(each).members]
                link.expected = [
                    *usual,
                    *(t for t in active if isinstance(t, Thread) and is_plausible(t)),
                ]
        return link

    def former_wakers(self, waiter: Thread, wait: Wait) -> list[int]:
        """Tids that used to end this wait, the most frequent first."""
        counts = self._wakers_in(waiter.process).get(wait.key, Counter())
        return [tid for tid, _ in counts.most_common()]


def _wakers_by_resource(process: Process) -> dict[str, Counter[int]]:
    """History is kept by call site, since futures and the like are new objects each time."""
    table: dict[str, Counter[int]] = defaultdict(Counter)
    for wakeups in process.record.wakeups.values():
        thread = process.by_tid.get(wakeups.tid)
        wait = thread.wait if thread and thread.is_at_site_of(wakeups) else None
        if wait and wakeups.waker not in wait.strangers:
            table[wait.key][wakeups.waker] += wakeups.count
    return dict(table)


def _strangers_may_post(wait: Wait) -> bool:
    """A process that does not exist yet can open named shared memory, and signal through it."""
    from_python = wait.kind.startswith(("py-", "mp-"))  # those are unlinked at once
    if wait.key.startswith("mem:") or from_python:
        return False
    return not wait.key.startswith("shared:") or wait.nature in ("signal", "work")
