import os
import socket
import struct
import subprocess
import sys

import pytest

from futextrace.record.peers import find_peers
from futextrace.tracee import procfs, sockets
from futextrace.tracee.descriptors import read_files
from futextrace.tracee.live import live_process
from futextrace.tracee.sock_diag import SockDiag
from tests.support.jobs import wait_until
from tests.support.sampling import sample_until

pytestmark = pytest.mark.live


class Ourselves:
    """Reads the test's own sockets, round after round."""

    def __init__(self):
        self.process = live_process(os.getpid())

    def sockets(self, *ends):
        fds = {end.fileno() for end in ends}
        files = {fd: file for fd, file in read_files(self.process).items() if fd in fds}
        return sockets.SocketTables().for_process(self.process, files)

    def when(self, end, condition):
        return wait_until(
            lambda: condition(*(found := self.sockets(end))) and found, "the counters"
        )


@pytest.fixture
def us():
    return Ourselves()


@pytest.fixture(params=["127.0.0.1", "::1", "::ffff:127.0.0.1"])
def listener(request):
    with socket.socket(socket.AF_INET6 if ":" in request.param else socket.AF_INET) as server:
        server.bind((request.param, 0))
        server.listen()
        yield server


@pytest.fixture
def client(listener):
    host, port = listener.getsockname()[:2]
    with socket.create_connection((host.removeprefix("::ffff:"), port)) as connection:
        yield connection


def counts(end):
    return end.written, end.unsent, end.unacknowledged, end.unread, end.read


def test_tcp_counters_are_exact_through_a_connections_life(us, listener, client):
    client.sendall(bytes(100))
    near, far, queue = us.when(client, lambda near, *_: near.unacknowledged == 0)
    assert (counts(near), counts(far)) == ((100, 0, 0, 0, 0), (0, 0, 0, 100, 0))
    assert (far.inode, far.local, queue.state, queue.unread) == (0, near.remote, "listen", 1)
    with listener.accept()[0] as server:
        server.recv(30)
        server.sendall(bytes(7))
        client.shutdown(socket.SHUT_WR)
        near, far = us.when(
            client, lambda near, far: near.state == "fin-wait-2" and not far.unacknowledged
        )
        assert (counts(near), counts(far)) == ((100, 0, 0, 7, 0), (7, 0, 0, 70, 30))
        assert far.peer_closed and not near.peer_closed
        assert len(server.recv(100)) == 70 and not server.recv(1)
        assert counts(us.sockets(server)[0]) == (7, 0, 0, 0, 100)


def test_a_full_connection_has_its_window_closed(us, client):
    client.setblocking(False)
    written = 0
    with pytest.raises(BlockingIOError):
        while True:
            written += client.send(bytes(1 << 16))
    client.shutdown(socket.SHUT_WR)
    near, far, _ = us.when(client, lambda near, *_: near.window_closed)
    assert near.written == written == near.unsent + far.unread


def test_a_peer_that_closed_and_one_that_reset(us, listener, client):
    ends = us.sockets(client)[0].local, us.sockets(client)[0].remote
    with listener.accept()[0] as server:
        server.shutdown(socket.SHUT_WR)
        near, _ = us.when(client, lambda near, *_: near.peer_closed)
        assert (near.state, counts(near)) == ("close-wait", (0, 0, 0, 0, 0))
        server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    (near,) = us.when(client, lambda near, *_: near.state == "close")
    assert (near.local, near.remote) == ends
    assert Ourselves().sockets(client)[0].peer_closed


def test_known_connections_are_not_listed_again(us, client, monkeypatch):
    us.sockets(client)
    monkeypatch.setattr(SockDiag, "list_tcp", lambda *_: pytest.fail("listed the whole table"))
    client.sendall(b"abc")
    assert us.sockets(client)[0].written == 3


def test_without_sock_diag_procfs_still_pairs_tcp_ends(us, client, monkeypatch):
    def refuse(*_):
        raise PermissionError

    client.sendall(b"abc")
    near, far, _ = us.when(client, lambda _, far, *__: far.unread == 3)
    monkeypatch.setattr(sockets, "SockDiag", refuse)
    assert [(e.inode, e.local, e.remote, e.unread, e.written) for e in us.sockets(client)] == [
        (near.inode, near.local, near.remote, 0, None),
        (0, far.local, far.remote, 3, None),
    ]


def test_unix_ends_unaccepted_accepted_and_closed(us):
    name = f"futextrace-{os.getpid()}"
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind(f"\0{name}")
        listener.listen()
        client.connect(f"\0{name}")
        near, queue = us.sockets(client)
        assert (near.peer_inode, near.remote, queue.state) == (0, f"@{name}", "listen")
        with listener.accept()[0] as server:
            client.send(b"abc")
            near, far = us.sockets(client)
            assert near.peer_inode == far.inode == os.fstat(server.fileno()).st_ino
            assert far.unread == 3
        (near,) = us.sockets(client)
        assert (near.peer_inode, near.peer_closed) == (0, True)


