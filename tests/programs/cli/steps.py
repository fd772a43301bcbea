"""A healthy job that advances every few seconds, in the way that its argument names."""

import os
import queue
import sys
import threading
import time
from multiprocessing import Pipe, Process

STEP = 3


def forever(action):
    while True:
        action()


def step():
    """It counts its naps, so that a pause lengthens it, as it would real work."""
    for _ in range(STEP):
        time.sleep(1)


def results_from_a_thread():
    results = queue.Queue()
    threading.Thread(target=forever, args=(lambda: results.put(step()),)).start()
    forever(results.get)


def replies_from_a_child():
    ours, theirs = Pipe()
    Process(target=forever, args=(lambda: theirs.send((theirs.recv(), step())),)).start()
    forever(lambda: (ours.send(1), ours.recv()))


def join_of_a_logger():
    log = os.open(os.devnull, os.O_WRONLY)
    worker = threading.Thread(target=forever, args=(lambda: (step(), os.write(log, b"step")),))
    worker.start()
    worker.join()


print("ready")
globals()[sys.argv[1]]()
