"""The stories of causes among ranks and on GPUs."""

from collections.abc import Sequence

from futextrace.analysis import causes, facts
from futextrace.analysis.actors import Thread
from futextrace.analysis.classifiers.ranks import alike
from futextrace.analysis.job import Job
from futextrace.analysis.parallel.devices import last_used
from futextrace.analysis.parallel.driver import Stall
from futextrace.analysis.parallel.enqueued import awaited_by
from futextrace.analysis.parallel.launches import call_of, ranks_by_process
from futextrace.analysis.parallel.matching import as_operation
from futextrace.model.gpu import Gpu
from futextrace.model.units import duration
from futextrace.render.explain import advice, edges
from futextrace.render.explain.collectives import arrival, parting, remedy_for
from futextrace.render.explain.rank_wording import (
    at,
    collective,
    departure,
    name,
    position,
    subject,
)
from futextrace.render.explain.story import Story, tell
from futextrace.render.explain.wording import doing, who

Threads = Sequence[Thread]

_SHOWN = 4

_SAME_ORDER = (
    "Every rank of a group must make the same collectives in the same order. Look for a condition "
    "or a loop count that differs by rank: logging on one rank, an early exit, a skipped step."
)
_EQUAL_BATCHES = (
    " If it only ran out of data first, give every rank the same number of batches, or use "
    "DistributedDataParallel's join()."
)
_PAIR_UP = "Make each send's communicator, peer and tag match a receive. A blocking send may wait "
_PAIR_UP_IN = {
    "MPI": "for its receive, so in a ring use MPI_Sendrecv, or post an MPI_Irecv first.",
    "torch": "for its receive, so post them together with batch_isend_irecv, or use irecv first.",
}
_ON_DEVICE = {
    "abort": "An abort frees memory, which waits for the whole device, and a kernel there still "
    "waits for ranks that will not come. Abort every communicator of the process together, from a "
    "thread that holds no lock, or exit without clean-up (os._exit). Then find why the first rank "
    "left.",
    "departure": "A collective's kernel waits for ever for a rank that has gone. Read that rank's "
    "output, and have the job end when one fails (in PyTorch: TORCH_NCCL_ASYNC_ERROR_HANDLING=1).",
    "fault": "The device has failed: see the Xid in dmesg, then reset it or drain the node.",
    None: "Look for a kernel that never ends (`cuda-gdb -p`), or a collective that a rank skipped.",
}


@tell.register
def _rank_left(cause: causes.RankLeft, job: Job, culprits: Threads) -> Story:
    gone = departure(cause.fact.launch, cause.fact.numbers)
    call = call_of(culprits[0])
    why = "it failed, or ran out of work before the others"
    steps = ", and give every rank the same number of steps"
    if call and call.pattern == "setup":
        why, steps = "it ended before it joined", ""
    return Story(
        f"{gone}, while {position(job, alike(job, culprits)[-1])}",
        f"Read the output of the rank that left: {why}. Have the launcher end the job when a rank "
        f"exits{steps}.",
        opens_with_death=True,
    )


@tell.register
def _rank_cycle(cause: causes.RankCycle, job: Job, _: Threads) -> Story:
    cycle, sets = cause.links, cause.sets
    remedy = _SAME_ORDER
    call = call_of(sets[0][0])
    if cause.pairwise:
        remedy = _PAIR_UP + _PAIR_UP_IN["MPI" if call and call.library == "MPI" else "torch"]
    elif call and any(each.awaited and (each.tag or 0) >= 0 for each in call.messages):
        remedy = (
            "Check that each message is sent and received, with the same peer and tag, before the "
            "next collective, and that every rank then makes that collective."
        )
    elif any(map(_is_in_ddp, sets)) and (out := [s for s in sets if not _is_in_ddp(s)]):
        remedy = f"{position(job, out[0])}, outside the training step. {remedy}{_EQUAL_BATCHES}"
    elif any((each := call_of(s[0])) and each.operation == "new_group" for s in sets):
        remedy = "Every rank must call new_group, in the same order, even if it is no member."
    if cause.kind == "deadlock":
        shown = [position(job, [link.waiter]) for link in cycle[:3]]
        rest = f"; and so on round {len(cycle):,} threads" if len(cycle) > 3 else ""
        return Story(f"{shown[0]}, while {'; '.join(shown[1:])}{rest}", remedy)
    positions = [position(job, threads) for threads in sets[: _SHOWN + 1]]
    summary = f"{positions[0]}, while {position(job, sets[-1])}"
    if len(sets) == 1:
        summary = f"{positions[0]}, with arguments or counts that do not pair"
    details = [f"{each}." for each in positions[1 : len(sets) - 1]]
    if any(isinstance(link.fact, facts.Behind) and link.fact.queued for link in cycle):
        summary += ": they enqueued these in different orders"
    return Story(summary, remedy, [*details, *parting(job, sets[0][0].process)])


