"""A process's sockets and their far ends, with the kernel's counters.

A host may have a million sockets. So a table is listed only when a process has a socket of that
protocol that has not been seen before, and from then on that socket is looked up by itself.
"""

import os
import socket
import time
from collections.abc import Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from futextrace.model.state import OpenFile, Socket
from futextrace.tracee import socket_text
from futextrace.tracee.descriptors import task_folder
from futextrace.tracee.process import Process
from futextrace.tracee.sock_diag import Endpoint, SockDiag

_FAMILIES = {
    "TCP": socket.AF_INET,
    "TCPv6": socket.AF_INET6,
    "UDP": socket.AF_INET,
    "UDPv6": socket.AF_INET6,
}
_UNIX_LOOKUPS = 32  # each walks the kernel's table, so beyond this one listing is cheaper
_RELIST_AFTER = 50  # times the last listing's duration, for a socket that was not in it


def inode_of(file: OpenFile) -> int:
    return int(file.key.removeprefix("socket:"))


class _Remembered:
    """What a process's sockets were in earlier rounds, by inode."""

    def __init__(self, _: Process) -> None:
        self.protocols: dict[int, str] = {}
        self.handles: dict[int, bytes] = {}
        self.connections: dict[int, Socket] = {}
        self.relist_at: dict[int, float] = {}

    def keep(self, inodes: Mapping[int, int]) -> None:
        for table in (self.protocols, self.handles, self.connections, self.relist_at):
            for inode in table.keys() - inodes.keys():
                del table[inode]


class _Network:
    """One network namespace during one round."""

    def __init__(self, inode: int, task: str, *, ours: bool) -> None:
        self.inode = inode
        self._task = task
        self._tcp: dict[int, dict[int, bytes]] = {}
        self._udp: dict[int, dict[int, Socket]] = {}
        self._unix: dict[int, bytes] | None = None
        self._unix_lookups = 0
        self._listing_time = 0.0
        self._diag: SockDiag | None
        try:
            self._diag = SockDiag(inode, None if ours else f"{task}/ns/net")
        except OSError:  # entering a namespace needs CAP_SYS_ADMIN
            self._diag = None

    def close(self) -> None:
        if self._diag:
            self._diag.close()

    @cached_property
    def _text(self) -> dict[int | tuple[str, str, str], Socket]:
        found: dict[int | tuple[str, str, str], Socket] = {}
        for end in socket_text.read_sockets(self._task, self.inode):
            found[end.inode] = found[end.protocol, end.local, end.remote] = end
        return found

    @cached_property
    def _backlogs(self) -> dict[int, Socket]:
        return self._diag.unix_backlogs() if self._diag else {}

    def find(self, inode: int, protocol: str, past: _Remembered) -> Socket | None:
        if self._diag:
            try:
                if protocol.startswith("TCP"):
                    return self._find_tcp(self._diag, inode, _FAMILIES[protocol], past)
                if protocol.startswith("UDP"):
                    return self._udp_table(self._diag, _FAMILIES[protocol]).get(inode)
                return self._find_unix(self._diag, inode)
            except OSError:
                pass
        return self._text.get(inode)

    def _find_tcp(
        self, diag: SockDiag, inode: int, family: int, past: _Remembered
    ) -> Socket | None:
        if (handle := past.handles.get(inode)) and (found := diag.tcp(handle)):
            return found
        if family not in self._tcp:
            began = time.monotonic()
            if began < past.relist_at.get(inode, 0):
                return None
            self._tcp[family] = diag.list_tcp(family)
            self._listing_time = time.monotonic() - began
        if handle := self._tcp[family].get(inode):
            past.handles[inode] = handle
            return diag.tcp(handle)
        past.relist_at[inode] = time.monotonic() + _RELIST_AFTER * self._listing_time
        return None

    def _udp_table(self, diag: SockDiag, family: int) -> dict[int, Socket]:
        if family not in self._udp:
            self._udp[family] = diag.list_udp(family)
        return self._udp[family]

    def _find_unix(self, diag: SockDiag, inode: int) -> Socket | None:
        self._unix_lookups += 1
        if self._unix is None and self._unix_lookups > _UNIX_LOOKUPS:
            self._unix = diag.list_unix()
        message = diag.find_unix(inode) if self._unix is None else self._unix.get(inode)
        if message is None and self._unix is None:
            self._unix = diag.list_unix()  # only a listing tells a missing module from a miss
        return diag.unix_socket(message) if message else None

    def far_end(self, near: Socket) -> Socket | None:
        """For a Unix connection that has not been accepted, which has no inode, its listener."""
        if near.state in ("listen", "close") or near.protocol == "udp":
            return None
        if self._diag:
            try:
                if near.protocol == "tcp":
                    ends = Endpoint.parse(near.remote), Endpoint.parse(near.local)
                    return self._diag.tcp_between(*ends)
                if near.peer_inode:
                    return self._find_unix(self._diag, near.peer_inode)
                return None if near.peer_closed else self._backlogs.get(near.inode)
            except OSError:
                pass
        return self._text.get(("tcp", near.remote, near.local))

    def listener_for(self, far: Socket) -> Socket | None:
        """Where a TCP connection that no process has yet is queued."""
        if self._diag and not far.inode and far.state in ("established", "close-wait"):
            try:
                return self._diag.tcp_listener(Endpoint.parse(far.local))
            except OSError:
                pass
        return None


