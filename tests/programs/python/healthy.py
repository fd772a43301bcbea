"""Jobs that look hung, and are not."""

import asyncio
import concurrent.futures as futures
import fcntl
import http.server
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time

from scenario import nap, ready, run, spawn

HOUR = 3600
forking = multiprocessing.get_context("fork")


def serve():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ready()
        listener.accept()


def compute():
    while True:
        sum(range(10_000))


def idle_pools():
    pool, threads = forking.Pool(3), futures.ThreadPoolExecutor(3)
    processes = futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    for each in (pool, threads, processes):
        list(each.map(abs, range(8)))
    serve()


def consume(tasks):
    while True:
        tasks.get()


def idle_workers():
    local, shared = queue.Queue(), forking.Queue()
    for _ in range(3):
        forking.Process(target=consume, args=(shared,)).start()
    for _ in range(3):
        spawn(consume, local)
    serve()
    local.put(1)
    shared.put(1)


def idle_asyncio():
    async def main():
        server = await asyncio.start_server(print, "127.0.0.1", 0)
        await asyncio.get_running_loop().run_in_executor(None, ready)
        await server.serve_forever()

    spawn(asyncio.new_event_loop().run_forever)
    asyncio.run(main())


def parked():
    ready()
    threading.Event().wait()


def flock_with_an_alarm():
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("it is busy"))
    with open("lock", "w") as first, open("lock", "w") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        signal.alarm(HOUR)
        ready()
        fcntl.flock(second, fcntl.LOCK_EX)


def released_by_an_alarm():
    latch = threading.Lock()
    latch.acquire()
    signal.signal(signal.SIGALRM, lambda *_: latch.release())
    signal.alarm(HOUR)
    ready()
    latch.acquire()


def until_terminated():
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda number, frame: stop.set())
    ready()
    stop.wait()


def server_outlives_main():
    spawn(serve, daemon=False)


def shared_gil():
    for _ in range(3):
        spawn(compute)
    ready()
    nap()


def lock_contention():
    lock = threading.Lock()

    def work():
        while True:
            with lock:
                time.sleep(0.002)

    threads = [spawn(work) for _ in range(8)]
    ready()
    threads[0].join()


def guarded_inversion():
    def work(first, second):
        while True:
            with first:
                time.sleep(0.05)
                if second.acquire(timeout=0.7):
                    second.release()
            time.sleep(0.001)

    one, two = threading.Lock(), threading.Lock()
    threads = [spawn(work, one, two), spawn(work, two, one)]
    ready()
    threads[0].join()


def slow_peers():
    def slow_producer(items):
        while True:
            time.sleep(HOUR)
            items.put(1)

    def slow_consumer(items):
        while True:
            time.sleep(HOUR)
            items.get()

    def produce(items):
        while True:
            items.put(bytes(100_000))

    for make, start in ((forking.Queue, forking.Process), (queue.Queue, threading.Thread)):
        starved, full = make(), make(2)
        for work, items in ((slow_producer, starved), (slow_consumer, full), (produce, full)):
            start(target=work, args=(items,)).start()
        spawn(consume, starved)
    ready()
    consume(starved)


def lock_as_signal():
    def finish_later(done):
        time.sleep(HOUR)
        done.release()

    done = threading.Lock()
    done.acquire()
    spawn(finish_later, done)
    ready()
    done.acquire()
    done.release()


def long_computation():
    worker = spawn(compute)
    ready()
    worker.join()


def slow_tasks():
    def slow_input():
        time.sleep(HOUR)
        yield 1

    pool, fed_slowly = forking.Pool(2), forking.Pool(2)
    threads, loop = futures.ThreadPoolExecutor(2), asyncio.new_event_loop()
    spawn(loop.run_forever)
    spawn(pool.apply, time.sleep, (HOUR,))
    spawn(list, fed_slowly.imap(abs, slow_input()))
    spawn(threads.submit(time.sleep, HOUR).result)
    spawn(asyncio.run_coroutine_threadsafe(asyncio.sleep(HOUR), loop).result)
    ready()
    subprocess.run(["sleep", str(HOUR)], capture_output=True)


def pipe_drained_now_and_then():
    def drain(pipe):
        while True:
            time.sleep(15)
            os.read(pipe.fileno(), 1 << 16)

    child = subprocess.Popen(["cat", "/dev/zero"], stdout=subprocess.PIPE)
    spawn(drain, child.stdout)
    ready()
    child.wait()


def child_sleeps_with_the_pipe():
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.close(reader)
        time.sleep(HOUR)
        os.write(writer, b"done")
        os._exit(0)
    os.close(writer)
    ready()
    os.read(reader, 4)


def _http_server(on_request):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            on_request(self.path)
            self.send_response(202)
            self.end_headers()

    return http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def consumer_of_http_requests():
    tasks = queue.Queue()
    spawn(_http_server(lambda path: tasks.put(path)).serve_forever)
    ready()
    consume(tasks)


def idle_http_server():
    server = _http_server(print)
    ready()
    server.serve_forever()


def chain_to_a_worker_that_advances():
    """Main joins a thread, which wants a lock, whose holder waits for a child that writes."""

    def export():
        with open(os.devnull, "wb", buffering=0) as file:
            for _ in range(HOUR * 10):
                file.write(bytes(1000))
                time.sleep(0.1)

    def publish():
        with lock:
            taken.set()
            child.join()

    def summarize():
        with lock:
            pass

    lock, taken, child = threading.Lock(), threading.Event(), forking.Process(target=export)
    child.start()
    spawn(publish)
    taken.wait()
    last = spawn(summarize)
    ready()
    last.join()


def _grpc_server(handler, threads):
    import grpc

    server = grpc.server(futures.ThreadPoolExecutor(threads))
    handlers = {"Get": grpc.unary_unary_rpc_method_handler(handler)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Store", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    return server, channel.unary_unary("/Store/Get")


def idle_grpc():
    server, get = _grpc_server(lambda request, context: request, 2)
    get(b"key")
    ready()
    server.wait_for_termination()


def slow_grpc():
    """It calls itself and its pool is full, but one of the pool's threads is getting on."""

    def handler(request, context):
        if request == b"outer":
            return get(b"inner")
        spawn(get, b"queued", name="client")
        ready()
        time.sleep(HOUR)
        return request

    server, get = _grpc_server(handler, 2)
    get(b"outer")
    server.stop(None)


def workers_of_a_managed_queue():
    tasks = forking.Manager().Queue()
    for _ in range(2):
        forking.Process(target=consume, args=(tasks,)).start()
    serve()
    tasks.put(1)


def producer_that_reports_depth():
    def produce():
        while True:
            print(f"depth {tasks.qsize()}\n", end="")  # one write, so as not to split "ready"
            time.sleep(3600)
            tasks.put(1)

    tasks = queue.Queue()
    spawn(produce)
    ready()
    consume(tasks)


def loader_that_ticks():
    def load():
        for part in range(36_000):
            print(f"part {part}\n", end="")
            time.sleep(0.1)
        loaded.set()

    loaded = threading.Event()
    spawn(load)
    ready()
    loaded.wait()


def event_loop_that_ticks():
    async def load():
        ready()
        for part in range(36_000):
            print(f"part {part}\n", end="")
            await asyncio.sleep(0.2)

    asyncio.run(load())


if __name__ == "__main__":
    run(globals())
