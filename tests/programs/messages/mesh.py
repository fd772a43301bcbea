"""Two nodes greet each other over a connection for each direction. Each drops the greeting."""

import os
import socket
import sys
import threading

listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
greeted = threading.Condition()


def receive_greetings(listener):
    connection, _ = listener.accept()
    while connection.recv(100):
        pass


def wait_for_peers():
    with greeted:
        greeted.wait()


print("ready")
sys.stdin.readline()
node = int(bool(os.fork()))
outbound = socket.create_connection(listeners[1 - node].getsockname())
threading.Thread(target=receive_greetings, args=(listeners[node],)).start()
outbound.sendall(b"hello")
wait_for_peers()
