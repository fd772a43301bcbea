"""Sleeps, which only time ends."""

from futextrace.model.state import Wait
from futextrace.tracee.target import CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_TAI
from futextrace.waits.kernel import timeouts
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.sample import SampledThread

_ABSOLUTE = 1
_WALL_CLOCKS = (CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI)


def sleep(thread: SampledThread, timeout: float | None) -> Wait:
    key = f"sleep:{thread.sample.process.pid}:{thread.tid}"
    return Wait("sleep", "sleep", key, "a timer", evidence="kernel", timeout=timeout)


def decode(thread: SampledThread) -> Wait | None:
    if call := blocked_in(thread, "nanosleep"):
        return sleep(thread, timeouts.relative(thread, call.args[0]))
    if call := blocked_in(thread, "clock_nanosleep"):
        clock, flags, request = timeouts.as_int(call.args[0]), call.args[1], call.args[2]
        if flags & _ABSOLUTE and clock in _WALL_CLOCKS:
            return sleep(thread, timeouts.absolute(thread, request, clock))
        return sleep(thread, timeouts.relative(thread, request))
    return None
