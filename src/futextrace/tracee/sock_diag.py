"""The kernel's sock_diag interface, which describes sockets without touching them."""

import ctypes
import errno
import os
import socket
import struct
import threading
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from futextrace.model.state import Socket

STATES = (
    "unknown",
    "established",
    "syn-sent",
    "syn-recv",
    "fin-wait-1",
    "fin-wait-2",
    "time-wait",
    "close",
    "close-wait",
    "last-ack",
    "listen",
    "closing",
)
FIN_RECEIVED = ("close-wait", "closing", "last-ack", "time-wait")
FIN_UNACKNOWLEDGED = ("fin-wait-1", "closing", "last-ack")

_NETLINK_SOCK_DIAG, _BY_FAMILY, _ERROR, _DONE = 4, 20, 2, 3
_REQUEST, _DUMP = 0x1, 0x300
_ALL_STATES = 0xFFFFFFFF
_HELD_STATES = _ALL_STATES & ~(1 << STATES.index("time-wait") | 1 << STATES.index("syn-recv"))
_ANY_COOKIE = b"\xff" * 8
_CLONE_NEWNET = 0x40000000
_MAPPED_PREFIX = bytes(10) + b"\xff\xff"
_INET_INFO, _INET_MEMORY = 2, 7
_UNIX_NAME, _UNIX_PEER, _UNIX_PENDING, _UNIX_QUEUES, _UNIX_SHUTDOWN = 0, 2, 3, 4, 6
_UNIX_SHOW = 0x1D  # name, peer, pending connections and queue lengths

# The fields of struct tcp_info that matter here, by offset and struct format.
TCP_INFO = {
    "retransmits": (2, "B"),
    "probes": (3, "B"),
    "snd_mss": (16, "I"),
    "last_data_sent": (44, "I"),
    "last_data_recv": (52, "I"),
    "bytes_acked": (120, "Q"),
    "bytes_received": (128, "Q"),
    "notsent_bytes": (144, "I"),
    "bytes_sent": (200, "Q"),
    "bytes_retrans": (208, "Q"),
    "snd_wnd": (228, "I"),
}


class Endpoint(NamedTuple):
    address: bytes  # 4 bytes for IPv4, mapped or not
    port: int

    @classmethod
    def of(cls, address: bytes, port: int) -> "Endpoint":
        return cls(address[12:] if address.startswith(_MAPPED_PREFIX) else address, port)

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        host, _, port = text.rpartition(":")
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        return cls(socket.inet_pton(family, host.strip("[]")), int(port))

    def __str__(self) -> str:
        if len(self.address) == 4:
            return f"{socket.inet_ntop(socket.AF_INET, self.address)}:{self.port}"
        return f"[{socket.inet_ntop(socket.AF_INET6, self.address)}]:{self.port}"


def state_name(number: int) -> str:
    return STATES[number] if number < len(STATES) else "unknown"


def inet_inode(message: bytes) -> int:
    return int.from_bytes(message[68:72], "little")


def _ends(message: bytes) -> tuple[Endpoint, Endpoint]:
    size = 4 if message[0] == socket.AF_INET else 16
    local_port, remote_port = struct.unpack_from(">HH", message, 4)
    return (
        Endpoint.of(message[8 : 8 + size], local_port),
        Endpoint.of(message[24 : 24 + size], remote_port),
    )


def _attributes(message: bytes, offset: int) -> dict[int, bytes]:
    found = {}
    while offset + 4 <= len(message):
        length, kind = struct.unpack_from("HH", message, offset)
        found[kind] = message[offset + 4 : offset + length]
        offset += max(4, (length + 3) & ~3)
    return found


def _open_netlink() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG)


