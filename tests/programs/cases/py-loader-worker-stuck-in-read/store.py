"""Stands in for a remote object store: it leaves the job's process tree, and never answers."""

import os
import socket

listener = socket.create_server(("127.0.0.1", 9471))
if os.fork():
    os._exit(0)
clients = []
while True:
    clients.append(listener.accept()[0])
    clients[-1].recv(4096)
