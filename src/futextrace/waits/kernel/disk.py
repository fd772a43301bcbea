"""A thread in state D, which the kernel keeps until a device or a server answers."""

from futextrace.model.state import Wait
from futextrace.waits.kernel.calls import wait_channel
from futextrace.waits.sample import SampledThread

_FREEZERS = ("__refrigerator", "do_freezer_trap")


def decode(thread: SampledThread) -> Wait | None:
    # The freezer of cgroup v2 leaves a thread in state S, and outside any call.
    outside_calls = thread.state == "S" and thread.call is not None and thread.call.name is None
    if thread.state != "D" and not outside_calls:
        return None
    channel = wait_channel(thread)
    facts: dict[str, int | str] = {"wait_channel": channel} if channel else {}
    if channel in _FREEZERS:
        facts["detail"] = "The thread is frozen, as in a paused container."
    label = f"the kernel, in {channel}" if channel else "the kernel"
    key = f"disk:{thread.sample.process.pid}:{thread.tid}"
    return Wait("disk", "disk", key, label, evidence="kernel", facts=facts)
