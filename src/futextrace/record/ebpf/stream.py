"""Turns the ring buffer's records into events."""

import os
import struct
from collections import deque

from futextrace.model.events import Event, Executed, Exited, LongWait, PastWait, Spawned
from futextrace.record.ebpf import records
from futextrace.record.ebpf.maps import Row

_LONG_WAITS_PER_SECOND = 25
_LONG_WAIT_BURST = 500
_VERY_LONG = 2.0  # seconds; half of the burst is kept for these


class Stream:
    def __init__(self, decoder: records.Decoder) -> None:
        self._decoder = decoder
        self.events: list[Event] = []
        self.ended_threads: list[Row] = []  # their last totals
        self._ended_processes: deque[tuple[int, int]] = deque(maxlen=64)
        self._allowance = float(_LONG_WAIT_BURST)
        self._allowance_at = 0.0

    def add(self, record: bytes) -> None:
        kind, nanoseconds, pid, tid = records.HEADER.unpack_from(record)
        body = record[records.HEADER.size :]
        t = self._decoder.seconds(nanoseconds)
        if kind == records.LAST_TOTALS:
            self.ended_threads.append(struct.unpack(records.THREAD, body))
        elif kind == records.LONG_WAIT:
            wait = self._decoder.wait(records.WAIT.unpack(body))
            if self._admits(wait):
                self.events.append(LongWait(t, pid, tid, wait))
        else:
            self._add_lifecycle(kind, t, pid, tid, body)

    def _add_lifecycle(self, kind: int, t: float, pid: int, tid: int, body: bytes) -> None:
        parent_pid, parent_tid, status, started, raw_name = records.LIFECYCLE.unpack(body)
        name = raw_name.partition(b"\0")[0].decode(errors="replace")
        if kind == records.SPAWNED:
            self.events.append(Spawned(t, pid, tid, parent_pid, parent_tid))
        elif kind == records.EXECUTED:
            self.events.append(Executed(t, pid, name))
        elif kind == records.THREAD_EXITED:
            self.events.append(Exited(t, pid, tid, name))
        # Threads that exit together can each find that none is left.
        elif (pid, started) not in self._ended_processes:
            self._ended_processes.append((pid, started))
            code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else None
            signal = os.WTERMSIG(status) if os.WIFSIGNALED(status) else None
            self.events.append(Exited(t, pid, None, name, code, signal, parent_pid or None))

    def _admits(self, wait: PastWait) -> bool:
        """The probes limit each thread's long waits. This limits the whole job's."""
        earned = max(0.0, wait.ended - self._allowance_at) * _LONG_WAITS_PER_SECOND
        self._allowance = min(self._allowance + earned, _LONG_WAIT_BURST)
        self._allowance_at = max(self._allowance_at, wait.ended)
        reserve = 0 if wait.ended - wait.began >= _VERY_LONG else _LONG_WAIT_BURST / 2
        if self._allowance < reserve + 1:
            return False
        self._allowance -= 1
        return True
