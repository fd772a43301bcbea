"""Threads that do not come back from the CUDA driver, which may only be a long kernel."""

from collections.abc import Iterator

from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Job, Process
from futextrace.analysis.parallel import nccl, words
from futextrace.analysis.parallel.driver import Stall, devices_of, is_aborting, stalls
from futextrace.analysis.parallel.launches import Launch, launches, per_job, ranks_by_process
from futextrace.analysis.wording import who
from futextrace.model.gpu import Gpu
from futextrace.model.units import duration

_BUSY = 90  # percent
_SHOWN = 4
# After these the device needs a reset: memory errors, a lost link or bus, hung firmware.
_FATAL_XIDS = frozenset((48, 62, 74, 79, 95, 119, 120))

_ABORT = (
    "An abort frees memory, which waits for the whole device, and a kernel there still waits for "
    "ranks that will not come. Abort every communicator of the process together, from a thread "
    "that holds no lock, or exit without clean-up (os._exit). Then find why the first rank left."
)
_DEPARTED = (
    "A collective's kernel waits for ever for a rank that has gone. Read that rank's output, and "
    "have the job end when one fails (in PyTorch: TORCH_NCCL_ASYNC_ERROR_HANDLING=1)."
)
_FAULT = "The device has failed: see the Xid in dmesg, then reset it or drain the node."
_SLOW = (
    "It may only be a long kernel: `--hang-after S` says how long is too long. Run the job under "
    "`futextrace record` from its start to compare the ranks' collectives."
)


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    for process, found in stalls(graph.job).items():
        unexplained = [stall for stall in found if stall.thread not in graph.explained]
        if unexplained:
            yield _describe(graph, process, unexplained)


@per_job
def _departures(job: Job) -> dict[Launch, tuple[str, bool]]:
    """Who has gone, and whether one of them is known to have failed."""
    return {
        launch: (
            words.departure(launch, launch.gone),
            any(
                exit.signal or exit.status
                for rank in launch.ranks.values()
                if rank.gone and (exit := rank.process.record.exit)
            ),
        )
        for launch in launches(job)
        if launch.gone
    }


def _describe(graph: WaitGraph, process: Process, found: list[Stall]) -> Suspicion:
    job = graph.job
    found.sort(key=lambda stall: (not is_aborting(stall.thread), -stall.duration))
    first = found[0]
    devices = devices_of(job, process)
    placed = ranks_by_process(job).get(process)
    gone, failed = _departures(job).get(placed[0], ("", False)) if placed else ("", False)
    busy = [device for device in devices if (device.utilization or 0) >= _BUSY]
    faulty = [device for device in devices if _FATAL_XIDS.intersection(device.xids)]
    collective = nccl.last_collective(job, process)

    # Ranks that merely finished first say nothing about a kernel of this rank's own.
    within = str(_within(first) or "")
    needs_peers = within not in ("", "ncclCommDestroy", "ncclCommFinalize", "commReclaim")
    others_wait = any(_within(stall) is None for stall in found)
    advice = None
    if faulty:
        advice = _FAULT
    elif is_aborting(first.thread) and (gone or busy or others_wait):
        advice = _ABORT
    elif gone and (needs_peers or (failed and collective)):
        advice = _DEPARTED

    summary = _call(first)
    if len(found) > 1:
        summary += f", and {who(found[1].thread, first.thread)} in {found[1].function}"
    if faulty or busy:
        summary += f"; {_device((faulty or busy)[0])}"
    if gone:
        summary += f"; {gone}"
    details = [f"{_call(stall)}." for stall in found[1:_SHOWN]]
    details += (f"{_device(device)}{_memory(device)}." for device in devices[:_SHOWN])
    if collective:
        details.append(f"The last collective that it enqueued was {collective}.")
    threads = [stall.thread for stall in found]
    return Suspicion(
        "gpu-stall",
        "likely" if advice else "possible",
        summary,
        advice or _SLOW,
        threads,
        [graph.links[thread] for thread in threads],
        details=details,
        still_for=first.duration,
    )


def _within(stall: Stall) -> int | str | None:
    return stall.thread.wait.facts.get("nccl") if stall.thread.wait else None


def _call(stall: Stall) -> str:
    within = _within(stall)
    what = stall.function
    if within and within != what:
        what += f" under {within}"
    if stall.stream is not None:
        what += f" on stream {stall.stream:#x}"
    lasted = duration(stall.duration) if stall.timed else f"at least {duration(stall.duration)}"
    return f"{who(stall.thread)} has been in {what}{words.at(stall.thread)} for {lasted}"


def _device(device: Gpu) -> str:
    use = "of unknown use" if device.utilization is None else f"at {device.utilization}%"
    errors = f" after Xid {', '.join(map(str, dict.fromkeys(device.xids)))}" if device.xids else ""
    return f"GPU {device.index} is {use}{errors}"


def _memory(device: Gpu) -> str:
    if device.memory_used is None or device.memory_total is None:
        return f" ({device.name})"
    used, total = (amount / (1 << 30) for amount in (device.memory_used, device.memory_total))
    return f" ({device.name}, {used:.1f} of {total:.0f} GiB in use)"
