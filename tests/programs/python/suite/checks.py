"""A suite for pytest-xdist, and its own plugin. $SUITE is `hung`, `idle` or `at_work`."""

import os
import queue
import threading
import time
from pathlib import Path

import pytest

MODE = os.environ["SUITE"]


def pytest_xdist_node_collection_finished():
    if MODE == "idle":  # the controller waits to be told to start
        Path("ready").touch()
        os.read(0, 1)


def fetch_reply():
    replies = queue.Queue()
    server = threading.Thread(target=lambda: None)  # it ends without replying
    server.start()
    server.join()
    Path("ready").touch()
    return replies.get()


@pytest.mark.parametrize("number", range(400 if MODE == "at_work" else 6))
def test_request(number):
    if MODE == "at_work":
        Path("ready").touch()
        time.sleep(1.5)
    elif number == 5:
        fetch_reply()