def _open_netlink_in(namespace_path: str) -> socket.socket:
    """A socket stays in the namespace where it was made, so only a brief thread need enter."""
    outcome: list[socket.socket | OSError] = []

    def enter_and_open() -> None:
        try:
            with open(namespace_path, "rb", buffering=0) as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns")
            outcome.append(_open_netlink())
        except OSError as error:
            outcome.append(error)

    thread = threading.Thread(target=enter_and_open)
    thread.start()
    thread.join()
    if isinstance(outcome[0], OSError):
        raise outcome[0]
    return outcome[0]


class SockDiag:
    """One network namespace. Methods raise OSError where the kernel lacks the protocol's module."""

    def __init__(self, network: int, namespace_path: str | None) -> None:
        self.network = network
        self._link = _open_netlink_in(namespace_path) if namespace_path else _open_netlink()
        self._link.settimeout(5)
        self._sequence = 0

    def close(self) -> None:
        self._link.close()

    def _ask(self, request: bytes, *, dump: bool) -> Iterator[bytes]:
        self._sequence += 1
        flags = _REQUEST | (_DUMP if dump else 0)
        header = struct.pack("IHHII", 16 + len(request), _BY_FAMILY, flags, self._sequence, 0)
        self._link.send(header + request)
        while True:
            data, offset = self._link.recv(1 << 15), 0
            while offset + 16 <= len(data):
                length, kind, _, sequence = struct.unpack_from("IHHI", data, offset)
                body = data[offset + 16 : offset + length]
                offset += max(16, (length + 3) & ~3)
                if sequence != self._sequence:
                    continue
                if kind in (_ERROR, _DONE):
                    error = -int.from_bytes(body[:4], "little", signed=True)
                    if error and (dump or error not in (errno.ENOENT, errno.ESTALE)):
                        raise OSError(error, os.strerror(error))
                    return
                yield body
                if not dump:
                    return

    def _inet(
        self, family: int, protocol: int, extension: int, identity: bytes | None
    ) -> Iterator[bytes]:
        extensions = 1 << extension - 1 if extension else 0
        request = struct.pack(
            "BBBxI48s", family, protocol, extensions, _HELD_STATES, identity or b""
        )
        return self._ask(request, dump=identity is None)

    def list_tcp(self, family: int) -> dict[int, bytes]:
        """By inode, what `tcp` needs to find each socket again without a walk of the table."""
        messages = self._inet(family, socket.IPPROTO_TCP, 0, None)
        return {inet_inode(message): message[:52] for message in messages}

    def tcp(self, handle: bytes) -> Socket | None:
        found = next(self._inet(handle[0], socket.IPPROTO_TCP, _INET_INFO, handle[4:]), None)
        return self._tcp_socket(found) if found else None

    def _find_tcp(self, local: Endpoint, remote: Endpoint) -> bytes | None:
        """The connection, or failing that the listener that would get its packets."""
        family = socket.AF_INET if len(local.address) == 4 else socket.AF_INET6
        identity = struct.pack(
            ">HH16s16s4x", local.port, remote.port, local.address, remote.address
        )
        return next(
            self._inet(family, socket.IPPROTO_TCP, _INET_INFO, identity + _ANY_COOKIE), None
        )

    def tcp_between(self, local: Endpoint, remote: Endpoint) -> Socket | None:
        found = self._find_tcp(local, remote)
        return self._tcp_socket(found) if found and _ends(found) == (local, remote) else None

    def tcp_listener(self, local: Endpoint) -> Socket | None:
        found = self._find_tcp(local, Endpoint(local.address, 0))
        return self._tcp_socket(found) if found else None

    def _tcp_socket(self, message: bytes) -> Socket:
        state = state_name(message[1])
        local, remote = _ends(message)
        in_queue, out_queue, inode = struct.unpack_from("II4xI", message, 56)
        bare = Socket(inode, "tcp", state, str(local), str(remote), self.network)
        raw = _attributes(message, 72).get(_INET_INFO, b"")
        info = {
            name: struct.unpack_from(form, raw, offset)[0]
            for name, (offset, form) in TCP_INFO.items()
            if offset < len(raw)
        }
        closed = state in FIN_RECEIVED
        if state == "listen":
            return replace(bare, unread=in_queue)
        if state in ("syn-sent", "syn-recv") or "bytes_retrans" not in info:
            return replace(bare, retransmits=message[3], peer_closed=closed)
        # A FIN takes a sequence number. It is the last thing queued, in either direction.
        queued = max(out_queue - (state in FIN_UNACKNOWLEDGED), 0)
        unsent = max(info["notsent_bytes"] - (state in FIN_UNACKNOWLEDGED), 0)
        unread = max(in_queue - closed, 0)
        no_room = unsent == queued > 0 and info.get("snd_wnd", 0) < min(unsent, info["snd_mss"])
        # A SYN counts as acknowledged at the end that connected. `bytes_sent` is free of that,
        # but counts again each segment that a local firewall or queue has refused.
        with_syn = info["bytes_acked"] + queued - (state == "fin-wait-2")
        written = info["bytes_sent"] - info["bytes_retrans"] + unsent
        if written > with_syn:
            written = with_syn if self.tcp_listener(local) else None
        return replace(
            bare,
            written=written,
            read=info["bytes_received"] - closed - unread,
            unsent=unsent,
            unacknowledged=max(queued - unsent, 0),
            unread=unread,
            retransmits=info["retransmits"]
            if no_room
            else max(info["retransmits"], info["probes"]),
            window_closed=no_room,
            peer_closed=closed,
            since_sent=info["last_data_sent"] / 1000 if info["bytes_sent"] else None,
            since_received=info["last_data_recv"] / 1000
            if info["bytes_received"] > closed
            else None,
        )

    def list_udp(self, family: int) -> dict[int, Socket]:
        found = {}
        for message in self._inet(family, socket.IPPROTO_UDP, _INET_MEMORY, None):
            local, remote = _ends(message)
            memory = _attributes(message, 72).get(_INET_MEMORY, b"")
            found[inet_inode(message)] = Socket(
                inet_inode(message),
                "udp",
                state_name(message[1]),
                str(local),
                str(remote),
                self.network,
                unread=struct.unpack_from("I", message, 56)[0],  # with the buffers' overhead
                drops=struct.unpack_from("I", memory, 32)[0] if len(memory) >= 36 else None,
            )
        return found

    def _unix(self, states: int, inode: int) -> Iterator[bytes]:
        request = struct.pack("B3xIII8s", socket.AF_UNIX, states, inode, _UNIX_SHOW, _ANY_COOKIE)
        return self._ask(request, dump=not inode)

    def list_unix(self) -> dict[int, bytes]:
        """By inode, messages for `unix_socket`."""
        return {struct.unpack_from("I", m, 4)[0]: m for m in self._unix(_ALL_STATES, 0)}

    def find_unix(self, inode: int) -> bytes | None:
        return next(self._unix(_ALL_STATES, inode), None)

    def unix_backlogs(self) -> dict[int, Socket]:
        """The listener at which each connected, unaccepted client is queued."""
        return {
            client: self.unix_socket(message)
            for message in self._unix(1 << STATES.index("listen"), 0)
            for (client,) in struct.iter_unpack(
                "I", _attributes(message, 16).get(_UNIX_PENDING, b"")
            )
        }

    def unix_socket(self, message: bytes) -> Socket:
        found = _attributes(message, 16)
        name = found.get(_UNIX_NAME, b"")
        name = b"@" + name[1:] if name.startswith(b"\0") else name
        return Socket(
            struct.unpack_from("I", message, 4)[0],
            "unix",
            state_name(message[2]),
            name.rstrip(b"\0").decode(errors="replace"),
            "",
            self.network,
            peer_inode=struct.unpack("I", found[_UNIX_PEER])[0] if _UNIX_PEER in found else None,
            unread=struct.unpack_from("I", found[_UNIX_QUEUES])[0]
            if _UNIX_QUEUES in found
            else None,
            peer_closed=bool(found.get(_UNIX_SHUTDOWN, b"\0")[0] & 1),
        )
