"""The only producer raised and ended, so the main thread waits on an empty queue for ever."""

import queue
import signal
import socket
import sys
import threading
from pathlib import Path


def shut_down(signum, frame):
    sys.exit(1)


def serve_health_checks(listener):
    while True:
        listener.accept()[0].close()


def produce_batches(batches):
    for line in ["1", "2", "three"]:
        batches.put(int(line))
    batches.put(None)


def consume_batches(batches):
    while (batch := batches.get()) is not None:
        if batch == 2:
            Path("ready").touch()


signal.signal(signal.SIGTERM, shut_down)
listener = socket.create_server(("127.0.0.1", 8080))
threading.Thread(target=serve_health_checks, args=(listener,), daemon=True).start()
batches = queue.Queue()
threading.Thread(target=produce_batches, args=(batches,)).start()
consume_batches(batches)
