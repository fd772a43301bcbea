"""The server of the GIL demo. It is blameless."""

import socket
import sys


def serve(connection: socket.socket) -> None:
    while connection.recv(4):
        connection.sendall(b"pong")


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        accepted, _ = listener.accept()
    serve(accepted)
