"""One end of a request and reply exchange between two hosts. The client sends once per line."""

import socket
import sys


def serve(address):
    listener = socket.create_server((address, 7000))
    print("ready")
    connection, _ = listener.accept()
    while request := connection.recv(100):
        connection.sendall(request)


def ask(address):
    connection = socket.create_connection((address, 7000))
    print("ready")
    for _ in sys.stdin:
        connection.sendall(b"0123456789")
        connection.recv(100)
        print("answered")


{"serve": serve, "ask": ask}[sys.argv[1]](sys.argv[2])
