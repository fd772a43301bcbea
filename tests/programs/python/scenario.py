"""Shared by the scripts here. Each runs the function that its first argument names."""

import os
import sys
import threading
import time


def ready():
    os.write(1, b"ready\n")


def spawn(function, *arguments, name=None, daemon=True):
    name = name or function.__name__
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=daemon)
    thread.start()
    return thread


def nap():
    while True:
        time.sleep(1000)


def heartbeat():
    import logging

    log = logging.getLogger("heartbeat")
    while True:
        log.debug("alive at %s", time.time())
        time.sleep(0.1)


def run(functions):
    if "--heartbeat" in sys.argv:
        spawn(heartbeat)
    if "--bystanders" in sys.argv:
        import bystanders

        bystanders.start()
    functions[sys.argv[1]]()
