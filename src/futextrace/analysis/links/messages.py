"""What the byte ledger adds to the links: where a message stopped, and who would send the next."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from futextrace.analysis import facts
from futextrace.analysis.actors import Process, Thread
from futextrace.analysis.assumptions import Assumption
from futextrace.analysis.connections import End
from futextrace.analysis.graph import Demand, Link, WaitGraph, Way
from futextrace.analysis.links.candidates import USUAL, is_at_work, is_resting, wants_gil
from futextrace.analysis.links.descriptors import reaches
from futextrace.analysis.progress import WATCHED
from futextrace.analysis.traits import is_particular, traits
from futextrace.model.state import Socket

_PERSISTENT_RETRANSMITS = 3  # one or two are everyday loss, which TCP mends


def refine(graph: WaitGraph) -> None:
    for link in graph.links.values():
        if not link.wait.files or _in_network(graph, link):
            continue
        if len(link.wait.files) == 1 and link.ends and link.wait.files[0].direction == "read":
            _not_taken(graph, link, link.ends[0])
            _unsent(graph, link, link.ends[0])
        elif server := link.wait.facts.get("server"):
            _server_down(graph, link, str(server))
        elif not link.ends:
            _leaked(graph, link)
    _dropped(graph)


def _in_network(graph: WaitGraph, link: Link) -> bool:
    """Nobody can answer what has not arrived."""
    for end in link.ends:
        socket = end.socket
        if not socket.retransmits or socket.window_closed:
            continue

        def is_stuck(then: Socket, now: Socket = socket) -> bool:
            pending = bool(then.unacknowledged) or then.state == "syn-sent"
            return pending and _acknowledged(then) == _acknowledged(now)

        # An event loop has other things to do, and a dead client is no fault of a server's.
        awaited = len(link.wait.files) == 1 or graph.connections.is_client(end)
        if awaited and (lasted := end.lasted(is_stuck)) >= WATCHED:
            persistent = socket.retransmits >= _PERSISTENT_RETRANSMITS
            doubt = Assumption.PACKETS_LOST if persistent else Assumption.NOT_MERELY_SLOW
            link.ways, link.fact = [Way(None, doubt)], facts.InNetwork(end)
            graph.demands[link.waiter] = Demand.OWED
            graph.ages[link.waiter] = min(lasted, graph.age(link.waiter))
            return True
    return False


def _acknowledged(socket: Socket) -> int:
    return (socket.written or 0) - (socket.unsent or 0) - (socket.unacknowledged or 0)


def _server_down(graph: WaitGraph, link: Link, address: str) -> None:
    """A call that waits to connect. The server may yet be restarted, so its way out stands."""
    host, _, port = address.rpartition(":")
    is_local = host.startswith(("127.", "[::1]")) or host == "localhost"

    def listened(process: Process) -> bool:
        sockets = (s for sample in process.record.samples[-8:] for s in sample.sockets)
        bound = [each.local for each in sockets if each.state == "listen"]
        if is_local:
            here = process.machine == link.waiter.process.machine
            return here and any(each.endswith(f":{port}") for each in bound)
        return address in bound or (process.host == host and f"[::]:{port}" in bound)

    servers = list(filter(listened, graph.job.processes))
    if not servers:
        link.fact = facts.Gone()
    elif all(each.ended for each in servers):
        link.fact = facts.Gone(exit=servers[-1].record.exit, process=servers[-1])


def _not_taken(graph: WaitGraph, link: Link, end: End) -> None:
    peer = end.peer
    far = graph.connections.listener(peer) if peer and peer.is_unaccepted else peer
    if peer is None or far is None or not far.holders:
        return
    now = peer.socket

    def is_unread(then: Socket) -> bool:
        return then.read == now.read and 0 < (then.unread or 0) <= (now.unread or 0)

    if far is peer and (not now.unread or peer.lasted(is_unread) < WATCHED):
        return
    # A fork shares the listener, so the server is one that has accepted from it before.
    server = max(
        far.holders,
        key=lambda p: any(
            e is not far and graph.connections.listener(e) is far for e in graph.connections.of(p)
        ),
    )
    receiver = next(iter(far.readers), None) or _last_reader(peer) or server.main
    if receiver is None or not receiver.movement.settled:
        return
    # Asleep in a wait that includes this socket, it has missed an edge-triggered event.
    missed = bool(far.readers) and all(map(_sleeps_untimed, far.readers))
    link.fact = facts.NotTaken(end, receiver, accepted=far is peer, missed=missed)
    if missed:
        link.doubt(Assumption.EVENT_MISSED)


def _sleeps_untimed(thread: Thread) -> bool:
    return thread.motion == "blocked" and thread.wait is not None and thread.wait.timeout is None


def _last_reader(end: End) -> Thread | None:
    received = end.last_received()
    return received[0].by_tid.get(received[1].tid) if received else None


def _unsent(graph: WaitGraph, link: Link, end: End) -> None:
    """A client reads while its GIL is stuck, and the request has yet to leave.

    Its own side shows this, so it is found even if the server is busy, or out of sight.
    """
    process, socket, spoke_last = link.waiter.process, end.socket, end.spoke_last()
    if not process.gil_holder or spoke_last or not graph.connections.is_client(end):
        return
    if socket.unread or socket.unacknowledged or socket.unsent:
        return
    wanting = list(filter(wants_gil, process.threads))
    sends = {entry.tid: entry.sends for _, entry in end.traffic}
    senders = [thread for thread in wanting if sends.get(thread.tid, 0) >= USUAL]
    senders = senders or [t for t in wanting if reaches(t, f"socket:{socket.inode}", "read")]
    readers = end.peer.readers if end.peer else []
    # A server's thread that reads this client alone is a link of the cycle.
    if not senders or any(t.wait and len(t.wait.files) == 1 for t in readers):
        return
    sure = spoke_last is False or bool(readers)
    link.doubt(Assumption.REQUEST_UNSENT if sure else Assumption.NO_ANSWER)
    link.ways += map(Way, senders)
    link.named, link.fact = senders, facts.Unsent(end)


def _leaked(graph: WaitGraph, link: Link) -> None:
    """A read for the end of a pipe whose write end a long-lived process has inherited."""
    job, reader, wait = graph.job, link.waiter, link.wait
    if wait.nature == "work" or traits(wait).shared_pipe:
        return
    channels = [graph.connections.channel(reader.process, file.fd) for file in wait.files]
    pipes = [channel for channel in channels if channel and channel.file.kind == "pipe"]
    if len(pipes) < len(channels) or any(file.direction != "read" for file in wait.files):
        return
    keepers = [process for process in pipes[0].writing if process is not reader.process]
    threads = [thread for keeper in keepers for thread in keeper.threads]
    # One that is itself held up may be the true writer: that is a deadlock, not a leak.
    if not keepers or any(graph.demands[thread] >= Demand.EXPECTED for thread in threads):
        return
    keeper, parent = keepers[0], job.parent(keepers[0])
    if keeper.main is None or keeper is job.parent(reader.process):
        return
    fds = [fd for fd, f in keeper.files.items() if f.key == pipes[0].file.key and f.writable]
    departed = _departed_writer(graph, reader, keeper)
    orphaned = not (parent and parent.threads and parent.info.in_job)
    dormant = all(thread.wait and is_resting(thread) for thread in threads)
    # Standard output is there to be written to; any other descriptor is easily forgotten.
    stray = min(fds, default=0) > 2 and reader.is_main
    # Whoever passed the reader's own pipe on to an orphan has exited, though nobody saw that.
    own = reader.is_main and wait.files[0].fd > 2 and not (pipes[0].file.path or "").startswith("/")
    left_behind = own and orphaned and keeper.info.started >= reader.process.info.started
    if not ((departed and orphaned) or (dormant and (departed or stray or left_behind))):
        return
    # After an exec it knows of that descriptor only if it was told, as a reader's own child may be.
    unaware = stray and not keeper.info.forked and parent is not reader.process
    sure = dormant and (unaware or (departed is not None and orphaned))
    link.fact, link.named = facts.Leak(keeper.main, min(fds, default=0), departed), [keeper.main]
    graph.demands[reader] = max(graph.demands[reader], Demand.EXPECTED)
    if not any(map(is_at_work, threads)):
        link.doubt(Assumption.DESCRIPTOR_LEAKED if sure else Assumption.NOT_MERELY_SLOW)


def _departed_writer(graph: WaitGraph, reader: Thread, keeper: Process) -> Process | None:
    process = reader.process
    # What is older than the reader cannot have had the pipe from the reader's child.
    if process.sample is None or keeper.info.started < process.info.started:
        return None
    began, spawn = process.sample.t - reader.still_for, keeper.record.spawns.get(keeper.pid)
    for child in reversed(graph.job.children(process)):
        exit = child.record.exit
        if exit and (exit.t >= began - WATCHED or (spawn and spawn.parent_pid == child.pid)):
            return child
    return None


@dataclass
class _LastRead:
    """The last message that one process read from another, and who still waits there."""

    fact: facts.Dropped
    link: Link
    asked: bool  # the waiter has sent to that peer

    @property
    def waited_first(self) -> bool:
        activity = self.link.waiter.activity
        began = activity.waiting_since if activity else None
        return began is not None and began <= self.fact.read_at


def _dropped(graph: WaitGraph) -> None:
    # Some programs use a connection for each direction, so an exchange is between processes.
    between: dict[tuple[Hashable, Hashable], list[End]] = defaultdict(list)
    for end in graph.connections.ends:
        if end.holders and end.socket.state != "listen" and end.socket.protocol != "udp":
            between[end.holders[0], _other_party(end)].append(end)
    reads = {pair: read for pair, ends in between.items() if (read := _last_read(graph, ends))}
    for (process, other), read in sorted(reads.items(), key=lambda item: item[1].fact.read_at):
        link, mutual = read.link, (other, process) in reads
        if read.fact.reader_tid in link.wait.strangers and not mutual:
            continue  # that reader has nothing to do with this wait
        sure = _has_conversed(between.get((other, process), [])) and _is_sure(graph, read, mutual)
        if sure or read.waited_first or read.asked:
            link.fact = read.fact
            link.named = link.named or ([read.fact.reader] if read.fact.reader else [])
            graph.demands[link.waiter] = max(graph.demands[link.waiter], Demand.EXPECTED)
        if sure:
            link.doubt(Assumption.MESSAGE_DROPPED)


def _other_party(end: End) -> Hashable:
    """A process, or the host of one that is out of sight."""
    if end.peer and end.peer.holders:
        return end.peer.holders[0]
    return end.socket.remote.rpartition(":")[0] or end


def _has_conversed(ends: list[End]) -> bool:
    """The kernel's totals count too: a peer outside the job is probed only once it is found."""
    sent = any(end.last_sent() or end.socket.written for end in ends)
    return sent and any(end.last_received() or end.socket.read for end in ends)