def _is_in_ddp(threads: Threads) -> bool:
    return any(frame.function.startswith("c10d::Reducer::") for frame in threads[0].stack)


@tell.register
def _straggler(cause: causes.Straggler, job: Job, culprits: Threads) -> Story:
    end, late, waiting = cause.culprits[0], cause.late, cause.links[0]
    if late is end:
        opening = subject(job, culprits, "is a straggler: it", "are stragglers: the first")
    else:
        opening = f"{name(job, [late.process])} is a straggler: {who(end, late)}"
    ranks = (t for t in job.threads if t.process in ranks_by_process(job) or t is waiting.waiter)
    others = [t for t in ranks if t.wait and t.wait.label == waiting.wait.label]
    own = next((link for link in cause.links if link.waiter is end), None)
    remedy = advice.for_chain_end(end, own, None, holds=False)
    return Story(
        f"{opening} {doing(end)}{at(end)}, while {position(job, others)}",
        f"The others go on as soon as it arrives. {remedy}",
    )


@tell.register
def _stranded(cause: causes.Stranded, job: Job, culprits: Threads) -> Story:
    why = edges.detail(job, cause.links[0]) or "the other parties are unknown"
    call = call_of(culprits[0])
    remedy = "the call may only be large, or the network between them has failed"
    if call and call.pattern == "setup":
        remedy = "check that all have the same address, port and world size"
    return Story(
        f"{position(job, culprits)}; {why}",
        f"If ranks are missing, merge a trace from every node. If all are there, {remedy}.",
    )


@tell.register
def _gpu_stall(cause: causes.GpuStall, job: Job, culprits: Threads) -> Story:
    (first, *others), fact = cause.stalls, cause.fact
    summary = _call(first)
    if others:
        summary += f", and {who(others[0].thread, first.thread)} in {others[0].function}"
    if fact.notable:
        summary += f"; {_device(fact.notable)}"
    if fact.gone and not any(rank.process.has_failed for rank in fact.gone.launch.ranks.values()):
        summary += f"; {departure(fact.gone.launch, fact.gone.numbers)}"
    details = [f"{_call(stall)}." for stall in others[: _SHOWN - 1]]
    details += (f"{_device(device)}{_memory(device)}." for device in fact.devices[:_SHOWN])
    standing = awaited_by(job, first.thread)
    remedy = _ON_DEVICE[fact.reason]
    if standing and isinstance(standing.obstacle, facts.Arrived):
        summary += f"; {arrival(job, standing.obstacle)}"
        remedy = remedy if fact.reason else remedy_for(standing.obstacle)
    elif used := last_used(job, first.thread.process):
        counted = "" if used.identity else ", counted from the attach"
        last = collective(as_operation(used.recent[-1]))
        details.append(f"The last collective that it enqueued was {last}{counted}.")
    return Story(summary, remedy, details)


def _call(stall: Stall) -> str:
    what = stall.function
    if stall.within and stall.within != what:
        what += f" under {stall.within}"
    if stall.stream is not None:
        what += f" on stream {stall.stream:#x}"
    lasted = duration(stall.duration) if stall.timed else f"at least {duration(stall.duration)}"
    return f"{who(stall.thread)} has been in {what}{at(stall.thread)} for {lasted}"


def _device(device: Gpu) -> str:
    use = "of unknown use" if device.utilization is None else f"at {device.utilization}%"
    errors = f" after Xid {', '.join(map(str, dict.fromkeys(device.xids)))}" if device.xids else ""
    return f"GPU {device.index} is {use}{errors}"


def _memory(device: Gpu) -> str:
    if device.memory_used is None or device.memory_total is None:
        return f" ({device.name})"
    used, total = (amount / (1 << 30) for amount in (device.memory_used, device.memory_total))
    return f" ({device.name}, {used:.1f} of {total:.0f} GiB in use)"
