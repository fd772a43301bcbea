"""ZeroMQ clients, and what becomes of their servers."""

import multiprocessing
import sys
import time

import zmq

from scenario import nap, ready, run

ADDRESS = "ipc://server" if "--ipc" in sys.argv else "tcp://127.0.0.1:5591"
processes = multiprocessing.get_context("fork")


def serve(answers, bound, stuck):
    socket = zmq.Context().socket(zmq.REP)
    socket.bind(ADDRESS)
    bound.set()
    for _ in range(answers):
        socket.send(socket.recv())
    key = socket.recv()
    stuck.set()
    socket.send(look_up(key))


def look_up(key):
    time.sleep(3600)
    return key


def start_server(answers):
    bound, stuck = processes.Event(), processes.Event()
    server = processes.Process(target=serve, args=(answers, bound, stuck), daemon=True)
    server.start()
    bound.wait()
    return server, stuck


def connect(kind=zmq.REQ):
    socket = zmq.Context().socket(kind)
    socket.connect(ADDRESS)
    return socket


def kill(server):
    server.kill()
    server.join()


def ask_twice(kind=zmq.REQ):
    """The second request is with the server, and unanswered."""
    server, stuck = start_server(answers=1)
    socket = connect(kind)
    request = [b"", b"key"] if kind == zmq.DEALER else [b"key"]
    socket.send_multipart(request)
    socket.recv_multipart()
    socket.send_multipart(request)
    stuck.wait()
    return server, socket


def await_reply(socket):
    ready()
    if "--poll" in sys.argv:
        socket.poll()
    return socket.recv()


def server_died(kind=zmq.REQ):
    server, socket = ask_twice(kind)
    kill(server)
    await_reply(socket)


def server_of_dealer_died():
    server_died(zmq.DEALER)


def server_restarted():
    server, socket = ask_twice()
    kill(server)
    monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
    start_server(answers=1)
    monitor.recv_multipart()
    await_reply(socket)


def slow_server():
    await_reply(ask_twice()[1])


def server_yet_to_start():
    """The request is queued, and leaves with the first connection."""
    socket = connect()
    socket.send(b"key")
    await_reply(socket)


def restart_between_requests():
    """The new server has the request, which may have left together with the handshake."""
    server, _ = start_server(answers=1)
    socket = connect()
    monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    socket.send(b"key")
    socket.recv()
    kill(server)
    monitor.recv_multipart()
    socket.send(b"key")
    start_server(answers=0)[1].wait()
    await_reply(socket)


def producer_has_finished():
    def produce():
        socket = zmq.Context().socket(zmq.PUSH)
        socket.bind(ADDRESS)
        socket.send(b"item")
        nap()

    producer = processes.Process(target=produce, daemon=True)
    producer.start()
    socket = connect(zmq.PULL)
    socket.recv()
    kill(producer)
    await_reply(socket)


def no_consumer_yet():
    socket = zmq.Context().socket(zmq.PUSH)
    socket.bind(ADDRESS)
    ready()
    socket.send(b"item")


if __name__ == "__main__":
    run(globals())