class SocketTables:
    """The sockets of every network namespace, read as needed. Make one for each round."""

    def __init__(self) -> None:
        self._networks: dict[int, _Network] = {}

    def close(self) -> None:
        for network in self._networks.values():
            network.close()
        self._networks.clear()

    __del__ = close

    def _network(self, task: str) -> _Network:
        inode = os.stat(f"{task}/ns/net").st_ino
        if inode not in self._networks:
            ours = inode == os.stat("/proc/thread-self/ns/net").st_ino
            self._networks[inode] = _Network(inode, task, ours=ours)
        return self._networks[inode]

    def for_process(self, process: Process, files: Mapping[int, OpenFile]) -> tuple[Socket, ...]:
        """Its own sockets first, then their far ends and the listeners that have yet to accept."""
        fds = {inode_of(file): fd for fd, file in files.items() if file.kind == "socket"}
        past = process.part(_Remembered)
        past.keep(fds)
        task = task_folder(process)
        own: list[Socket] = []
        others: list[Socket] = []
        for inode, fd in fds.items():
            try:
                near = self._find(task, fd, inode, past)
            except OSError:  # closed meanwhile, or the process has gone
                continue
            if near is None:
                continue
            network = self._networks.get(near.network)
            if network and (far := network.far_end(near)):
                if near.protocol == "unix":
                    near = replace(near, remote=far.local)
                    far = far if far.state == "listen" else replace(far, remote=near.local)
                others += filter(None, (far, network.listener_for(far)))
            own.append(near)
        unique = {(end.inode, end.local, end.remote): end for end in others if end.inode not in fds}
        return (*own, *unique.values())

    def _find(self, task: str, fd: int, inode: int, past: _Remembered) -> Socket | None:
        if inode not in past.protocols:
            name = os.getxattr(f"{task}/fd/{fd}", "system.sockprotoname")
            past.protocols[inode] = name.rstrip(b"\0").decode(errors="replace")
        protocol = past.protocols[inode]
        if protocol not in _FAMILIES and not protocol.startswith("UNIX"):
            return None
        network = self._network(task)
        found = network.find(inode, protocol, past)
        # A socket stays where it was made, which for a container's inherited ones is outside.
        if not found and (ours := self._network("/proc/thread-self")) is not network:
            found = ours.find(inode, protocol, past)
        if found and found.protocol == "tcp" and found.state == "established":
            past.connections[inode] = found
        elif not found and (was := past.connections.get(inode)):
            # The kernel drops a connection from its tables on a reset or a finished shutdown.
            return Socket(
                inode, "tcp", "close", was.local, was.remote, was.network, peer_closed=True
            )
        elif not found and protocol.startswith("TCP"):  # reset before we came, or never connected
            return Socket(inode, "tcp", "close", "", "", network.inode, peer_closed=True)
        return found

    def far_ends_elsewhere(
        self, connections: Iterable[Socket], pids: Iterable[int]
    ) -> list[Socket]:
        """The far ends of TCP connections, in the other network namespaces of these processes."""
        for pid in pids:
            try:
                self._network(f"/proc/{pid}")
            except OSError:
                continue
        return [
            far
            for near in connections
            for network in self._networks.values()
            if network.inode != near.network and (far := network.far_end(near))
        ]
