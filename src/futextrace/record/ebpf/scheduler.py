"""Loads and attaches probes/job.c."""

import contextlib
import os
import time

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf import layout, records, support, syscalls, traffic
from futextrace.record.ebpf.btf import KernelTypes
from futextrace.record.ebpf.loader import Loader, load_program
from futextrace.record.ebpf.maps import ARRAY, HASH, PERCPU_ARRAY, Map
from futextrace.record.ebpf.ring import Ring
from futextrace.tracee import arch

# What ends a state is attached before what begins it.
_TRACEPOINTS = {
    "hrtimer_expire_exit": "after_precise_timer",
    "hrtimer_expire_entry": "on_precise_timer",
    "timer_expire_exit": "after_coarse_timer",
    "timer_expire_entry": "on_coarse_timer",
    "sched_switch": "on_switch",
    "sched_waking": "on_waking",
    "sched_process_exit": "on_exit",
    "sched_process_exec": "on_exec",
    "sched_process_fork": "on_fork",
}

# What a system call says about a wake-up that happens in it, or to it.
_SYSCALL_KINDS = {
    records.CALL_FUTEX: ("futex", "futex_waitv"),
    records.CALL_SLEEP: ("nanosleep", "clock_nanosleep"),
    records.CALL_SIGNAL: ("exit_group", "execve"),  # they kill the other threads
    records.CALL_DESCRIPTOR: (
        "read",
        "write",
        "readv",
        "writev",
        "preadv2",
        "pwritev2",
        "sendfile",
    ),
    records.CALL_SOCKET: (
        *("sendto", "sendmsg", "sendmmsg", "recvfrom", "recvmsg", "recvmmsg"),
        *("connect", "close"),
    ),
}
_SYSCALL_NUMBERS = 512
_CLOCK_READINGS = 5


class JobProgram:
    """Whatever it opens is closed with `owner`."""

    def __init__(
        self, loader: Loader, types: KernelTypes, ring_bytes: int, owner: contextlib.ExitStack
    ) -> None:
        def own(table: Map) -> Map:
            return owner.enter_context(contextlib.closing(table))

        self.ring = owner.enter_context(contextlib.closing(Ring(ring_bytes)))
        self.wakeups = own(Map(HASH, records.WAKEUP_KEY, records.WAKEUPS, loader.entries))
        self.traffic = own(Map(HASH, records.TRAFFIC_KEY, records.TRAFFIC, loader.entries))
        maps = {
            "RING": self.ring,
            "WAKEUPS": self.wakeups,
            "TRAFFIC": self.traffic,
            "BLANK_THREAD": own(Map(ARRAY, "I", records.THREAD, 1)),
            "TIMERS": own(Map(PERCPU_ARRAY, "I", "II", 1)),
            "SYSCALL_KINDS": own(Map(ARRAY, "I", "I", _SYSCALL_NUMBERS)),
        }
        _fill_syscall_kinds(maps["SYSCALL_KINDS"])
        code = loader.link("job.c", maps, RING_WAKEUP_BYTES=ring_bytes // 4)
        keep = traffic.keeper(owner)

        def load(name: str) -> int:
            return keep(load_program(name, code[name], syscalls.RAW_TRACEPOINT))

        _calibrate(loader, load("calibrate"))
        self._adopt = load("adopt")
        direct = all(map(types.has_tracepoint, traffic.TRACEPOINTS))
        for tracepoint, name in (_TRACEPOINTS | (traffic.TRACEPOINTS if direct else {})).items():
            keep(syscalls.attach_tracepoint(load(name), tracepoint))
        self.traffic_source = (
            "tracepoints" if direct else traffic.attach_fallback(loader, types, self.traffic, owner)
        )

    def adopt(self, pid: int, tid: int) -> bool:
        """Follow a thread. False if it was followed already, or has gone."""
        try:
            fd = os.open(f"/proc/{pid}/task/{tid}", os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC)
        except OSError:
            return False
        try:
            return bool(syscalls.run_once(self._adopt, fd))
        finally:
            os.close(fd)


def _fill_syscall_kinds(table: Map) -> None:
    known, extra = arch.current().syscall_numbers, layout.current()
    unnamed = {
        records.CALL_SIGNAL: extra.signal_syscalls,
        records.CALL_SOCKET: extra.socket_syscalls,
    }
    for kind, names in _SYSCALL_KINDS.items():
        for number in (*(known[name] for name in names), *unnamed.get(kind, ())):
            table.set((number,), (kind,))


def _calibrate(loader: Loader, program: int) -> None:
    """Tell the probes our pid namespace, and measure our clock against theirs."""
    least, most = [], []
    for _ in range(_CLOCK_READINGS):
        before = time.monotonic_ns()
        syscalls.run_once(program)
        after = time.monotonic_ns()
        _, theirs, *_, own_pid = loader.shared.get((0,))
        least.append(before - theirs)
        most.append(after - theirs)
    if own_pid != os.getpid():
        raise ProbesUnavailable("The probes cannot read this kernel's tasks.", support.TOO_OLD)
    if not max(least) <= 0 <= min(most):
        loader.clock_offset = (max(least) + min(most)) // 2
