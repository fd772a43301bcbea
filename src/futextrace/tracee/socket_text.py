"""Sockets as /proc/PID/net lists them: queues, but no lifetime counters and no Unix peers.

Anyone may read these for any network namespace, so they stand in where sock_diag is out of reach.
"""

from collections.abc import Iterator

from futextrace.model.state import Socket
from futextrace.tracee import procfs
from futextrace.tracee.sock_diag import FIN_RECEIVED, Endpoint, state_name

_ACCEPTING, _CONNECTED = 0x10000, 3


def _rows(path: str, columns: int) -> Iterator[list[str]]:
    try:
        lines = procfs.read_text(path).split("\n")[1:]
    except OSError:  # the kernel lacks the protocol
        return
    yield from (row for line in lines if len(row := line.split(None, 12)) >= columns)


def _endpoint(text: str) -> str:
    address, _, port = text.partition(":")
    words = (bytes.fromhex(address[at : at + 8])[::-1] for at in range(0, len(address), 8))
    return str(Endpoint.of(b"".join(words), int(port, 16)))


def read_sockets(task: str, network: int) -> Iterator[Socket]:
    for table in ("tcp", "tcp6", "udp", "udp6"):
        for row in _rows(f"{task}/net/{table}", 10):
            state = state_name(int(row[3], 16))
            tcp = table.startswith("tcp")
            yield Socket(
                int(row[9]),
                "tcp" if tcp else "udp",
                state,
                _endpoint(row[1]),
                _endpoint(row[2]),
                network,
                unread=max(int(row[4].partition(":")[2], 16) - (state in FIN_RECEIVED), 0),
                retransmits=int(row[6], 16) if tcp else None,
                peer_closed=state in FIN_RECEIVED,
                drops=None if tcp else int(row[-1]),
            )
    for row in _rows(f"{task}/net/unix", 7):
        try:
            flags, status, inode = int(row[3], 16), int(row[5], 16), int(row[6])
        except ValueError:  # a name with a line break in it
            continue
        state = "established" if status == _CONNECTED else "close"
        name = " ".join(row[7:])
        yield Socket(inode, "unix", "listen" if flags & _ACCEPTING else state, name, "", network)
