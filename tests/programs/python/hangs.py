"""Jobs that hang. Each prints "ready" once nothing can save it."""

import asyncio
import atexit
import concurrent.futures as futures
import ctypes
import logging
import logging.config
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

forking = multiprocessing.get_context("fork")
holding_the_gil = ctypes.PyDLL(None)  # unlike CDLL, it does not release the GIL around calls


def both(first, second):
    threads = [spawn(first), spawn(second)]
    threads[0].join()


def meeting():
    """Two threads call the result to be sure that each has got that far."""
    return threading.Barrier(2, action=ready).wait


def lock_order():
    accounts, journal, meet = threading.Lock(), threading.Lock(), meeting()

    def transfer():
        with accounts:
            meet()
            with journal:
                pass

    def audit():
        with journal:
            meet()
            with accounts:
                pass

    both(transfer, audit)


def lock_order_by_hand():
    accounts, journal, meet = threading.Lock(), threading.Lock(), meeting()

    def transfer():
        accounts.acquire()
        meet()
        journal.acquire()
        journal.release()
        accounts.release()

    def audit():
        journal.acquire()
        try:
            meet()
            accounts.acquire()
            accounts.release()
        finally:
            journal.release()

    both(transfer, audit)


def logging_module_lock():
    emitting, configuring = threading.Event(), threading.Event()

    class Uploader(logging.Handler):
        def emit(self, record):
            emitting.set()
            configuring.wait()
            ready()
            logging.getLogger("http")

        def acquire(self):
            if emitting.is_set():
                configuring.set()
            super().acquire()

    def report():
        log.error("disk full")

    def reconfigure():
        emitting.wait()
        logging.config.dictConfig({"version": 1})

    log = logging.getLogger("job")
    log.addHandler(Uploader())
    both(report, reconfigure)


def logging_str():
    meet = meeting()
    logging.basicConfig()

    class Session:
        lock = threading.Lock()

        def __str__(self):
            meet()
            with self.lock:
                return "session"

    def describe():
        logging.error("%s", Session())

    def refresh():
        with Session.lock:
            meet()
            logging.error("refreshing")

    both(describe, refresh)


def signal_handler():
    lock = threading.Lock()

    def on_signal(number, frame):
        ready()
        with lock:
            pass

    signal.signal(signal.SIGUSR1, on_signal)
    with lock:
        signal.raise_signal(signal.SIGUSR1)
        nap()


def future_on_its_loop():
    async def handle():
        reply = asyncio.run_coroutine_threadsafe(asyncio.sleep(0), asyncio.get_running_loop())
        ready()
        reply.result()

    asyncio.run(handle())


def executor_starved():
    pool, meet = futures.ThreadPoolExecutor(2), meeting()

    def outer():
        meet()
        return pool.submit(int).result()

    futures.wait([pool.submit(outer), pool.submit(outer)])


def import_joins_importer():
    with open("plugin.py", "w") as file:
        file.write(
            "import scenario\n"
            "def load_helpers():\n"
            "    scenario.ready()\n"
            "    import plugin\n"
            "scenario.spawn(load_helpers).join()\n"
        )
    sys.path.append(os.getcwd())
    __import__("plugin")


def non_daemon_thread():
    def consume(tasks):
        while True:
            tasks.get()

    spawn(consume, queue.Queue(), daemon=False)
    ready()


def writer_died():
    lines = queue.Queue(2)

    def write():
        raise SystemExit(lines.get())

    def produce():
        for number in range(4):
            if number == 3:
                writer.join()
                ready()
            lines.put(number)

    writer = spawn(write)
    spawn(produce).join()


def writer_died_under_a_ticking_main():
    lines = queue.Queue(1)

    def produce():
        lines.put(1)
        ready()
        lines.put(2)

    spawn(produce)
    while True:
        time.sleep(0.1)


def gil_socket():
    near, far = socket.socketpair()

    meet = meeting()

    def reply():
        meet()
        while True:
            far.send(far.recv(1))

    def request():
        buffer = ctypes.create_string_buffer(1)
        while True:  # the other thread may get the GIL between the two calls, but not every time
            holding_the_gil.send(near.fileno(), buffer, 1, 0)
            holding_the_gil.recv(near.fileno(), buffer, 1, 0)

    spawn(reply)
    meet()
    request()


def gil_stderr():
    reader, writer = os.pipe()
    os.dup2(writer, 2)

    meet = meeting()

    def drain():
        meet()
        while os.read(reader, 4096):
            pass

    def native_warning():
        meet()
        holding_the_gil.write(2, bytes(1 << 20), 1 << 20)

    spawn(drain)
    native_warning()


def gil_holder_exited():
    meet = meeting()

    def leave():
        meet()
        holding_the_gil.pthread_exit(0)

    def tick():
        meet()
        while True:
            time.sleep(0.01)

    spawn(leave)
    tick()


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def pool_worker_killed():
    def collect():
        result = pool.apply_async(die)
        while {each.pid for each in pool._pool} <= first:
            time.sleep(0.01)
        ready()
        result.get()

    pool = forking.Pool(2)
    first = {each.pid for each in pool._pool}
    collect()


