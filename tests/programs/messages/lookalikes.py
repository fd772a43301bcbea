"""Pairs of hangs and healthy jobs that differ in one detail. usage: lookalikes.py NAME."""

import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


def heartbeat():
    while True:
        time.sleep(0.1)


def connected():
    listener = socket.create_server(("127.0.0.1", 0))
    return socket.create_connection(listener.getsockname()), listener.accept()[0], listener


def background_child_keeps_the_pipe():
    print("ready")
    subprocess.check_output("sleep 100 & echo started", shell=True)


def slow_child_keeps_the_pipe():
    print("ready")
    subprocess.check_output("sleep 3600; echo done", shell=True)


def start_consumers(count):
    tasks = multiprocessing.Queue()
    consumers = [multiprocessing.Process(target=tasks.get) for _ in range(count)]
    for consumer in consumers:
        consumer.start()
    print("ready")
    return tasks, consumers


def consumers_joined_without_a_sentinel():
    _tasks, consumers = start_consumers(1)
    consumers[0].join()


def consumers_with_nothing_to_do():
    _tasks, _ = start_consumers(3)
    heartbeat()


def ask_under_lock(connection, lock):
    with lock:
        in_background(lock.acquire)
        connection.sendall(b"?")
        print("ready")
        connection.recv(1)


def lock_held_while_a_server_works():
    def work(connection):
        for _ in range(36_000):
            time.sleep(0.1)
        connection.sendall(b"!")

    client, server, _listener = connected()
    if os.fork():
        server.close()
        ask_under_lock(client, threading.Lock())
    client.close()
    while server.recv(1):
        in_background(work, server)


def short_write_beside_a_heartbeat():
    client, server, _listener = connected()
    if not os.fork():
        client.close()
        server.recv(1)
        server.recv(1)
    server.close()
    in_background(heartbeat)
    client.sendall(b"?")
    print("ready")
    client.recv(1)


def subscriber_until_interrupted():
    client, server, _listener = connected()
    if not os.fork():
        client.close()
        while server.recv(1):
            server.sendall(b"!")
    server.close()
    client.sendall(b"?")
    client.recv(1)
    in_background(client.recv, 1)
    stop = threading.Event()
    print("ready")
    stop.wait()


def start_pool(tasks):
    def work():
        while tasks.get() is not None:
            pass

    workers = [threading.Thread(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    return workers


def pool_joined_for_ever():
    """A listener can still feed the pool."""

    def feed(listener):
        while True:
            tasks.put(listener.accept())

    tasks = queue.Queue()
    workers = start_pool(tasks)
    in_background(feed, socket.create_server(("127.0.0.1", 0)))
    print("ready")
    workers[0].join()


def shutdown_without_a_sentinel():
    """The pool has done all its work, and only the thread that joins it could tell it so."""
    tasks = queue.Queue()
    workers = start_pool(tasks)
    for task in range(10):
        tasks.put(task)
    print("ready")
    workers[0].join()


def start_unfed_pool():
    tasks = queue.Queue()
    workers = [threading.Thread(target=tasks.get) for _ in range(3)]
    for worker in workers:
        worker.start()
    print("ready")
    return workers


def unfed_pool_run_nonstop():
    start_unfed_pool()[0].join()


def unfed_pool_shutdown():
    start_unfed_pool()[0].join()


def events_awaited_crosswise():
    def meet(mine, theirs):
        theirs.wait()
        mine.set()

    first, second = threading.Event(), threading.Event()
    in_background(meet, first, second)
    print("ready")
    meet(second, first)


globals()[sys.argv[1]]()
