"""Threads that can and cannot reach what another thread waits for."""

import asyncio
import concurrent.futures as futures
import http.server
import multiprocessing
import os
import queue
import signal
import socket
import sys
import threading
import time
import xmlrpc.server

from scenario import heartbeat, nap, ready, run, spawn

LOCAL = ("127.0.0.1", 0)
UNUSUAL_NUMBER = 777  # any number that code can reach is taken for a descriptor


def serve_http(name, respond):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(str(respond()).encode())

    spawn(http.server.ThreadingHTTPServer(LOCAL, Handler).serve_forever, name=name)


def serve_grpc(name, respond):
    import grpc

    before = set(threading.enumerate())
    server = grpc.server(futures.ThreadPoolExecutor(2))
    method = grpc.unary_unary_rpc_method_handler(lambda request, context: respond())
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("S", {"Get": method})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    (thread,) = set(threading.enumerate()) - before
    thread.name = name
    return server, grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])


def run_loop(name, respond):
    """Its task awaits a future that the loop does not refer to."""

    async def handle(request):
        await request
        respond()

    loop = asyncio.new_event_loop()
    request = loop.create_future()
    task = loop.create_task(handle(request))
    loop.run_until_complete(asyncio.sleep(0))
    spawn(loop.run_forever, name=name)
    return task


def start_bystanders():
    def acceptor(listener):
        while True:
            listener.accept()[0].close()

    def ticker(stop):
        while not stop.wait(0.2):
            pass

    serve_http("metrics", time.time)
    spawn(acceptor, socket.create_server(LOCAL))
    spawn(ticker, threading.Event())
    spawn(spawn(heartbeat).join, name="joiner")
    pool = futures.ThreadPoolExecutor(1, "pool")
    pool.submit(int).result()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(1))
    return pool, run_loop("loop", time.time)


def bystanders():
    def computer():
        while True:
            sum(range(1000))

    def producer():
        time.sleep(1000)
        items.put(os.read(reader, 1))

    _kept = start_bystanders()
    items, lock, (reader, _writer) = queue.Queue(), threading.Lock(), os.pipe()
    lock.acquire()
    spawn(items.get, name="get")
    spawn(lock.acquire, name="lock")
    spawn(futures.wait, [futures.Future(), futures.Future()], name="futures")
    spawn(multiprocessing.get_context("fork").Event().wait, name="mp_event")
    spawn(computer)
    spawn(producer)
    ready()
    nap()


def services():
    class Methods:
        def submit(self):
            items.put(1)

    class Protocol:
        def data_received(self, data):
            items.put(data)

    def respond():
        items.put(1)

    items = queue.SimpleQueue()
    spawn(items.get, name="get")
    serve_http("http", respond)
    _task = run_loop("task", respond)
    server = xmlrpc.server.SimpleXMLRPCServer(LOCAL)
    server.register_instance(Methods())
    spawn(server.serve_forever, name="xmlrpc")
    loop = asyncio.new_event_loop()
    loop.run_until_complete(loop.create_server(Protocol, *LOCAL))
    spawn(loop.run_forever, name="protocol")
    pool = futures.ThreadPoolExecutor(1, "queued")
    pool.submit(nap)
    pool.submit(respond)
    spawn(list, map(items.put, map(time.sleep, [1000])), name="builtin")
    spawn(heartbeat)
    ready()
    nap()


def grpc_servers():
    items, reader = queue.Queue(), os.dup2(os.pipe()[0], UNUSUAL_NUMBER)
    _kept = serve_grpc("idle", bytes), serve_grpc("feeding", lambda: items.put(1))
    spawn(items.get, name="get")
    print("fd", reader)
    ready()
    nap()


def descriptors():
    def relay(wanted):
        wanted.wait()
        near.send(b"!")

    near = socket.socket(fileno=os.dup2(socket.socket().detach(), UNUSUAL_NUMBER))
    _kept = start_bystanders()
    spawn(relay, threading.Event())
    print("fd", near.fileno())
    ready()
    nap()


def handlers():
    fed, starved = queue.Queue(), queue.Queue()
    signal.signal(signal.SIGTERM, lambda number, frame: fed.put(None))
    spawn(fed.get, name="fed")
    spawn(starved.get, name="starved")
    ready()
    nap()


def handover():
    """On SIGUSR1 `giver` leaves the queue where `taker` will find it, and ends."""

    def giver(items):
        signal.sigwait([signal.SIGUSR1])
        shelf.append(items)

    def taker():
        time.sleep(1000)
        shelf.pop().put(1)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    items, shelf = queue.Queue(), []
    spawn(items.get, name="get")
    spawn(giver, items)
    spawn(taker)
    ready()
    nap()


def too_large():
    def hoarder(near, hoard):
        time.sleep(1000)
        print(near, hoard)

    near, far = queue.Queue(), queue.Queue()
    spawn(near.get, name="near")
    spawn(far.get, name="far")
    spawn(hoarder, near, [[] for _ in range(100_000)])
    ready()
    nap()


if __name__ == "__main__":
    run(globals())
