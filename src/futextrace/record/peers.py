"""Finds the local processes outside the job that its waits lead to."""

import os
import time
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field

from futextrace.model.events import ProcessSample
from futextrace.model.state import Socket
from futextrace.tracee import descriptors, procfs
from futextrace.tracee.process import shared_key
from futextrace.tracee.sockets import SocketTables

MAX_PEERS = 256
# A search reads every descriptor on the host, so the same one is repeated only after this many
# times its own duration.
_REPEAT_AFTER = 200
_LOOPBACK = ("127.", "[::1]")


@dataclass
class _Leads:
    """What a process outside the job might have open."""

    sockets: set[int] = field(default_factory=set)
    pipes: set[tuple[str, str]] = field(default_factory=set)  # key, and what the waiter wants to do
    memory: set[str] = field(default_factory=set)
    unpaired: dict[int, Socket] = field(default_factory=dict)

    def identity(self) -> frozenset[object]:
        return frozenset((*self.sockets, *self.pipes, *self.memory, *self.unpaired))


_last_search: dict[frozenset[object], tuple[float, set[int]]] = {}


def find_peers(
    samples: Sequence[ProcessSample], known: Set[int], *, all_connections: bool
) -> set[int]:
    """Processes not in `known` that can end a sampled wait, or are connected to a sampled process.

    futextrace and the processes that wait for it are left out: they are the outside world.
    """
    peers = {
        owner.pid
        for sample in samples
        for thread in sample.threads
        if thread.wait
        for owner in thread.wait.owners
        if owner.pid
    }
    leads = _collect_leads(samples, all_connections)
    if identity := leads.identity():
        began = time.monotonic()
        if began >= _last_search.get(identity, (0, None))[0]:
            found = _search(leads, [pid for pid in procfs.list_pids() if pid not in known])
            _last_search.clear()
            _last_search[identity] = began + _REPEAT_AFTER * (time.monotonic() - began), found
        peers |= {pid for pid in _last_search[identity][1] if os.path.exists(f"/proc/{pid}")}
    peers -= set(known)
    return set(sorted(peers - _ourselves())[:MAX_PEERS]) if peers else peers


def _ourselves() -> set[int]:
    return procfs.read_lineage(os.getpid()).union(procfs.read_children(os.getpid()))


def _collect_leads(samples: Sequence[ProcessSample], all_connections: bool) -> _Leads:
    leads = _Leads()
    for sample in samples:
        waits = [thread.wait for thread in sample.threads if thread.wait]
        files = {file.fd: file for file in sample.files} if any(w.files for w in waits) else {}
        awaited = (
            {file.key for file in sample.files} if all_connections and sample.sockets else set()
        )
        for wait in waits:
            if wait.key.startswith("shared:") and not wait.owners:
                leads.memory.add(wait.key.rpartition(":")[0])
            for wanted in wait.files:
                if (file := files.get(wanted.fd)) and file.kind == "pipe":
                    leads.pipes.add((file.key, wanted.direction))
                elif file:
                    awaited.add(file.key)
        _follow_sockets(sample.sockets, awaited, leads)
    held = {file.key for sample in samples if sample.sockets for file in sample.files}
    leads.sockets = {inode for inode in leads.sockets if inode and f"socket:{inode}" not in held}
    return leads


def _follow_sockets(sockets: Sequence[Socket], awaited: Set[str], leads: _Leads) -> None:
    by_ends = {(end.local, end.remote): end for end in sockets if end.protocol == "tcp"}
    listeners = [end for end in sockets if end.state == "listen"]
    for near in sockets:
        if f"socket:{near.inode}" not in awaited or near.state in ("listen", "close"):
            continue
        far = by_ends.get((near.remote, near.local))
        if inode := far.inode if far else near.peer_inode:
            leads.sockets.add(inode)
        elif far or near.protocol == "unix":  # not accepted yet, or closed
            port = near.remote.rpartition(":")[2]
            leads.sockets.update(e.inode for e in listeners if e.local.rpartition(":")[2] == port)
        elif near.protocol == "tcp" and not near.remote.startswith(_LOOPBACK):
            leads.unpaired[near.inode] = near


def _search(leads: _Leads, pids: Sequence[int]) -> set[int]:
    inodes = set(leads.sockets)
    if leads.unpaired:
        far_ends = SocketTables().far_ends_elsewhere(leads.unpaired.values(), pids)
        inodes.update(far.inode for far in far_ends)
    links = {f"socket:[{inode}]" for inode in inodes}
    return {
        pid
        for pid in pids
        if ((links or leads.pipes) and _has_open(pid, links, leads.pipes))
        or (leads.memory and not leads.memory.isdisjoint(_shared_memory(pid)))
    }


def _has_open(pid: int, sockets: Set[str], pipes: Set[tuple[str, str]]) -> bool:
    task = f"/proc/{pid}"
    named_pipes = any(key.count(":") > 1 for key, _ in pipes)
    for fd, link in descriptors.list_links(task):
        if link in sockets:
            return True
        if not named_pipes and not link.startswith("pipe:"):
            continue
        try:
            key = descriptors.pipe_key(task, fd, link)
            if (key, "read") in pipes and descriptors.open_for(task, fd)[1]:
                return True
            if (key, "write") in pipes and descriptors.open_for(task, fd)[0]:
                return True
        except OSError:
            continue
    return False


def _shared_memory(pid: int) -> Iterable[str]:
    try:
        return [shared_key(m) for m in procfs.read_mappings(pid, pid) if m.permissions[3] == "s"]
    except OSError:
        return ()
