"""A client that waits for a reply in C without releasing the GIL, which its sender needs."""

import ctypes
import os
import queue
import socket
import subprocess
import sys
import threading
import time

libc = ctypes.PyDLL(None)  # unlike CDLL, it keeps the GIL, as Cython does without `nogil`
outbox: "queue.Queue[bytes]" = queue.Queue()


def send_loop(connection: socket.socket) -> None:
    while True:
        request = outbox.get()
        time.sleep(0.02)
        connection.sendall(request)
        outbox.task_done()


def recv_msg(connection: socket.socket) -> bytes:
    reply = ctypes.create_string_buffer(4)
    libc.recv(connection.fileno(), reply, 4, socket.MSG_WAITALL)
    return reply.raw


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = os.path.join(os.path.dirname(__file__), "gil_server.py")
        fd = listener.fileno()
        subprocess.Popen([sys.executable, "-I", server, str(fd)], pass_fds=[fd])
        connection = socket.create_connection(listener.getsockname())
    threading.Thread(target=send_loop, args=[connection], name="sender").start()
    for _ in range(50):  # all is well while each request leaves before the wait begins
        outbox.put(b"ping")
        outbox.join()
        recv_msg(connection)
    while True:
        outbox.put(b"ping")
        recv_msg(connection)


if __name__ == "__main__":
    main()
