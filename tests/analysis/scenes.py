"""Hand-made events, for the cases that real processes cannot be steered into."""

from futextrace.analysis.observations import Observations
from futextrace.diagnosis import diagnose
from futextrace.model import events as ev
from futextrace.model.state import Frame, Owner, ThreadSample, Wait

START = ev.Started(0, "node", "boot", 1, 0, "ebpf", "0", "job")
ROUNDS = (0, 0.5, 1, 2, 3)


def info(pid, started=1, **fields):
    return ev.ProcessInfo(0, pid, started, 0, "job", **fields)


def thread(tid, wait=None, sleeps=0, state="S"):
    stack = (Frame(f"function_{tid}", "job"),)
    return ThreadSample(tid, 1, f"t{tid}", state, 0, sleeps, 0, None, 0x7000, stack, wait)


def mutex(holder, **fields):
    return Wait(
        "mutex", "lock", f"mem:1:{holder}", f"mutex {holder}", (Owner(1, holder),), **fields
    )


def ownerless(kind, nature="signal", **fields):
    return Wait(kind, nature, f"mem:1:{kind}", kind, **fields)


def heartbeat(tid, t):
    return thread(tid, Wait("sleep", "sleep", "sleep", "a sleep", timeout=0.1), sleeps=int(t * 10))


def deadlocked():
    return thread(1, mutex(2)), thread(2, mutex(1))


def watched(threads_at, *more):
    return [START, info(1), *more, *(ev.ProcessSample(t, 1, threads_at(t)) for t in ROUNDS)]


def diagnosis(threads_at, *more, hang_after=None):
    return diagnose([Observations(events=watched(threads_at, *more))], hang_after)
