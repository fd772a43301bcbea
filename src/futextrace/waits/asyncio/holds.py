"""Which tasks hold each lock, each semaphore's permits and each pool's connections.

None of these records its holders, so they are read from the tasks' frames. The pools were checked
against aiohttp 3.14 and httpx 0.29 on httpcore 1.0. With other layouts nothing is recognised.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from futextrace.tracee.cpython.code import names_used
from futextrace.tracee.cpython.flow import flow_of
from futextrace.tracee.cpython.objects import Object
from futextrace.waits.asyncio.census import Census, Task
from futextrace.waits.python.names import is_library

_PRIMITIVES = ("Lock", "Semaphore")


@dataclass
class Holders:
    tasks: list[Task] = field(default_factory=list)
    complete: bool = False  # nothing but these tasks can give anything back


class Holds:
    """Read only when some task waits for such a thing."""

    def __init__(self, census: Census) -> None:
        self._census = census

    def of_lock(self, lock: Object) -> Holders:
        tasks = self._taken.get(lock, [])
        known = len(tasks) == 1 and bool(lock.attr("_locked").as_int())
        return Holders(tasks, complete=True) if known else Holders()

    def of_semaphore(self, semaphore: Object) -> Holders:
        tasks = self._taken.get(semaphore, [])
        if not tasks or semaphore.attr("_value").as_int() != 0:
            return Holders()
        # A permit that has been granted is in no frame until its task runs again.
        bound = semaphore.attr("_bound_value").as_int()
        complete = self._all_read(tasks) and (bound or 0) <= len(tasks)
        return Holders(list(dict.fromkeys((*tasks, *self._may_release[semaphore]))), complete)

    def of_aiohttp(self, connector: Object) -> Holders:
        slots = connector.attr("_acquired").items()
        found = self._of_slots(slots)
        # A response frees its connection by itself once its whole body has arrived.
        found.complete &= all(slot.attr("_reading_paused").as_int() for slot in slots)
        return found

    def of_httpcore(self, pool: Object) -> Holders:
        requests = pool.attr("_requests").items()
        slots = [each for each in requests if each.attr("connection")]
        found = self._of_slots(slots)
        found.complete &= len(slots) >= (pool.attr("_max_connections").as_int() or 0)
        return found

    def _of_slots(self, slots: list[Object]) -> Holders:
        holders = [self._connections.get(slot, []) for slot in slots]
        tasks = list(dict.fromkeys(task for each in holders for task in each))
        return Holders(tasks, bool(slots) and all(holders) and self._all_read(tasks))

    def _all_read(self, tasks: list[Task]) -> bool:
        return self._census.complete and not any(task.place.unread for task in tasks)

    @cached_property
    def _taken(self) -> dict[Object, list[Task]]:
        table = defaultdict(list)
        for task in self._census.read.values():
            waiting = task.inside("asyncio/locks", "wait")
            released = waiting and waiting.local("self").attr("_lock")
            for each in (*task.managers, *_acquired_by_hand(task)):
                taken = each.attr("_lock") if each.is_a("Condition") else each
                if taken.is_a(*_PRIMITIVES) and taken != released:
                    table[taken].append(task)
        return table

    @cached_property
    def _may_release(self) -> dict[Object, list[Task]]:
        """Anybody may release a semaphore, and a manager may have taken one of its own."""
        table = defaultdict(list)
        for task in self._census.read.values():
            found = [
                Object(manager.heap, address)
                for manager in task.managers
                for address in manager.attributes().values()
            ]
            for frame in task.frames:
                releases = not is_library(frame) and "release" in names_used(frame.heap, frame.code)
                flow = flow_of(frame) if releases else None
                found += [frame.resolve(path) for path, _ in (flow.releases if flow else ())]
            for each in found:
                if each.is_a("Semaphore"):
                    table[each].append(task)
        return table

    @cached_property
    def _connections(self) -> dict[Object, list[Task]]:
        table = defaultdict(list)
        for task in self._census.read.values():
            values = [value for frame in task.frames for value in frame.locals().values()]
            values += [manager.attr("_resp") for manager in task.managers]
            for slot in set(filter(None, map(_slot_of, values))):
                table[slot].append(task)
        return table


def _slot_of(value: Object) -> Object | None:
    """What a pool keeps for the connection that this object is using."""
    names = value.type.names
    if "ClientResponse" in names:
        return value.attr("_connection", "_protocol")
    if "Connection" in names:
        return value.attr("_protocol")
    if "Response" in names:
        return value.attr("stream", "_stream", "_httpcore_stream", "_pool_request")
    return value if "AsyncPoolRequest" in names else None


def _acquired_by_hand(task: Task) -> Iterator[Object]:
    acquiring = task.inside("asyncio/locks", "acquire")
    wanted = acquiring and acquiring.local("self")
    for frame in task.frames:
        if is_library(frame) or "acquire" not in names_used(frame.heap, frame.code):
            continue
        flow = flow_of(frame)
        released = {path for path, _ in flow.releases} if flow else set()
        for path in flow.acquired(frame.offset, awaited=True) if flow else ():
            # The call counts as made as soon as its coroutine is, before that is awaited.
            found = frame.resolve(path)
            if path in released and wanted not in (found, found.attr("_lock")):
                yield found
