"""Bytes per thread and socket: from the best source that the kernel has, in a bounded map."""

import contextlib
import os
from collections.abc import Callable, Mapping

from futextrace.model.events import Event, Traffic
from futextrace.record.ebpf import syscalls
from futextrace.record.ebpf.btf import KernelTypes
from futextrace.record.ebpf.loader import Loader, load_program
from futextrace.record.ebpf.maps import LRU_HASH, Changes, Map, Row

TRACEPOINTS = {"sock_send_length": "on_sent", "sock_recv_length": "on_received"}

_PROTOCOLS = ("inet", "inet6", "unix_stream", "unix_dgram")
# Kernel function -> the probes for its return, with fexit and with a kretprobe.
_FUNCTIONS = {
    **{f"{name}_sendmsg": ("after_send", "on_send_return") for name in _PROTOCOLS},
    **{f"{name}_recvmsg": ("after_receive", "on_receive_return") for name in _PROTOCOLS},
    "unix_seqpacket_recvmsg": ("after_sequenced", "on_receive_return"),
}
_FIRST_SWEEP = 256  # entries

Keep = Callable[[int], int]  # takes charge of a descriptor, and returns it


def _attach_fexit(code: Mapping[str, bytes], function: str, btf_id: int, keep: Keep) -> None:
    probe = _FUNCTIONS[function][0]
    program = keep(load_program(probe, code[probe], syscalls.TRACING, syscalls.FEXIT, btf_id))
    keep(syscalls.attach_fexit(program))


def _attach_kprobes(code: Mapping[str, bytes], function: str, btf_id: int, keep: Keep) -> None:
    for probe, returning in ((_FUNCTIONS[function][1], True), ("on_call", False)):
        program = keep(load_program(probe, code[probe], syscalls.KPROBE))
        keep(syscalls.attach_kprobe(program, function, returning))


# Fexit first: kretprobes follow only a few calls at once, and blocked receivers use those up.
FALLBACKS = {"fexit": _attach_fexit, "kprobes": _attach_kprobes}


def attach_fallback(
    loader: Loader, types: KernelTypes, table: Map, owner: contextlib.ExitStack
) -> str | None:
    """For a kernel with no socket tracepoints. Returns the source that it accepted, if any."""
    calls = owner.enter_context(contextlib.closing(Map(LRU_HASH, "Q", "QQ", loader.entries)))
    code = loader.link("socket_functions.c", {"TRAFFIC": table, "CALLS": calls})
    for source, attach in FALLBACKS.items():
        with contextlib.suppress(OSError), contextlib.ExitStack() as attempt:
            for function in _FUNCTIONS:
                if btf_id := types.function_id(function):  # IPv6 can be left out
                    attach(code, function, btf_id, keeper(attempt))
            owner.push(attempt.pop_all())
            return source
    return None


def keeper(owner: contextlib.ExitStack) -> Keep:
    def keep(fd: int) -> int:
        owner.callback(os.close, fd)
        return fd

    return keep


class TrafficTotals:
    def __init__(self, loader: Loader, table: Map) -> None:
        self._moment = loader.moment
        self._entries = Changes(table)
        self._room = table.entries
        self._sweep_at = min(_FIRST_SWEEP, self._room // 2)

    def read(self, now: float, live: Mapping[int, int]) -> list[Event]:
        """`live` has the pid of each followed tid."""
        # Entries are found to be finished before they are read, so what is read is final.
        finished = self._finished(live) if len(self._entries.known) >= self._sweep_at else []
        events: list[Event] = []
        for key, (sent, sends, at, received, receives, last) in self._entries.read().items():
            pid, tid, inode = key
            flows = sent, sends, self._moment(at), received, receives, self._moment(last)
            events.append(Traffic(now, pid, tid, inode, *flows))
        self._entries.delete(finished)
        return events

    def _finished(self, live: Mapping[int, int]) -> list[Row]:
        """The entries of dead threads and closed sockets. Listing descriptors is slow, so this
        runs again only when the map has grown in proportion."""
        sockets: dict[int, set[int] | None] = {}
        finished = []
        for key in self._entries.known:
            pid, tid, inode = key
            if live.get(tid) == pid and sockets.get(pid) is None:
                sockets[pid] = _open_sockets(pid, tid)
            still_open = sockets.get(pid)
            if live.get(tid) != pid or (still_open is not None and inode not in still_open):
                finished.append(key)
        left = len(self._entries.known) - len(finished)
        self._sweep_at = min(2 * left + _FIRST_SWEEP, (left + self._room) // 2)
        return finished


def _open_sockets(pid: int, tid: int) -> set[int] | None:
    folder = f"/proc/{pid}/task/{tid}/fd"
    try:
        names = os.listdir(folder)
    except OSError:
        return None
    inodes = set()
    for name in names:
        try:
            link = os.readlink(f"{folder}/{name}")
        except FileNotFoundError:
            continue
        except OSError:
            return None
        if link.startswith("socket:["):
            inodes.add(int(link[len("socket:[") : -1]))
    # A thread that exits meanwhile shows no descriptors, though its process still has them.
    return inodes if names and os.path.exists(f"{folder}/{names[0]}") else None
