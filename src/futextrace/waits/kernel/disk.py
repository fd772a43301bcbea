"""A thread in state D, which the kernel keeps until a device or a server answers."""

from futextrace.model.state import Wait
from futextrace.waits.kernel.calls import wait_channel
from futextrace.waits.subject import Subject

_FREEZERS = ("__refrigerator", "do_freezer_trap")


def decode(subject: Subject) -> Wait | None:
    # The freezer of cgroup v2 leaves a thread in state S, and outside any call.
    outside_calls = subject.state == "S" and subject.call is not None and subject.call.name is None
    if subject.state != "D" and not outside_calls:
        return None
    channel = wait_channel(subject)
    facts: dict[str, int | str] = {"wait_channel": channel} if channel else {}
    if channel in _FREEZERS:
        facts["detail"] = "The thread is frozen, as in a paused container."
    label = f"the kernel, in {channel}" if channel else "the kernel"
    key = f"disk:{subject.scene.process.pid}:{subject.tid}"
    return Wait("disk", "disk", key, label, evidence="kernel", facts=facts)
