"""One thread in each kind of wait, named after the function that it runs."""

import asyncio
import concurrent.futures as futures
import contextlib
import ctypes
import importlib
import io
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref

from scenario import heartbeat, nap, ready, run, spawn

table_lock = threading.Lock()


def hold(manager, name):
    """Returns once a thread of this name sleeps inside `with manager`."""
    taken = threading.Event()

    def holder():
        with manager:
            taken.set()
            nap()

    spawn(holder, name=name)
    taken.wait()


def enter(manager):
    with manager:
        pass


class Account:
    def __init__(self):
        self._lock = threading.Lock()
        self.taken = threading.Event()

    def by_hand_holder(self):
        self._lock.acquire()
        try:
            self.taken.set()
            nap()
        finally:
            self._lock.release()

    def former_holder(self):
        with self._lock:
            pass
        self._lock.acquire()
        self._lock.release()
        self.taken.set()
        nap()

    def by_hand_waiter(self):
        self._lock.acquire()


class Slotted:
    __slots__ = ("guard",)

    def slot_waiter(self):
        with self.guard:
            pass


@contextlib.contextmanager
def locked(lock):
    with lock:
        yield


def locks():
    hold(table_lock, "with_holder")
    spawn(enter, table_lock, name="with_waiter")
    spawn(lambda: table_lock.acquire(timeout=200), name="timed_waiter")

    account = Account()
    for method in (account.former_holder, account.by_hand_holder):
        account.taken.clear()
        spawn(method)
        account.taken.wait()
    spawn(account.by_hand_waiter)

    slotted = Slotted()
    slotted.guard = threading.RLock()
    hold(slotted.guard, "rlock_holder")
    spawn(slotted.slot_waiter)

    orphan = threading.RLock()
    threading.stack_size(1 << 20)  # so that no later thread is given its stack, and its ident
    spawn(orphan.acquire).join()
    threading.stack_size(0)
    spawn(enter, orphan, name="orphan_waiter")

    wrapped = threading.Lock()
    hold(locked(wrapped), "generator_holder")
    spawn(enter, wrapped, name="generator_waiter")

    condition = threading.Condition(threading.Lock())

    def condition_sleeper():
        with condition:
            condition.wait()

    spawn(condition_sleeper)
    while not condition._waiters:
        time.sleep(0.01)
    hold(condition, "condition_holder")
    spawn(enter, condition, name="condition_lock_waiter")

    def parked_lock():
        forever = threading.Lock()
        forever.acquire()
        forever.acquire()

    def signal_lock(done):
        done.acquire()
        done.acquire()

    shared = threading.Lock()
    spawn(parked_lock)
    spawn(signal_lock, shared)

    file = io.BufferedWriter(io.FileIO(os.pipe()[1], "w"))
    spawn(file.write, bytes(1 << 20), name="file_writer_1")
    spawn(file.write, bytes(1 << 20), name="file_writer_2")
    ready()
    nap()


def reentries():
    def recursion(lock, depth=1):
        with lock:
            if depth:
                recursion(lock, 0)

    class Pooled:
        def __del__(self):
            enter(self.lock)

    def finaliser():
        item = Pooled()
        with table_lock:
            item.lock = table_lock
            del item

    def weak_callback(lock):
        item = Account()
        weakref.finalize(item, enter, lock)
        with lock:
            del item

    async def holds_across_await(lock):
        with lock:
            await asyncio.sleep(0)

    async def two_tasks(lock):
        await asyncio.gather(holds_across_await(lock), holds_across_await(lock))

    spawn(recursion, threading.Lock())
    spawn(finaliser)
    spawn(weak_callback, threading.Lock())
    spawn(asyncio.run, two_tasks(threading.Lock()), name="coroutines")
    lock = threading.Lock()
    signal.signal(signal.SIGUSR1, lambda *_: enter(lock))
    with lock:
        ready()
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        nap()


def conditions():
    started, stop = threading.Event(), threading.Event()
    signal.signal(signal.SIGTERM, lambda number, frame: stop.set())
    spawn(lambda: started.wait(), name="event")
    spawn(lambda: stop.wait(), name="stop_event")
    spawn(lambda: threading.Event().wait(), name="parked_event")

    def local_event():
        lonely = threading.Event()
        lonely.wait()

    spawn(local_event)
    spawn(threading.Semaphore(0).acquire, name="semaphore")
    spawn(threading.Barrier(3).wait, name="barrier")
    timer = threading.Timer(200, print)
    timer.name, timer.daemon = "timer", True
    timer.start()

    inbox, outbox, simple = queue.Queue(), queue.Queue(1), queue.SimpleQueue()
    outbox.put(1)

    def slow_producer():
        time.sleep(1000)
        inbox.put(1)

    def past_producer():
        outbox.qsize()
        while True:
            time.sleep(1000)

    class Drainer:
        def later(self):
            time.sleep(1000)
            self.drain()

        def drain(self):
            self.sources[0].get()

    drainer = Drainer()
    drainer.sources = [outbox]
    spawn(lambda: inbox.get(), name="get")
    spawn(lambda: simple.get(), name="simple_get")
    spawn(lambda: outbox.put(2), name="put")
    spawn(lambda: outbox.join(), name="queue_join")
    spawn(drainer.later)
    spawn(past_producer)
    spawn(heartbeat)
    spawn(spawn(slow_producer).join, name="join")
    ready()
    nap()


