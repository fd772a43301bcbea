"""Joined threads that loop around a sleep. None does I/O, or uses measurable CPU time."""

import threading
import time
from types import SimpleNamespace

from scenario import ready, run, spawn

STEPS = 100_000


def counts():
    for _ in range(STEPS):
        time.sleep(0.3)


def goes_through_a_list():
    for item in [SimpleNamespace() for _ in range(STEPS)]:
        finish(item)


def finish(item):
    time.sleep(0.3)
    item.done = True


def empties_a_list():
    stopped, left = threading.Event(), [None] * STEPS
    while left and not stopped.wait(0.3):
        left.pop()


def works_out_of_sight():
    job = SimpleNamespace(totals={"loss": 1.0})
    while job.totals["loss"]:
        time.sleep(0.3)
        job.totals["loss"] *= 0.999


def polls():
    stopped, began = threading.Event(), time.monotonic()
    while not stopped.is_set():
        time.sleep(0.3)
        waited = time.monotonic() - began
    return waited


def never_ends():
    while True:
        time.sleep(0.3)


def joined(function):
    def main():
        thread = spawn(function)
        ready()
        thread.join()

    return main


if __name__ == "__main__":
    run({name: joined(function) for name, function in globals().items()})
