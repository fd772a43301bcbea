"""Waits for a child process that do not sleep in wait4: sentinels and polling."""

import contextlib

from msgspec.structs import replace

from futextrace.model.state import Owner, Wait
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.python.waiter import Waiter
from futextrace.waits.sample import Sample


def _read_family(sample: Sample) -> dict[int, int]:
    """A process's children and grandchildren (a fork server's), by the pids that it knows."""
    target = sample.target
    children = target.children(sample.process.pid)
    family = {}
    for each in (*(p for child in children for p in target.children(child)), *children):
        with contextlib.suppress(OSError):
            family[target.status(each, each).inner_tid] = each
    return family


def owner_of_pid(waiter: Waiter, inner_pid: int | None) -> Owner:
    """The process that a pid stored in the waiter's memory names."""
    process = waiter.sample.process
    if all(inner == outer for inner, outer in process.outer_tids.items()):
        return (
            Owner(inner_pid) if inner_pid and not process.target.has_ended(inner_pid) else Owner()
        )
    return Owner(waiter.sample.once(_read_family).get(inner_pid or 0))


def owner_of_worker(waiter: Waiter, worker: Object) -> Owner:
    """A multiprocessing.Process, or the Thread that stands in for one."""
    if worker.is_a("Thread"):
        return waiter.owner_of_thread(worker)
    return owner_of_pid(waiter, worker.attr("_popen", "pid").as_int())


def decode_sentinels(waiter: Waiter) -> Wait | None:
    """Process.join with a timeout or through a fork server, and connection.wait on sentinels."""
    below = waiter.os_thread.wait
    if not below or not below.files or not waiter.inside("multiprocessing/connection", "wait"):
        return None
    children = waiter.interpreter.module("multiprocessing.process").attr("_children").items()
    by_sentinel = {each.attr("_sentinel").as_int(): each for each in children}
    if not all(file.fd in by_sentinel for file in below.files):
        return None
    owners = tuple(owner_of_worker(waiter, by_sentinel[file.fd]) for file in below.files)
    if not all(owner.pid for owner in owners):
        return None  # it has ended, and whoever inherited the sentinel's pipe keeps it open
    label = f"the end of process {owners[0].pid}" if len(owners) == 1 else "the end of any child"
    return waiter.refine(
        kind="child", nature="end", label=label, owners=owners, needs_all=len(owners) == 1, files=()
    )


def decode_subprocess(waiter: Waiter) -> Wait | None:
    below = waiter.os_thread.wait
    if below is None:
        return None
    if (frame := waiter.inside("subprocess", "_wait")) and below.kind == "sleep":
        wait = wait_for(waiter, frame.local("self"))  # with a timeout, Popen.wait polls
        return wait and replace(wait, timeout=frame.local("timeout").as_number(), restless=True)
    if below.files and waiter.inside("subprocess", "communicate"):
        return waiter.refine(nature="result")
    return None


def wait_for(waiter: Waiter, child: Object) -> Wait | None:
    """The end of a Popen or a multiprocessing.Process; None if it has ended."""
    owner = owner_of_pid(waiter, (child.attr("_popen") or child).attr("pid").as_int())
    label = f"the end of process {owner.pid}"
    return waiter.wait("child", "end", child, label, owners=(owner,)) if owner.pid else None
