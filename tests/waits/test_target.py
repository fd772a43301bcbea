"""Decoders know only what a Target tells them, so the process here does not exist."""

import struct

from futextrace.model.state import Claim, Owner, Wait
from futextrace.tracee.memory import Memory, UnreadableMemory
from futextrace.tracee.process import Process
from futextrace.tracee.state import Syscall
from futextrace.tracee.target import CLOCK_MONOTONIC
from futextrace.waits import kernel, registry
from futextrace.waits.registry import decode_waits
from futextrace.waits.runtime import Level, Runtime
from futextrace.waits.sample import Sample, SampledThread

PID = 1 << 23  # beyond any real one
DEADLINE = 0x1000


class OneDeadline(Memory):
    def read_some(self, address, size):
        if address != DEADLINE:
            raise UnreadableMemory(hex(address))
        return struct.pack("qq", 500, 0)[:size]


class Canned:
    memory = OneDeadline

    def mappings(self, pid, tid):
        return []

    def executable(self, tid):
        return "/bin/job"

    def children(self, pid):
        return [pid + 10]

    def rank(self, pid):
        return None

    def time(self, clock):
        return 100.0

    def clock_offsets(self, pid):
        return {CLOCK_MONOTONIC: 50.0}


def blocked_in(*calls):
    sample = Sample(Process(Canned(), PID))
    for tid, (name, *arguments) in enumerate(calls, PID):
        sample.threads.append(
            SampledThread(sample, tid, "S", Syscall(name, tuple(arguments), 0, 0))
        )
    return sample


def test_children_and_the_time_come_from_the_target():
    sample = blocked_in(("wait4", -1), ("clock_nanosleep", CLOCK_MONOTONIC, 1, DEADLINE))
    decode_waits(sample)
    parent, sleeper = sample.threads
    assert parent.wait.owners == (Owner(PID + 10),)
    assert sleeper.wait.timeout == 350


def test_the_first_present_runtime_of_a_level_refines_the_level_below(monkeypatch):
    def runtime(name, present=True):
        def decode(waiter):
            return Wait(f"{name} over {waiter.wait.kind}", "lock", name, name)

        return Runtime(
            name, Level.NATIVE, (decode,), lambda _: present, lambda _: [Claim(name, True)]
        )

    torn = Runtime("torn", Level.NATIVE, (lambda _: OneDeadline(PID).u64(0),))
    runtimes = (runtime("absent", False), torn, runtime("first"), runtime("second"), kernel.RUNTIME)
    monkeypatch.setattr(registry, "RUNTIMES", runtimes)
    sample = blocked_in(("wait4", -1))
    assert [claim.key for claim in decode_waits(sample)] == ["first", "second"]
    assert sample.threads[0].wait.kind == "first over child"
