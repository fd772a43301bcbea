"""A client and a server whose exchange stops at a chosen stage, or is healthy.

usage: exchange.py MODE [tcp4|tcp6|unix]. It prints "ready", waits for a line, and prints "placed".
"""

import concurrent.futures
import os
import select
import signal
import socket
import struct
import sys
import threading
import time

mode = sys.argv[1]
family = sys.argv[2] if len(sys.argv) > 2 else "tcp4"
if family == "unix":
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("exchange.sock")
else:
    listener = socket.socket(socket.AF_INET6 if family == "tcp6" else socket.AF_INET)
    listener.bind(("::1" if family == "tcp6" else "127.0.0.1", 0))
listener.listen()


def placed():
    os.write(1, b"placed\n")


def heartbeat():
    while True:
        time.sleep(0.1)


def warm_up(connection):
    for _ in range(10):
        connection.sendall(connection.recv(100))


def wait_for_configuration():
    configured = threading.Event()
    threading.configured = configured
    configured.wait()


def serve_edge_triggered(connection):
    poller = select.epoll()
    poller.register(connection, select.EPOLLIN | select.EPOLLET)
    while True:
        poller.poll()
        connection.recv(4)  # only part of what has arrived


def handle_slowly(connection):
    while request := connection.recv(100):
        time.sleep(5)
        connection.sendall(request)


def read_frames(connection):
    while header := connection.recv(4):
        connection.recv(struct.unpack("I", header)[0], socket.MSG_WAITALL)
        connection.sendall(b"ok")


def accept_more():
    while True:
        listener.accept()


def server():
    if mode == "unaccepted":
        wait_for_configuration()
    connection, _ = listener.accept()
    if mode == "log-stream":
        threading.Thread(target=lambda: all(iter(lambda: connection.recv(100), b""))).start()
        threading.Thread(target=accept_more).start()
        wait_for_configuration()
    warm_up(connection)
    if mode == "unread":
        wait_for_configuration()
    elif mode == "edge-triggered":
        serve_edge_triggered(connection)
    elif mode in ("peer-died", "peer-closed", "peer-reset"):
        connection.recv(100)
        if mode == "peer-died":
            os.kill(os.getpid(), signal.SIGKILL)
        if mode == "peer-reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()
        accept_more()
    elif mode == "short-write":
        threading.Thread(target=accept_more).start()
        threading.Thread(target=heartbeat).start()
        read_frames(connection)
    else:
        threading.Thread(target=accept_more).start()
        handle_slowly(connection)


def call(connection, request=b"0123456789"):
    connection.sendall(request)
    return connection.recv(100)


def dispatch_replies(connection, futures):
    try:
        while reply := connection.recv(100):
            futures.pop().set_result(reply)
    except ConnectionResetError:
        pass


def call_through_future(connection, futures):
    future = concurrent.futures.Future()
    futures.append(future)
    connection.sendall(b"0123456789")
    return future.result()


def client():
    connection = socket.socket(listener.family)
    connection.connect(listener.getsockname())
    listener.close()
    if mode == "unaccepted":
        placed()
        call(connection)
    elif mode == "log-stream":
        for _ in range(10):
            connection.sendall(b"a line\n")
        placed()
        sys.stdin.readline()
    elif mode.startswith("peer-"):
        futures = []
        threading.Thread(target=dispatch_replies, args=(connection, futures)).start()
        for _ in range(10):
            call_through_future(connection, futures)
        placed()
        call_through_future(connection, futures)
    for _ in range(10):
        call(connection)
    placed()
    if mode == "keep-alive":
        threading.Thread(target=connection.recv, args=(100,)).start()
        heartbeat()
    if mode == "subscriber":
        connection.recv(100)
    if mode == "short-write":
        call(connection, struct.pack("I", 50) + b"only a part")
    while True:
        call(connection)


print("ready")
sys.stdin.readline()
if os.fork():
    client()
else:
    server()
