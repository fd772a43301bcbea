"""The GIL's holder awaits a reply to a request that cannot be sent without the GIL.

The client's own side shows this, so it is found even if the server is busy with other clients, or
on a host that nobody records.
"""

from collections.abc import Iterator

from futextrace.analysis import advice
from futextrace.analysis.connections import End
from futextrace.analysis.detectors.lock_cycle import summarise
from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Thread
from futextrace.analysis.links.link import Link
from futextrace.analysis.links.ownerless import USUAL
from futextrace.analysis.motion import WATCHED
from futextrace.analysis.wording import process_name


def detect(graph: WaitGraph) -> Iterator[Suspicion]:
    for process in graph.job.live:
        holder = process.gil_holder
        link = graph.links.get(holder) if holder else None
        if link is None or link.waiter in graph.explained or link.waiter.expires:
            continue
        # It reads the reply itself, or another thread does and then wakes it.
        relays = [graph.links[t] for t in link.named if t in graph.links and t.process is process]
        for chain in [[link]] if link.ends else [[link, relay] for relay in relays]:
            if len(chain[-1].ends) == 1 and (suspicion := _describe(graph, chain)):
                yield suspicion


def _describe(graph: WaitGraph, chain: list[Link]) -> Suspicion | None:
    end, process = chain[-1].ends[0], chain[0].waiter.process
    socket, spoke_last = end.socket, end.spoke_last()
    if spoke_last or socket.unread or socket.unacknowledged or socket.unsent:
        return None
    if chain[-1].waiter not in end.readers or not graph.connections.is_client(end):
        return None
    wanting = [t for t in process.threads if t.wait and t.wait.kind == "gil"]
    sends = {entry.tid: entry.sends for _, entry in end.traffic}
    usual = [thread for thread in wanting if sends.get(thread.tid, 0) >= USUAL]
    senders = usual or [thread for thread in wanting if _can_reach(thread, end)]
    if not senders or min(k.waiter.still_for for k in chain) < WATCHED:
        return None
    cycle = [*chain, graph.links[senders[0]]]
    server = end.peer.holders[0] if end.peer and end.peer.holders else None
    other = process_name(server) if server else f"the peer at {socket.remote}"
    sure = spoke_last is False and (graph.job.history_is_whole or not usual)
    return Suspicion(
        "deadlock",
        "likely" if sure else "possible",
        summarise(cycle),
        advice.for_lock_cycle(cycle),
        [link.waiter for link in cycle],
        cycle,
        is_cycle=True,
        details=[f"{other} spoke last, and awaits this client's next request."] if sure else [],
    )


def _can_reach(thread: Thread, end: End) -> bool:
    reach = thread.wait.files_in_reach if thread.wait else None
    files, key = thread.process.files, f"socket:{end.socket.inode}"
    return any(fd in files and files[fd].key == key for fd in reach or ())
