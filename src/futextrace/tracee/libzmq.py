"""libzmq's sockets in another process. Checked against libzmq 4.3.5.

The library is usually stripped, but every object's class can be read from its vtable. Each offset
is confirmed by a class, a tag or a pointer that leads back, and what is not confirmed is None.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from futextrace.tracee.memory import UnreadableMemory
from futextrace.tracee.process import Process

_CLASS = re.compile(r"N3zmq\d+(\w+)_tE")
_ENDPOINT = re.compile(r"(?:tcp|ipc|inproc|wss?|udp)://.+")
_TAG = 0xBADDECAF  # of an open socket; its mailbox and its pipes follow
_SOCKET_WORDS, _TAIL_WORDS, _PIPE_WORDS, _ENGINE_WORDS = 320, 16, 41, 320
_MAX_PIPES = 64
_MAX_ITEMS = 16  # of one zmq_poll
# In words: of a pipe_t, from a session's pipe to its engine, and of an encoder.
_READ, _WRITTEN, _PEER, _SINK = 14, 15, 17, 18
_PIPE_TO_ENGINE = 9
_BUFFER, _LAST_HEADER = 7, 9
_COMMAND = 4


class Connection(NamedTuple):
    fd: int
    unused: bool  # it has sent nothing but its handshake


class Pipe(Struct, frozen=True):
    """The queues between a socket and one peer. Those of a `connect` outlive the connection."""

    address: int
    peer: int  # the pipe's other end, in the I/O thread
    endpoint: str | None
    read: int  # whole messages, by the program
    written: int
    taken: int  # of those written, by some connection


class Socket(Struct, frozen=True):
    address: int
    type: str  # "REQ", "PULL"
    endpoint: str | None  # the last that it was bound or connected to
    pipes: tuple[Pipe, ...] | None  # None if they are too many, or not recognised


class Reader:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._classes: dict[int, str] = {}
        self._by_mailbox: dict[int, int] = {}

    def socket(self, fd: int, stack_pointer: int) -> Socket | None:
        """The socket whose mailbox is this descriptor, for a thread that waits on it."""
        for address in self._candidates(fd, stack_pointer):
            if found := self._socket_at(address, fd):
                self._by_mailbox[fd] = address
                return found
        return None

    def _candidates(self, fd: int, stack_pointer: int) -> Iterator[int]:
        if fd in self._by_mailbox:
            yield self._by_mailbox.pop(fd)
        pointers = list(self._pointers(self._words(stack_pointer & ~7, 192)))
        yield from pointers
        for items in pointers:  # each of zmq_poll's starts with its socket
            yield from self._pointers(self._words(items, 2 * _MAX_ITEMS)[::2])

    def _socket_at(self, address: int, fd: int) -> Socket | None:
        name = self._class(address)
        words = self._words(address, _SOCKET_WORDS) if name else ()
        at = next((i for i, word in enumerate(words) if word & 0xFFFFFFFF == _TAG), None)
        if at is None or len(words) < at + 4 or self._class(words[at + 1]) != "mailbox":
            return None
        if struct.pack("<ii", fd, fd) not in self._bytes(words[at + 1], 256):
            return None
        count, pipes = (words[at + 3] - words[at + 2]) // 8, None
        if 0 <= count <= _MAX_PIPES:
            found = tuple(filter(None, map(self._pipe, self._words(words[at + 2], count))))
            pipes = found if len(found) == count else None
        endpoint = self._endpoint(words[at + 4 : at + _TAIL_WORDS])
        return Socket(address, name.upper(), endpoint, pipes)

    def _pipe(self, address: int) -> Pipe | None:
        own = self._words(address, _PIPE_WORDS)
        if self._class(address) != "pipe" or len(own) <= _SINK:
            return None
        other = self._words(own[_PEER], _SINK)
        if len(other) < _SINK or other[_PEER] != address:
            return None
        endpoint = self._endpoint(own[_SINK:])
        return Pipe(address, own[_PEER], endpoint, own[_READ], own[_WRITTEN], other[_READ])

    def connections(self, pipe: Pipe) -> list[Connection] | None:
        """The one that the pipe has now, or none."""
        session = self._whole(self._word(pipe.peer + 8 * _SINK))
        if self._class(session) not in ("session_base", "req_session"):
            return None
        words = self._words(session, _ENGINE_WORDS)[:-_PIPE_TO_ENGINE]
        if pipe.peer not in words:
            return None
        pointer = self._word(session + 8 * (words.index(pipe.peer) + _PIPE_TO_ENGINE))
        if not pointer:
            return []
        engine = self._whole(pointer)
        if self._class(engine) not in ("zmtp_engine", "stream_engine"):
            return None
        members = list(self._pointers(self._words(engine, _ENGINE_WORDS)))
        for entry in members:
            # The poller's entry: a descriptor, an event that points to the entry, and the engine.
            fields = self._words(entry, 4)
            if entry in fields[1:3] and engine in fields[2:]:
                encoders = (each for each in members if self._class(each).endswith("_encoder"))
                return [Connection(fields[0] & 0xFFFFFFFF, self._is_unused(next(encoders, 0)))]
        return None

    def _is_unused(self, encoder: int) -> bool:
        """Whether its last frame was a command, in the batch that opened with READY."""
        batch = self._bytes(self._word(encoder + 8 * _BUFFER), 8)
        return batch[2:] == b"\x05READY" and self._word(encoder + 8 * _LAST_HEADER) & 7 == _COMMAND

    def _endpoint(self, words: Iterable[int]) -> str | None:
        """Of the strings among these members, the last that is an address: a pair's remote one."""
        texts = (self._bytes(word, 128).partition(b"\0")[0] for word in self._pointers(words))
        found = [t for text in texts if _ENDPOINT.fullmatch(t := text.decode(errors="replace"))]
        return found[-1] if found else None

    def _class(self, address: int) -> str:
        """As in "req" for a zmq::req_t, and empty for anything that is not libzmq's."""
        table = self._word(address)
        mapping = self._process.mapping_at(table)
        if mapping is None or not mapping.inode or mapping.permissions.endswith("s"):
            return ""
        if table not in self._classes:
            name = self._bytes(self._word(self._word(table - 8) + 8), 64).partition(b"\0")[0]
            match = _CLASS.fullmatch(name.decode(errors="replace"))
            self._classes[table] = match[1] if match else ""
        return self._classes[table]

    def _whole(self, base: int) -> int:
        """The object that a pointer to one of its bases is in."""
        return (base + self._word(self._word(base) - 16)) % (1 << 64)

    def _pointers(self, words: Iterable[int]) -> Iterator[int]:
        return (word for word in dict.fromkeys(words) if not word & 7 and self._is_private(word))

    def _is_private(self, address: int) -> bool:
        """A stray word must not lead into a device's memory, or allocate a shared page."""
        mapping = self._process.mapping_at(address)
        return mapping is not None and mapping.permissions.endswith("p")

    def _bytes(self, address: int, size: int) -> bytes:
        if not (size and self._is_private(address)):
            return b""
        try:
            return self._process.memory.read_some(address, size)
        except UnreadableMemory:
            return b""

    def _words(self, address: int, count: int) -> tuple[int, ...]:
        data = self._bytes(address, 8 * count)
        return struct.unpack_from(f"<{len(data) // 8}Q", data)

    def _word(self, address: int) -> int:
        return int.from_bytes(self._bytes(address, 8), "little")