def executors():
    busy = futures.ThreadPoolExecutor(1, "busy")
    running, queued = busy.submit(nap), busy.submit(nap)
    idle = futures.ThreadPoolExecutor(1, "idle")
    idle.submit(int).result()
    spawn(running.result, name="running")
    spawn(queued.result, name="queued")
    spawn(futures.wait, [running, queued], name="wait")
    spawn(list, futures.as_completed([running, queued]), name="as_completed")
    spawn(list, busy.map(int, "1"), name="map")
    spawn(futures.Future().result, name="bare")

    loop, idle_loop = asyncio.new_event_loop(), asyncio.new_event_loop()
    spawn(loop.run_forever, name="loop")
    spawn(idle_loop.run_forever, name="idle_loop")
    spawn(asyncio.run_coroutine_threadsafe(asyncio.sleep(1000), loop).result, name="coroutine")

    async def blocks_its_loop():
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), asyncio.get_running_loop()).result()

    spawn(asyncio.run, blocks_its_loop(), name="own_loop")

    async def park_on_event():
        await asyncio.Event().wait()

    async def park_on_future():
        await asyncio.Future()

    async def starved(items):
        await items.get()

    async def stuck_tasks():
        await asyncio.create_task(starved(asyncio.Queue()))

    for main in (park_on_event, park_on_future, stuck_tasks):
        spawn(asyncio.run, main(), name=main.__name__)

    def polls(pause=0.05):
        while not running.done():
            time.sleep(pause)

    def polls_and_works(items):
        while not running.done():
            items.put(1)
            time.sleep(1000)

    def polls_for_a_while():
        for _ in range(10):
            if running.done():
                break
            time.sleep(1000)

    spawn(polls)
    spawn(polls_and_works, queue.Queue())
    spawn(polls_for_a_while)

    with open("slow_module.py", "w") as file:
        file.write("import time\ntime.sleep(1000)\n")
    sys.path.append(os.getcwd())
    spawn(importlib.import_module, "slow_module", name="importer_1")
    spawn(importlib.import_module, "slow_module", name="importer_2")
    ready()
    nap()


def descriptors():
    near, _far = socket.socketpair()

    def reporter():
        time.sleep(1000)
        near.send(b"!")

    def foreign(libc):
        time.sleep(1000)
        libc.getpid()

    spawn(reporter)
    spawn(foreign, ctypes.CDLL(None))
    spawn(heartbeat)
    print("fd", near.fileno())
    ready()
    nap()


def crowd():
    items, lock = queue.Queue(), threading.Lock()
    hold(lock, "holder")
    for _ in range(300):
        spawn(lambda: items.get())
        spawn(enter, lock)
        spawn(nap)
    ready()
    nap()


def hold_in_child(lock, taken):
    with lock:
        taken.set()
        nap()


def processes():
    context = multiprocessing.get_context(sys.argv[2])
    lock, taken = context.Lock(), context.Event()
    child = context.Process(target=hold_in_child, args=(lock, taken), daemon=True)
    child.start()
    taken.wait()
    pool = context.Pool(3)
    executor = futures.ProcessPoolExecutor(1, context)
    future = executor.submit(nap)
    sleeper = subprocess.Popen(["sleep", "1000"])
    empty, full, big = context.Queue(), context.Queue(1), context.SimpleQueue()
    full.put(1)
    spawn(enter, lock, name="lock")
    spawn(child.join, name="join")
    spawn(child.join, 200, name="timed_join")
    spawn(sleeper.wait, 200, name="popen")
    spawn(pool.apply, nap, name="pool")
    spawn(future.result, name="future")
    spawn(empty.get, name="get")
    spawn(full.put, 2, name="put")
    spawn(big.put, bytes(1 << 20), name="big_put")
    spawn(context.Event().wait, name="event")
    spawn(context.Barrier(2).wait, name="barrier")
    reader, writer = context.Pipe(duplex=False)
    os.write(writer.fileno(), (100).to_bytes(4, "big") + b"half")
    spawn(reader.recv, name="half_message")
    print("pids", child.pid, sleeper.pid, *(each.pid for each in pool._pool))
    ready()
    nap()


if __name__ == "__main__":
    run(globals())
