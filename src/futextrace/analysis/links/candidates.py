"""Which threads of a process might do something that no owner field assigns to one of them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

from futextrace.analysis.job import Job, Process, Thread
from futextrace.analysis.links.link import Group
from futextrace.model.state import Claim


class Candidates:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._groups: dict[Hashable, Group] = {}

    def group(self, process: Process, name: Hashable, keep: Callable[[Thread], bool]) -> Group:
        """The threads that `keep` accepts. Equal names must mean equal tests."""
        if (process, name) not in self._groups:
            self._groups[process, name] = Group([t for t in process.threads if keep(t)])
        return self._groups[process, name]

    def everyone(self, process: Process) -> Group:
        return self.group(process, "everyone", lambda _: True)

    def awake(self, process: Process) -> Group:
        """All but heartbeats and threads that are asleep for good."""
        return self.group(process, "awake", lambda t: not (t.is_heartbeat or t.parked))

    def active(self, process: Process) -> Group:
        """Those that are getting on with something, or are about to."""
        return self.group(process, "active", is_active)

    def knows_reach(self, process: Process) -> bool:
        """Whether it is known of some thread which descriptors its code can get at."""
        return bool(self.group(process, "reach", _has_known_reach).members)

    def sharers(self, process: Process, key: str) -> list[Process]:
        """The live processes that can reach the memory or the file that a key names."""
        if not key.startswith("shared:"):
            return [process]
        sharers = self._sharers.get((process.machine, key.rpartition(":")[0]), [])
        return sharers if process in sharers else [process, *sharers]

    def claims(self, process: Process, key: str) -> list[tuple[Process, Claim]]:
        scope = process.id if key.startswith("mem:") else process.machine
        return self._claims.get((scope, key), [])

    @cached_property
    def _sharers(self) -> dict[tuple[str, str], list[Process]]:
        table = defaultdict(list)
        for process in self.job.live:
            for key in set(process.info.shared_memory):
                table[process.machine, key].append(process)
        return table

    @cached_property
    def _claims(self) -> dict[tuple[str, str], list[tuple[Process, Claim]]]:
        table = defaultdict(list)
        for process in self.job.live:
            for claim in process.sample.claims if process.sample else ():
                scope = process.id if claim.key.startswith("mem:") else process.machine
                table[scope, claim.key].append((process, claim))
        return table


def _has_known_reach(thread: Thread) -> bool:
    return thread.wait is not None and thread.wait.files_in_reach is not None


def is_active(thread: Thread) -> bool:
    wait = thread.wait
    if wait is None:
        return thread.motion != "stopped"
    return wait.nature in ("disk", "device") or (thread.motion == "blocked" and thread.expires)


def only_sleeps(thread: Thread) -> bool:
    """It will wake, if at all, because time has passed."""
    wait = thread.wait
    if wait is None or wait.files or wait.owners:
        return False
    return wait.nature == "sleep" or (thread.expires and wait.nature in ("signal", "work"))


def share_of(counts: dict[int, int], threads: Iterable[Thread], noun: str) -> str:
    """ "50 of 50 sends"."""
    return f"{sum(counts[thread.tid] for thread in threads)} of {sum(counts.values())} {noun}"