def _last_read(graph: WaitGraph, ends: list[End]) -> _LastRead | None:
    reads = [(end, *received) for end in ends if (received := end.last_received())]
    sends = [entry for end in ends for _, entry in end.traffic if entry.sends]
    if not reads or not sends or any(end.socket.unread for end in ends):
        return None
    end, process, traffic = max(reads, key=lambda read: read[2].last_received or 0)
    senders = [entry.tid for entry in sorted(sends, key=lambda entry: -(entry.last_sent or 0))]
    tid, read_at = traffic.tid, traffic.last_received or 0
    reader = process.by_tid.get(tid)
    # A thread that reads the answer to its own request owes nobody a signal.
    if _other_party(end) is process or set(senders) == {tid}:
        return None
    if reader and not (reader.wait and reader.movement.settled):
        return None
    since = (entry.last_sent or 0 for entry in process.record.traffic.values() if entry.tid == tid)
    if max(since, default=0) > read_at or _woke_somebody(process, tid, read_at):
        return None
    link = _waiter(graph, process, reader, senders[0])
    fact = facts.Dropped(ends, reader, tid, read_at)
    return _LastRead(fact, link, link.waiter.tid in senders) if link else None


def _woke_somebody(process: Process, tid: int, after: float) -> bool:
    if process.info.python is None:
        activity = process.record.activity.get(tid)
        return bool(activity and activity.last_wake and activity.last_wake > after)
    # Handing over the GIL is a wake-up too, so count only those at the sites of present waits.
    return any(
        w.waker == tid
        and w.last > after
        and (t := process.by_tid.get(w.tid))
        and t.is_at_site_of(w)
        for w in process.record.wakeups.values()
    )