def die_holding(lock):
    with lock:
        die()


def lock_holder_killed():
    def update():
        ready()
        with lock:
            pass

    context = multiprocessing.get_context("spawn" if "spawn" in sys.argv else "fork")
    lock = context.Lock()
    victim = context.Process(target=die_holding, args=(lock,))
    victim.start()
    victim.join()
    context.Process(target=keep, args=(lock,)).start()
    update()


def keep(lock):
    time.sleep(1000)
    with lock:
        pass


def large_result():
    def die_while_sending(main):
        while True:
            frame = sys._current_frames()[main]
            if frame.f_code.co_name == "_send" and len(frame.f_locals["buf"]) > 1000:
                die()
            time.sleep(0.01)

    spawn(die_while_sending, threading.get_ident())
    return bytes(1 << 20)


def executor_worker_killed():
    def until_it_dies(_):
        for worker in list(pool._processes.values()):
            os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
        ready()

    def collect():
        first = pool.submit(os.read, reader, 1)
        # The callback keeps the executor from reading the second result until it is too late.
        first.add_done_callback(until_it_dies)
        second = pool.submit(large_result)
        os.write(writer, b"!")
        second.result()

    reader, writer = os.pipe()
    pool = futures.ProcessPoolExecutor(1, forking)
    collect()


def produce_too_much(results):
    results.put(bytes(1 << 20))
    ready()


def feeder_joined():
    results = forking.Queue()
    child = forking.Process(target=produce_too_much, args=(results,))
    child.start()
    child.join()
    results.get()


def feeder_without_consumers():
    tasks = forking.Queue()
    consumer = forking.Process(target=tasks.get)
    consumer.start()
    tasks.put(1)
    consumer.join()
    sys.tasks = tasks  # or it would be closed on the way out
    produce_too_much(tasks)


def lock_over_fork():
    lock, taken = threading.Lock(), threading.Event()

    def refresh():
        with lock:
            taken.set()
            nap()

    def in_child():
        ready()
        with lock:
            pass

    spawn(refresh)
    taken.wait()
    child = forking.Process(target=in_child)
    child.start()
    child.join()


def executor_over_fork():
    pool = futures.ThreadPoolExecutor(1)
    pool.submit(int).result()

    def in_child():
        future = pool.submit(int)
        ready()
        future.result()

    if os.fork() == 0:
        in_child()
    os.wait()


def unread_output():
    def convert():
        child = subprocess.Popen(["head", "-c", "1000000", "/dev/zero"], stdout=subprocess.PIPE)
        ready()
        child.wait()

    convert()


def lock_at_shutdown():
    class Cache:
        def __init__(self):
            self.lock, self.write = threading.RLock(), os.write

        def __del__(self):
            self.write(1, b"ready\n")
            with self.lock:
                pass

    taken = threading.Event()

    def refresh(lock):
        with lock:
            taken.set()
            while True:
                time.sleep(0.01)

    sys.cache = Cache()
    spawn(refresh, sys.cache.lock)
    taken.wait()


def atexit_waits_for_dead_thread():
    def flush():
        ready()
        pending.join()

    pending = queue.Queue()
    pending.put(1)
    spawn(pending.get).join()
    atexit.register(flush)


def grpc_calls_itself():
    import grpc

    meet = meeting()

    def lookup(request, context):
        meet()
        return channel.unary_unary("/Store/Fetch")(request)

    methods = {"Lookup": lookup, "Fetch": lambda request, context: request}
    handlers = {name: grpc.unary_unary_rpc_method_handler(each) for name, each in methods.items()}
    server = grpc.server(futures.ThreadPoolExecutor(2))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Store", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    for _ in range(2):
        spawn(channel.unary_unary("/Store/Lookup"), b"key", name="client")
    server.wait_for_termination()


def zmq_lingers():
    import zmq

    def shut_down():
        sender.close()
        ready()
        context.term()

    context = zmq.Context()
    sender = context.socket(zmq.PUSH)
    sender.connect("ipc://nobody")
    sender.send(b"unsent")
    shut_down()


def depth_reported():
    def report_depth():
        while True:
            print(f"depth {batches.qsize()}\n", end="")
            time.sleep(0.2)

    def consume():
        ready()
        batches.get()

    batches = queue.Queue()
    spawn(report_depth)
    consume()


def server_stopped_by_its_handler():
    import socketserver

    class Server(socketserver.TCPServer):
        def service_actions(self):
            signal.raise_signal(signal.SIGTERM)

    def on_signal(number, frame):
        ready()
        server.shutdown()

    server = Server(("127.0.0.1", 0), socketserver.BaseRequestHandler)
    signal.signal(signal.SIGTERM, on_signal)
    server.serve_forever()


def server_calls_itself():
    def ask():
        connection = socket.create_connection(listener.getsockname())
        connection.sendall(b"?")
        return connection

    def handle(connection):
        connection.recv(1)
        inner = ask()
        ready()
        inner.recv(1)

    listener = socket.create_server(("127.0.0.1", 0))
    if os.fork() == 0:
        handle(listener.accept()[0])
    ask().recv(1)


if __name__ == "__main__":
    run(globals())
