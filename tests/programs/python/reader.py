"""Frames and objects to read, some of them broken on purpose."""

import collections
import ctypes
import functools
import operator
import os
import sys
import threading
import time

from scenario import nap, ready, run, spawn


class Plain:
    shared = "of the class"

    def __init__(self, count):
        for number in range(count):
            setattr(self, f"field{number}", number)


class Slotted:
    __slots__ = ("empty", "filled")


class Text(str):
    pass


def values():
    numbers = [0, 1, -5, 2**40, -(2**70), True]
    texts = ("plain", "café", "→ arrow", "🐍", Text("subclass"))
    queue = collections.deque(range(200))
    for _ in range(70):
        queue.popleft()
    members = set(range(20)) - {3}
    members.discard(4)
    table = {number: str(number) for number in range(300)}
    del table[7]
    small, large, opened = Plain(3), Plain(50), Plain(2)
    opened.__dict__["extra"] = 9
    slotted = Slotted()
    slotted.filled = 1.5

    def inner(argument):
        ready()
        nap()
        return lambda: (argument, numbers)

    inner("in a cell")
    return texts, members, small, large


def stacks():
    def generator():
        yield sorted(
            [1],
            key=lambda _: nap(),
        )

    def descend(depth):
        for _ in range(100):  # enough for the bytecode to be specialised
            len("")
        return descend(depth - 1) if depth else next(generator())

    class Worker:
        def __init__(self):
            functools.partial(descend, 3)()

    spawn(descend, 200, name="deep")
    spawn(Worker, name="constructor")
    ready()
    nap()


def forked():
    def forker():
        if os.fork() == 0:
            threading.current_thread().name = "survivor"
            ready()
        nap()

    spawn(forker)
    nap()


def shutting_down():
    class Closer:
        def __del__(self, write=os.write, sleep=time.sleep):
            write(1, b"ready\n")
            sleep(1000)

    def tick():
        while True:
            time.sleep(0.01)

    sys.closer = Closer()
    spawn(tick)


def second_libpython():
    ctypes.CDLL(sys.argv[2])
    ready()
    nap()


def gil_held():
    def wants_it():
        while True:
            time.sleep(0.001)

    spawn(wants_it)
    libc = ctypes.PyDLL(None)
    pause, create = libc.pause, libc.pthread_create
    # A thread with no Python frames, which asks for the GIL as a library's callback would.
    ensure = ctypes.cast(ctypes.pythonapi.PyGILState_Ensure, ctypes.c_void_p)
    ready()
    # Both calls are made from C, so that the GIL cannot change hands between them.
    start = functools.partial(create, ctypes.byref(ctypes.c_ulong()), None, ensure, None)
    list(map(operator.methodcaller("__call__"), (start, pause)))


def gil_over_fork():
    """A library forks without telling Python, while another thread holds the GIL."""
    reader, writer = os.pipe()
    os.dup2(reader, 0)
    holding, releasing = ctypes.PyDLL(None), ctypes.CDLL(None)
    forking = threading.Lock()
    forking.acquire()

    def holder():
        forking.acquire()
        steps = (functools.partial(holding.write, writer, b"!", 1), holding.pause)
        list(map(operator.methodcaller("__call__"), steps))

    # The fork waits in getchar until the holder has the GIL.
    releasing.__register_atfork(releasing.getchar, None, None, None)
    spawn(holder)
    ready()
    list(map(operator.methodcaller("__call__"), (forking.release, releasing.fork)))


if __name__ == "__main__":
    run(globals())