def _waiter(graph: WaitGraph, process: Process, reader: Thread | None, sender: int) -> Link | None:
    """A thread that waits in memory: the sender, else the main one."""
    if any(_is_active(thread) for thread in process.threads if thread is not reader):
        return None
    main = graph.links.get(process.main) if process.main else None
    joined = main.named if main and main.wait.nature == "end" else []
    for thread in (process.by_tid.get(sender), process.main, *joined):
        link = graph.links.get(thread) if thread and thread is not reader else None
        if (
            link is None
            or link.wait.files
            or link.wait.owners
            or link.wait.nature not in ("signal", "result")
        ):
            continue
        # A sender that is not the main line of work may be a writer waiting for its next message.
        if link.waiter.is_main or link.waiter in joined or is_particular(link.wait):
            return link
    return None


def _is_active(thread: Thread) -> bool:
    """It is getting on with something, or will when its sleep is over."""
    if thread.is_library or thread.wait is None:
        return is_at_work(thread) or not (thread.is_library or thread.motion == "stopped")
    naps = thread.motion == "blocked" and thread.wait.timeout is not None and not thread.wait.files
    return naps or is_at_work(thread)


def _is_sure(graph: WaitGraph, read: _LastRead, mutual: bool) -> bool:
    """Given that both ends have sent and read: nobody who is merely late could explain it."""
    link, process = read.link, read.link.waiter.process
    peers = {
        p
        for end in graph.connections.ends
        if process in end.holders and end.peer
        for p in end.peer.holders
    }
    # Other runs of the same program may not have connected yet.
    company = peers.union(p for p in graph.job.live if p.info.name == process.info.name)
    threads = [thread for each in company for thread in each.threads]
    late = any(_is_active(t) or (t.is_main and t.motion == "ticking") for t in threads)
    # These are also how an idle service waits for work, or for Ctrl-C.
    parked = traits(link.wait).parks and not (mutual or read.fact.reader in link.named)
    if late or parked or traits(link.wait).fetch or not graph.job.history_is_whole:
        return False
    return mutual or read.waited_first
