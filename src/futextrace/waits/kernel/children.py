"""wait4 and waitid, and a parent that vfork has suspended."""

import os
from collections.abc import Iterable
from typing import Literal

from futextrace.model.state import Owner, Wait
from futextrace.waits.kernel.calls import blocked_in, wait_channel
from futextrace.waits.kernel.timeouts import as_int
from futextrace.waits.sample import Sample, SampledThread

_P_PIDFD = 3


def list_children(sample: Sample) -> list[int]:
    return sorted(sample.target.children(sample.process.pid))


def wait_for_any(sample: Sample, pids: Iterable[int], which: str = "any") -> Wait:
    owners = tuple(Owner(pid) for pid in pids)
    label = f"the end of process {owners[0].pid}" if len(owners) == 1 else "the end of any child"
    key = f"child:{sample.process.pid}:{which}"
    return Wait("child", "end", key, label, owners, len(owners) == 1, "kernel")


def decode(thread: SampledThread) -> Wait | None:
    sample = thread.sample
    if call := blocked_in(thread, "wait4"):
        number = as_int(call.args[0])
        selector = os.P_PID if number > 0 else os.P_ALL if number == -1 else os.P_PGID
        number = abs(number)
    elif call := blocked_in(thread, "waitid"):
        selector, number = as_int(call.args[0]), as_int(call.args[1])
    else:
        return None
    if selector == _P_PIDFD:
        file = sample.files.get(number)
        return wait_for_any(sample, [file.pid] if file and file.pid else [], f"fd{number}")
    pids = sample.once(list_children)
    if selector == os.P_ALL:
        return wait_for_any(sample, pids)
    # The argument is an id in the parent's pid namespace, and its children may be in deeper ones.
    field: Literal["NSpid", "NSpgid"] = "NSpid" if selector == os.P_PID else "NSpgid"
    own = sample.target.nested_ids(sample.process.pid, field)
    level, number = len(own) - 1, number or (own[-1] if own else 0)
    chosen = [
        pid for pid in pids if sample.target.nested_ids(pid, field)[level : level + 1] == [number]
    ]
    return wait_for_any(sample, chosen, f"{field}{number}")


def decode_vfork(thread: SampledThread) -> Wait | None:
    if thread.state != "D":
        return None
    cloning = blocked_in(thread, "vfork", "clone", "clone3")
    if not cloning and wait_channel(thread) not in ("kernel_clone", "wait_for_vfork_done"):
        return None
    target, pid = thread.sample.target, thread.sample.process.pid
    newest = target.children_of_thread(pid, thread.tid)[-1:]
    if not newest or not target.stat(newest[0]).forked:
        return None
    label = f"the exec or exit of process {newest[0]}, after vfork"
    return Wait(
        "child", "end", f"child:{pid}:vfork{newest[0]}", label, (Owner(newest[0]),), True, "kernel"
    )
