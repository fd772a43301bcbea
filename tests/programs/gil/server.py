"""Answers one client. With arguments it starts that client, adding the port after the first."""

import socket
import subprocess
import sys


def serve(connection):
    while connection.recv(4):
        connection.sendall(b"pong")


listener = socket.create_server(("127.0.0.1", 0))
port = str(listener.getsockname()[1])
print("port", port, flush=True)
if sys.argv[1:]:
    print("client", subprocess.Popen([sys.executable, sys.argv[1], port, *sys.argv[2:]]).pid)
serve(listener.accept()[0])
