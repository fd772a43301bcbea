"""Calls into the CUDA driver and the state of the devices, from stacks, probes and NVML."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.job import Job, per_job
from futextrace.analysis.progress import WATCHED
from futextrace.model.gpu import NCCL_ABORT, DriverCall, Gpu, GpuSample
from futextrace.model.snapshot import DriverCallView, GpuView

_FRESH_FOR = 10.0  # seconds for which NVML's last answer stands for the present


class Stall(Struct, frozen=True):
    """A thread that has stayed in one call."""

    thread: Thread
    function: str
    duration: float
    timed: bool  # the probes saw it begin; otherwise it has lasted at least so long
    stream: int | None

    @property
    def within(self) -> int | str | None:
        """The NCCL call that made it."""
        return self.thread.wait.facts.get("nccl") if self.thread.wait else None


def is_aborting(thread: Thread) -> bool:
    wait = thread.sample.wait
    return wait is not None and wait.facts.get("nccl") == NCCL_ABORT


@per_job
def _latest_calls(job: Job) -> dict[Thread, DriverCall]:
    table = {}
    for source, host in zip(job.observed, job.hosts, strict=True):
        for call in source.latest(DriverCall):
            thread = job.thread(host, call.tid)
            if thread and thread.process.observed is source and thread.process.pid == call.pid:
                table[thread] = call
    return table


@per_job
def stalls(job: Job) -> dict[Process, list[Stall]]:
    table = defaultdict(list)
    for thread in job.threads:
        if (stall := _stall(job, thread)) and stall.duration >= WATCHED:
            table[thread.process].append(stall)
    for found in table.values():
        found.sort(key=lambda stall: (not is_aborting(stall.thread), -stall.duration))
    return dict(table)


def _stall(job: Job, thread: Thread) -> Stall | None:
    wait, sample = thread.wait, thread.process.sample
    if wait is None or wait.nature != "device" or sample is None:
        return None
    call = _latest_calls(job).get(thread)
    if call and call.is_under_way(wait):
        return Stall(thread, call.function, max(0.0, sample.t - call.began), True, call.stream)
    function = str(wait.facts.get("function", wait.label))
    return Stall(thread, function, thread.still_for, False, None)


@per_job
def _devices(job: Job) -> dict[str, tuple[Gpu, ...]]:
    return {
        host: sample.devices
        for source, host in zip(job.observed, job.hosts, strict=True)
        for sample in source.latest(GpuSample)
        if source.now - sample.t < _FRESH_FOR
    }


def devices_of(job: Job, process: Process) -> tuple[Gpu, ...]:
    """NVML's pids may be another namespace's. Then only a host's sole device is known."""
    devices = _devices(job).get(process.host, ())
    pids = {process.pid, process.main and process.main.sample.inner_tid}
    used = tuple(device for device in devices if pids.intersection(device.pids))
    return used or (devices if len(devices) == 1 else ())


def gpus(job: Job) -> Iterator[GpuView]:
    return (GpuView(host, device) for host, devices in _devices(job).items() for device in devices)


def driver_calls(job: Job) -> Iterator[DriverCallView]:
    stalled = {stall.thread: stall for each in stalls(job).values() for stall in each}
    for thread, stall in stalled.items():
        yield DriverCallView(thread.id, stall.function, stall.duration, True, stall.stream)
    for thread, call in _latest_calls(job).items():
        if thread not in stalled and call.site is None:
            end = thread.process.observed.now if call.ended is None else call.ended
            under_way = call.ended is None
            yield DriverCallView(
                thread.id, call.function, end - call.began, under_way, call.stream, call.result
            )
