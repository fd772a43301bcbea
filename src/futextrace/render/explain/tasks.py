"""The stories of causes among asyncio's tasks."""

from collections.abc import Sequence

from futextrace.analysis import causes
from futextrace.analysis.actors import Thread
from futextrace.analysis.job import Job
from futextrace.model.plumbing import own_frame
from futextrace.render.explain import advice
from futextrace.render.explain.story import Story, tell
from futextrace.render.explain.wording import doing, place, several, where, who

_BOUNDED = {
    "asyncio-pool": (
        "connection",
        "Read or close each response before making the next request, or make nested requests "
        "through a separate client; a larger pool only delays this.",
    ),
    "asyncio-semaphore": (
        "permit",
        "Release the permit before awaiting work that needs one, or give that work a separate "
        "semaphore; more permits only delay this.",
    ),
}


@tell.register
def _dead_task(cause: causes.DeadTask, job: Job, culprits: Sequence[Thread]) -> Story:
    link, dead = cause.links[0], cause.fact
    frame = own_frame(link.waiter.process.code.mark(dead.stack))
    root = dead.stack[-1].function if dead.stack else ""
    running = f", which ran {root}," if frame and frame.function != root else ""
    return Story(
        f"task '{dead.task.name}'{running} raised {dead.task.raised}"
        f"{f' in {place(frame)}' if frame else ''}, and {several(culprits)} still "
        f"{'waits' if len(culprits) == 1 else 'wait'}{where(link.waiter)} for {link.wait.label}",
        f"Mend the {dead.task.raised}, which asyncio does not log while the task is referenced. "
        "Pass a background task's exception on to those who wait for it, with a TaskGroup or a "
        "done callback.",
    )


@tell.register
def _exhausted(cause: causes.Exhausted, job: Job, culprits: Sequence[Thread]) -> Story:
    first, wanted = cause.links[0], cause.links[-1]
    how = "another" if first is wanted else "tasks that need another"
    noun, remedy = _BOUNDED[wanted.wait.kind]
    which = f"every {noun}" if wanted.exact else f"each {noun} that could be traced"
    return Story(
        f"no task can get {wanted.wait.label}: {which} is held by {several(culprits)}, "
        f"waiting{where(first.waiter)} for {how}",
        remedy,
    )


@tell.register
def _loop_blocked(cause: causes.LoopBlocked, job: Job, _: Sequence[Thread]) -> Story:
    thread, waiter = cause.culprits[0], cause.links[0].waiter
    return Story(
        f"{who(thread)} {doing(thread)}{where(thread)}, which blocks its event loop, so "
        f"{who(waiter, thread)} cannot run",
        advice.OFF_THE_LOOP,
    )
