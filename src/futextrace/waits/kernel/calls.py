"""Which system call a thread is really in."""

from dataclasses import replace

from futextrace.tracee.state import Syscall
from futextrace.waits.subject import Scene, Subject

_FUTEX_WAITS = {
    wait | private | clock for wait in (0, 9) for private in (0, 0x80) for clock in (0, 0x100)
}
_MAX_CLOCK = 11
_LOWEST_ADDRESS = 4096


def blocked_in(subject: Subject, *names: str) -> Syscall | None:
    """The thread's call if it is one of these. A restarted call goes by its first name."""
    call = subject.call
    if call is None:
        return None
    if call.name == "restart_syscall":
        call = replace(call, name=_restarted(subject, call))
    return call if call.name in names else None


def wait_channel(subject: Subject) -> str | None:
    channels = subject.scene.once(_channels)
    if subject.tid not in channels:
        channels[subject.tid] = subject.scene.target.wait_channel(
            subject.scene.process.pid, subject.tid
        )
    return channels[subject.tid]


def _channels(_: Scene) -> dict[int, str | None]:
    return {}


def _restarted(subject: Subject, call: Syscall) -> str:
    """Only futex, poll and the sleeps restart this way after a stop, and their arguments stay."""
    channel = wait_channel(subject) or ""
    if "futex" in channel:
        return "futex"
    if "poll" in channel:
        return "poll"
    first, second = call.args[:2]
    if first <= _MAX_CLOCK and call.args[2] >= _LOWEST_ADDRESS and second in (0, 1):
        # poll(NULL, 0, long) looks the same, but its timeout is no address.
        return "clock_nanosleep" if subject.scene.process.mapping_at(call.args[2]) else "poll"
    if "nanosleep" in channel or second >= 1 << 20:
        return "nanosleep"
    callers = " ".join(frame.frame.function for frame in subject.native[:3])
    if "poll" not in callers and first >= _LOWEST_ADDRESS and second in _FUTEX_WAITS:
        return "nanosleep" if "sleep" in callers else "futex"
    return "poll"
