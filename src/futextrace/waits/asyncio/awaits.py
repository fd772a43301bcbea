"""What one suspended task awaits."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from futextrace.model.state import FileWait, Nature, Owner, Wait
from futextrace.tracee.cpython import tasks
from futextrace.tracee.cpython.coroutines import closure_of
from futextrace.tracee.cpython.objects import Object
from futextrace.tracee.target import END_OF_TIME
from futextrace.waits.asyncio.census import Census, Task
from futextrace.waits.asyncio.deadlines import due_at
from futextrace.waits.asyncio.holds import Holders, Holds
from futextrace.waits.kernel.streams import awaited, socket_of
from futextrace.waits.python import futures
from futextrace.waits.python.names import name_of

_UV_STREAM_FD = 184  # io_watcher.fd in libuv 1.x's uv_stream_t
# By the module and the method that a task is in: the kind, the nature and the label.
_OPEN_ENDED: dict[tuple[str, str], tuple[str, Nature, str]] = {
    ("/asyncio/queues", "get"): ("asyncio-queue-get", "work", "an item from {}"),
    ("/asyncio/queues", "put"): ("asyncio-queue-put", "signal", "room in {}"),
    ("/asyncio/queues", "join"): ("asyncio-queue-join", "signal", "the unfinished items of {}"),
    ("/asyncio/locks", "wait"): ("asyncio-event", "signal", "{}"),
    ("/asyncio/base_events", "serve_forever"): ("asyncio-server", "work", "clients"),
    ("/aiohttp/web_protocol", "start"): ("asyncio-server", "work", "its client's next request"),
}
# Where a task waits for bytes, or for room to send them.
_READS = {
    ("/asyncio/streams", "_wait_for_data"),
    ("/aiohttp/streams", "_wait"),
    ("/aiohttp/streams", "read"),
    ("/_backends/_asyncio", "receive"),
}
_WRITES = {("/asyncio/streams", "_drain_helper"), ("/aiohttp/base_protocol", "_drain_helper")}
_TRANSPORTS = (("_transport",), ("transport",), ("_protocol", "transport"))


@dataclass
class Await:
    wait: Wait
    resource: Object
    stamp: Hashable = None  # changes when the resource is used
    children: Sequence[Object] = ()  # the futures that it is made of


class Awaits:
    def __init__(self, census: Census, now: float) -> None:
        self._census, self._now = census, now
        self._sample, self._holds = census.sample, Holds(census)
        self._labels: dict[Object, str] = {}
        self.holders: dict[str, Holders] = {}  # by the key of what some task waits for

    def decode(self, task: Task) -> Await | None:
        """None if it is ready to run, on a loop that is not held up."""
        if not (task.frames and tasks.callbacks_of(task.future)):
            return self._turn(task)
        decoders = (self._sleep, self._pool, self._lock, self._join, self._stream, self._elsewhere)
        return next(filter(None, (each(task) for each in decoders)), None) or self._open(task)

    def _key(self, resource: Object) -> str:
        return f"mem:{self._sample.process.pid}:{resource.address:#x}"

    def _on(self, resource: Object, kind: str, nature: Nature, label: str) -> Await:
        return Await(Wait(kind, nature, self._key(resource), label), resource)

    def _label(self, task: Task, resource: Object) -> str:
        if resource not in self._labels:
            noun = resource.type.name.rpartition(".")[2]
            name = name_of(resource, task.frames)
            self._labels[resource] = f"{noun} {name or f'at {resource.address:#x}'}"
        return self._labels[resource]

    def _turn(self, task: Task, due: float | None = None) -> Await | None:
        loop = task.place.loop
        if not loop.in_callback:
            return None
        found = self._on(loop.object, "asyncio-turn", "result", "its turn on the event loop")
        facts: dict[str, int | str] = {"timer": 1} if due else {}
        found.wait = replace(found.wait, owners=(loop.waiter.itself,), facts=facts)
        found.stamp = due
        return found

    def _sleep(self, task: Task) -> Await | None:
        frame = task.frames[0]
        if not frame.is_in("asyncio/tasks", "sleep"):
            return None
        due = due_at(frame.local("h"))
        if due and due < self._now < END_OF_TIME and (turn := self._turn(task, due)):
            return turn
        found = self._on(task.future, "asyncio-sleep", "sleep", "a sleep")
        found.stamp = due
        return found

    def _held(
        self, found: Await, holders_of: Callable[[Object], Holders], *, signals: bool = False
    ) -> Await:
        key = found.wait.key
        if key not in self.holders:
            self.holders[key] = holders_of(found.resource)
        holders = self.holders[key]
        if signals and not holders.tasks:  # with no holder, it may be a way to announce work
            found.wait = replace(found.wait, nature="signal")
        elif not holders.complete:
            found.wait = replace(found.wait, facts={"unaccounted": 1})
        return found

    def _lock(self, task: Task) -> Await | None:
        frame = task.frames[0]
        if not frame.is_in("asyncio/locks", "acquire"):
            return None
        lock = frame.local("self")
        counts, label = lock.is_a("Semaphore"), self._label(task, lock)
        kind = "asyncio-semaphore" if counts else "asyncio-lock"
        holders_of = self._holds.of_semaphore if counts else self._holds.of_lock
        found = self._held(self._on(lock, kind, "lock", label), holders_of, signals=True)
        waiters = lock.attr("_waiters")
        # The deque's left block and index move whenever its first waiter is served.
        found.stamp = waiters.word(1), waiters.word(3)
        return found

    def _pool(self, task: Task) -> Await | None:
        holders_of: Callable[[Object], Holders]
        if task.frames[0].is_in("aiohttp/connector", "_wait_for_available_connection"):
            pool, library = task.frames[0].local("self"), "aiohttp"
            holders_of = self._holds.of_aiohttp
        elif task.inside("_async/connection_pool", "wait_for_connection"):
            frame = task.inside("_async/connection_pool", "handle_async_request")
            if frame is None:
                return None
            pool, library, holders_of = frame.local("self"), "httpx", self._holds.of_httpcore
        else:
            return None
        label = f"a connection from {library}'s pool"
        found = self._held(self._on(pool, "asyncio-pool", "lock", label), holders_of)
        found.stamp = frozenset(each.number for each in self.holders[found.wait.key].tasks)
        return found

    def _join(self, task: Task) -> Await | None:
        frame, future, wants_all = task.frames[0], task.future, True
        if future.is_a(tasks.TASK):
            children = [future]
        elif future.is_a("_GatheringFuture"):
            children = future.attr("_children").items()
        elif frame.is_in("asyncio/tasks", "wait_for"):
            children = [frame.local("fut")]
        elif frame.is_in("asyncio/tasks", "_wait"):
            children = frame.local("fs").items()
            wants_all = frame.local("return_when").as_str() != "FIRST_COMPLETED"
        elif frame.local("self").is_a("TaskGroup"):
            children = frame.local("self").attr("_tasks").items()
        else:
            return None
        census, direct = self._census, children
        children = list(_flattened(direct, census))
        live = [each for each in children if each.address in census.place_of]
        read = [census.read[each.address] for each in live if each.address in census.read]
        label = f"{'all' if wants_all else 'any'} of several tasks"
        if len(children) == 1:
            label = f"task '{read[0].name}'" if read else "a future"
        found = self._on(future, "asyncio-join", "end" if read else "signal", label)
        # Whatever else it awaits is left to the loop, which has a part in completing anything.
        whole = len(read) == len(children) == len(direct)
        others = () if wants_all or whole else (task.place.loop.waiter.itself,)
        owners = (*(each.owner for each in read), *others) if read else ()
        found.wait = replace(found.wait, owners=owners, needs_all=wants_all)
        found.stamp, found.children = len(live), live
        return found

    def _stream(self, task: Task) -> Await | None:
        for frame in task.frames[:2]:
            site = frame.code.module, frame.code.function
            if site not in _READS and site not in _WRITES:
                continue
            stream = frame.local("self")
            fds = (_descriptor(stream.attr(*path)) for path in _TRANSPORTS)
            fd = next((each for each in fds if each in self._sample.files), None)
            if fd is None:
                return None
            wanted = FileWait(fd, "read" if site in _READS else "write")
            found = self._on(stream, "asyncio-stream", "signal", awaited(self._sample, wanted))
            found.wait = replace(found.wait, files=(wanted,), evidence="kernel")
            end = socket_of(self._sample, fd)
            if end and end.unread and site in _READS and (turn := self._turn(task)):
                return turn
            found.stamp = end and (end.inode, end.read, end.written)
            return found
        return None

    def _elsewhere(self, task: Task) -> Await | None:
        """For work in an executor, in another loop or in a child process."""
        frame, process = task.frames[0], self._sample.process
        if frame.is_in("asyncio/base_subprocess", "_wait"):
            pid = frame.local("self").attr("_pid").as_int()
            if pid and process.outer_tids.get(process.pid) == process.pid:
                found = self._on(task.future, "asyncio-child", "end", f"the exit of process {pid}")
                found.wait = replace(found.wait, owners=(Owner(pid),))
                return found
        # wrap_future leaves a callback that would cancel the future which it wraps.
        for source in (c for each in tasks.callbacks_of(task.future) for c in closure_of(each)):
            if source.is_a("Future") and source.attr("_condition"):
                run = futures.wait_for(task.place.loop.waiter, source)
                found = self._on(source, "asyncio-executor", "signal", "a call in an executor")
                if run.owners:
                    label = found.wait.label
                    found.wait = replace(run, kind=found.wait.kind, label=label, timeout=None)
                return found
        return None

    def _open(self, task: Task) -> Await:
        for frame in reversed(task.frames[:2]):
            if known := _OPEN_ENDED.get((frame.code.module, frame.code.function)):
                kind, nature, label = known
                if kind == "asyncio-server" and frame is not task.frames[0]:
                    continue
                resource = frame.local("self")
                name = self._label(task, resource) if "{}" in label else ""
                found = self._on(resource, kind, nature, label.format(name))
                found.stamp = resource.attr("_unfinished_tasks").as_int()
                return found
        return self._on(task.future, "asyncio-future", "signal", self._label(task, task.future))


def _flattened(awaited: list[Object], census: Census, depth: int = 8) -> Iterator[Object]:
    """A gather among the futures is replaced by what it gathers."""
    for each in awaited:
        if depth and each.address not in census.place_of and each.is_a("_GatheringFuture"):
            yield from _flattened(each.attr("_children").items(), census, depth - 1)
        else:
            yield each


def _descriptor(transport: Object) -> int | None:
    transport = transport.attr("_ssl_protocol", "_transport") or transport
    if transport.is_a("uvloop.loop.UVStream"):
        heap, handle = transport.heap, transport.word(1)
        points_back = heap.word(handle) == transport.address
        return heap.integer(handle + _UV_STREAM_FD) if points_back else None
    return (transport.attr("_sock_fd") or transport.attr("_fileno")).as_int()
