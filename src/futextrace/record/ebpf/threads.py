"""Each thread's totals, and who wakes whom."""

import os
from collections.abc import Mapping

from futextrace.model.events import Event, Wakeups
from futextrace.record.ebpf.loader import Loader
from futextrace.record.ebpf.maps import Changes, Map, Row

# A busy thread's last few waits are stale at once, and would be most of the trace. With more
# busy threads than this, a thread's are stored only once it has paused.
_MOST_IN_DETAIL = 8


class ActivityTotals:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._threads = Changes(loader.threads)
        self._owed_detail: set[Row] = set()

    def live(self) -> dict[int, int]:
        """The pid of each followed tid, as of the last read."""
        return {row[1]: row[0] for row in self._threads.known.values()}

    def read(self, now: float) -> list[Event]:
        # One that is being added has no ids yet.
        changed = {task: row for task, row in self._threads.read().items() if row[0] and row[1]}
        known = self._threads.known
        paused = [known[task] for task in self._owed_detail - changed.keys() if task in known]
        in_detail = len(changed) <= _MOST_IN_DETAIL
        self._owed_detail = set() if in_detail else {t for t, row in changed.items() if row[2]}
        return [
            *(self._loader.activity(now, row, True) for row in paused),
            *(self._loader.activity(now, row, in_detail) for row in changed.values()),
        ]

    def last(self, now: float, ended: list[Row]) -> list[Event]:
        in_detail = len(ended) <= _MOST_IN_DETAIL
        return [self._loader.activity(now, row, in_detail) for row in ended]


class WakeupTotals:
    def __init__(self, loader: Loader, table: Map) -> None:
        self._seconds = loader.seconds
        self._entries = Changes(table)

    def read(self, now: float, live: Mapping[int, int]) -> list[Event]:
        # Entries are found to be finished before they are read, so what is read is final.
        outsiders = {waker for *_, waker, _ in self._entries.known} - live.keys()
        gone = {waker for waker in outsiders if not os.path.exists(f"/proc/{waker}")}
        finished = [k for k in self._entries.known if live.get(k[1]) != k[0] or k[3] in gone]
        changed = self._entries.read()
        events: list[Event] = [
            Wakeups(now, pid, tid, sp, waker, count, self._seconds(last), address, bool(timed))
            for (pid, tid, sp, waker, timed), (count, last, address) in changed.items()
        ]
        self._entries.delete(finished)
        return events
