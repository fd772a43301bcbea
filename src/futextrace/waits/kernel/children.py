"""wait4 and waitid, and a parent that vfork has suspended."""

import os
from collections.abc import Iterable
from typing import Literal

from futextrace.model.state import Owner, Wait
from futextrace.waits.kernel.calls import blocked_in, wait_channel
from futextrace.waits.kernel.timeouts import as_int
from futextrace.waits.subject import Scene, Subject

_P_PIDFD = 3


def list_children(scene: Scene) -> list[int]:
    return sorted(scene.target.children(scene.process.pid))


def wait_for_any(scene: Scene, pids: Iterable[int], which: str = "any") -> Wait:
    owners = tuple(Owner(pid) for pid in pids)
    label = f"the end of process {owners[0].pid}" if len(owners) == 1 else "the end of any child"
    key = f"child:{scene.process.pid}:{which}"
    return Wait("child", "end", key, label, owners, len(owners) == 1, "kernel")


def decode(subject: Subject) -> Wait | None:
    scene = subject.scene
    if call := blocked_in(subject, "wait4"):
        number = as_int(call.args[0])
        selector = os.P_PID if number > 0 else os.P_ALL if number == -1 else os.P_PGID
        number = abs(number)
    elif call := blocked_in(subject, "waitid"):
        selector, number = as_int(call.args[0]), as_int(call.args[1])
    else:
        return None
    if selector == _P_PIDFD:
        file = scene.files.get(number)
        return wait_for_any(scene, [file.pid] if file and file.pid else [], f"fd{number}")
    pids = scene.once(list_children)
    if selector == os.P_ALL:
        return wait_for_any(scene, pids)
    # The argument is an id in the parent's pid namespace, and its children may be in deeper ones.
    field: Literal["NSpid", "NSpgid"] = "NSpid" if selector == os.P_PID else "NSpgid"
    own = scene.target.nested_ids(scene.process.pid, field)
    level, number = len(own) - 1, number or (own[-1] if own else 0)
    chosen = [
        pid for pid in pids if scene.target.nested_ids(pid, field)[level : level + 1] == [number]
    ]
    return wait_for_any(scene, chosen, f"{field}{number}")


def decode_vfork(subject: Subject) -> Wait | None:
    if subject.state != "D":
        return None
    cloning = blocked_in(subject, "vfork", "clone", "clone3")
    if not cloning and wait_channel(subject) not in ("kernel_clone", "wait_for_vfork_done"):
        return None
    target, pid = subject.scene.target, subject.scene.process.pid
    newest = target.children_of_thread(pid, subject.tid)[-1:]
    if not newest or not target.stat(newest[0]).forked:
        return None
    label = f"the exec or exit of process {newest[0]}, after vfork"
    return Wait(
        "child", "end", f"child:{pid}:vfork{newest[0]}", label, (Owner(newest[0]),), True, "kernel"
    )
