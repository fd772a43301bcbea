"""Which system call a thread is really in."""

from itertools import takewhile

from futextrace.tracee.frames import is_glibc
from futextrace.tracee.state import Syscall
from futextrace.waits.sample import Sample, SampledThread

_FUTEX_WAITS = {
    wait | private | clock for wait in (0, 9) for private in (0, 0x80) for clock in (0, 0x100)
}
_MAX_CLOCK = 11
_LOWEST_ADDRESS = 4096


def blocked_in(thread: SampledThread, *names: str) -> Syscall | None:
    """The thread's call if it is one of these. A restarted call goes by its first name."""
    call = thread.call
    if call is None:
        return None
    if call.name == "restart_syscall":
        call = call._replace(name=_restarted(thread, call))
    return call if call.name in names else None


def wait_channel(thread: SampledThread) -> str | None:
    channels = thread.sample.once(_channels)
    if thread.tid not in channels:
        channels[thread.tid] = thread.sample.target.wait_channel(
            thread.sample.process.pid, thread.tid
        )
    return channels[thread.tid]


def _channels(_: Sample) -> dict[int, str | None]:
    return {}


def _restarted(thread: SampledThread, call: Syscall) -> str:
    """Only futex, poll and the sleeps restart this way after a stop, and their arguments stay."""
    channel = wait_channel(thread) or ""
    if "futex" in channel:
        return "futex"
    if "poll" in channel:
        return "poll"
    first, second = call.args[:2]
    if first <= _MAX_CLOCK and call.args[2] >= _LOWEST_ADDRESS and second in (0, 1):
        # poll(NULL, 0, long) looks the same, but its timeout is no address.
        return "clock_nanosleep" if thread.sample.process.mapping_at(call.args[2]) else "poll"
    if "nanosleep" in channel or second >= 1 << 20:
        return "nanosleep"
    # How many frames glibc has above a system call depends on its release.
    libc = len(list(takewhile(lambda each: is_glibc(each.frame), thread.native)))
    callers = " ".join(each.frame.function for each in thread.native[: libc or 3])
    if "poll" not in callers and first >= _LOWEST_ADDRESS and second in _FUTEX_WAITS:
        return "nanosleep" if "sleep" in callers else "futex"
    return "poll"
