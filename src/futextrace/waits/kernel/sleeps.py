"""Sleeps, which only time ends."""

from futextrace.model.state import Wait
from futextrace.tracee.target import CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_TAI
from futextrace.waits.kernel import timeouts
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.subject import Subject

_ABSOLUTE = 1
_WALL_CLOCKS = (CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI)


def sleep(subject: Subject, timeout: float | None) -> Wait:
    key = f"sleep:{subject.scene.process.pid}:{subject.tid}"
    return Wait("sleep", "sleep", key, "a timer", evidence="kernel", timeout=timeout)


def decode(subject: Subject) -> Wait | None:
    if call := blocked_in(subject, "nanosleep"):
        return sleep(subject, timeouts.relative(subject, call.args[0]))
    if call := blocked_in(subject, "clock_nanosleep"):
        clock, flags, request = timeouts.as_int(call.args[0]), call.args[1], call.args[2]
        if flags & _ABSOLUTE and clock in _WALL_CLOCKS:
            return sleep(subject, timeouts.absolute(subject, request, clock))
        return sleep(subject, timeouts.relative(subject, request))
    return None
