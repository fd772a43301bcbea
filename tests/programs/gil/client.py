"""Usage: client.py PORT recv|condvar python|native.

Until a file "go" exists, each request has left before the wait for its reply begins.
"""

import os
import queue
import socket
import sys
import threading
import time

import rpc

port, waiting, sender = sys.argv[1:]
connection = socket.create_connection(("127.0.0.1", int(port)))
outbox, sent = queue.SimpleQueue(), queue.SimpleQueue()


def send_request():
    connection.sendall(b"ping")
    sent.put(None)


def send_loop():
    while True:
        outbox.get()
        time.sleep(0.005)
        send_request()


def main():
    if sender == "native":
        rpc.start_native_sender(send_request)
        post = rpc.post
    else:
        threading.Thread(target=send_loop, name="sender").start()
        post = lambda: outbox.put(None)  # noqa: E731
    if waiting == "condvar":
        rpc.start_receiver(connection.fileno())
    receive = rpc.wait_msg if waiting == "condvar" else rpc.recv_msg
    for count in range(1, sys.maxsize):
        careful = not os.path.exists("go")
        post()
        if careful:
            sent.get()
        receive(connection.fileno())
        if not careful:
            sent.get()
        if count % 20 == 0:
            print("ready" if careful else "careless", flush=True)


main()