def test_udp_drops(us):
    with socket.socket(type=socket.SOCK_DGRAM) as end:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        end.bind(("127.0.0.1", 0))
        for _ in range(50):
            end.sendto(bytes(1000), end.getsockname())
        (found,) = us.when(end, lambda found: found.drops)
        assert found.protocol == "udp" and found.unread and found.drops < 50


def test_pipes_and_fifos_are_measured_and_paired(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    fds = [
        *os.pipe(),
        os.open(tmp_path / "fifo", os.O_RDWR),
        os.open(tmp_path / "fifo", os.O_WRONLY),
    ]
    os.write(fds[1], b"abc")

    def measured():
        files = read_files(live_process(os.getpid()))
        return files[fds[0]].queued is not None and [files[fd] for fd in fds]

    reader, writer, both, second = wait_until(measured, "the pipe's depth")
    for fd in fds:
        os.close(fd)
    assert reader.key == writer.key != both.key == second.key
    assert [(f.readable, f.writable, f.queued) for f in (reader, writer, both)] == [
        (True, False, 3),
        (False, True, 3),
        (True, True, 0),
    ]


def test_sockets_of_another_network_namespace(jobs):
    script = """if True:
        import socket
        listener = socket.create_server(("127.0.0.1", 0))
        client = socket.create_connection(listener.getsockname())
        client.send(b"abcd"), print("ready"), client.recv(1)
    """
    inside = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, "-c", script)
    job = jobs.start("unshare", "--net", *inside)
    sample = sample_until(job.pid, lambda s: any(end.unread == 4 for end in s.sockets))
    assert {end.written for end in sample.sockets} == {None, 4, 0}
    assert {end.network for end in sample.sockets} == {os.stat(f"/proc/{job.pid}/ns/net").st_ino}


@pytest.mark.parametrize("channel", ["pipe", "unix", "tcp"])
def test_a_wait_leads_to_the_process_at_the_other_end(jobs, channel):
    if channel == "tcp":
        with socket.create_server(("127.0.0.1", 0)) as server:
            ends = (
                socket.create_connection(server.getsockname()).detach(),
                server.accept()[0].detach(),
            )
    else:
        ends = os.pipe() if channel == "pipe" else [end.detach() for end in socket.socketpair()]
    # futextrace's own children are never peers, so the holder is a grandchild.
    parent = jobs.start("sh", "-c", "sleep 900 & wait", stdout=ends[1], ready=None)
    holders = wait_until(lambda: procfs.read_children(parent.pid), "the grandchild")
    reader = jobs.start("cat", stdin=ends[0], ready=None)
    for end in ends:
        os.close(end)
    sample = sample_until(reader.pid, lambda s: s.threads[0].wait and s.threads[0].wait.files)
    peers = find_peers([sample], {reader.pid}, all_connections=False)
    assert peers == set(holders)


def test_a_wait_leads_into_another_network_namespace(jobs):
    """Both ends are in new namespaces, joined by a veth pair."""
    script = """if True:
        import socket, subprocess, sys
        print("ready"), input()
        own, other = sys.argv[1:]
        subprocess.run(f"ip address add {own}/24 dev wire && ip link set wire up", shell=True)
        listener = socket.create_server((own, 0))
        print("port", listener.getsockname()[1])
        port = int(input())
        end = socket.create_connection((other, port)) if port else listener.accept()[0]
        print("connected"), end.recv(1)
    """
    command = ("unshare", "--net", sys.executable, "-c", script)
    client = jobs.start(*command, "10.0.0.1", "10.0.0.2")
    parent = jobs.start("sh", "-c", '"$@"; :', "sh", *command, "10.0.0.2", "10.0.0.1")
    (server,) = procfs.read_children(parent.pid)
    veth = f"ip link add wire netns {client.pid} type veth peer name wire netns {server}"
    subprocess.run(veth.split(), check=True)
    client.tell(), parent.tell()
    client.tell(parent.wait_for("port")), parent.tell(0)
    client.wait_for("connected"), parent.wait_for("connected")
    sample = sample_until(client.pid, lambda s: s.threads[0].syscall == "recvfrom")
    assert find_peers([sample], {client.pid}, all_connections=False) == {server}


def test_a_connect_to_a_full_backlog(jobs):
    script = """if True:
        import socket
        listener = socket.create_server(("127.0.0.1", 0), backlog=0)
        print("ready")
        clients = [socket.create_connection(listener.getsockname()) for _ in range(9)]
    """
    job = jobs.start(sys.executable, "-c", script)
    sample = sample_until(
        job.pid,
        lambda s: (
            s.threads[0].syscall == "connect"
            and s.threads[0].wait
            and any(e.retransmits for e in s.sockets)
        ),
    )
    wait = sample.threads[0].wait
    assert (wait.kind, wait.nature) == ("connect", "result")
    assert "syn-sent" in {end.state for end in sample.sockets}
