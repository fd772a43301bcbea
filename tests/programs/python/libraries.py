"""Programs on DataLoader, joblib, pools and polled locks: hung, idle and at work."""

import concurrent.futures as futures
import contextlib
import fcntl
import http.server
import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

from scenario import ready, run, spawn

forking = multiprocessing.get_context("fork")


def await_orders():
    ready()
    sys.stdin.readline()


def await_files(*names):
    while not all(map(os.path.exists, names)):
        time.sleep(0.05)


# torch's DataLoader


class Samples:
    def __init__(self, read, size=1_000_000):
        self.read, self.size = read, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.read(index)


def _loader(read, size=1_000_000, **options):
    from torch.utils.data import DataLoader

    return DataLoader(Samples(read, size), batch_size=None, num_workers=2, **options)


def train(loader):
    for _ in loader:
        pass


def loader_forks_under_a_lock():
    cache_lock, held = threading.Lock(), threading.Event()

    def refresh_cache():
        with cache_lock:
            held.set()
            await_files("forked")

    def read_cached(index):
        if index == 5:
            Path("forked").touch()
            ready()
            with cache_lock:
                pass
        return index

    spawn(refresh_cache)
    held.wait()
    train(_loader(read_cached))


def loader_drops_a_batch():
    def read(index):
        if index == 5:
            ready()
            return threading.Lock()  # which cannot be pickled
        return index

    train(_loader(read))


def loader_idle():
    """Its workers are ahead, and their batches fill the pipe."""
    batches = iter(_loader(lambda _: bytes(1 << 20)))
    next(batches)
    await_orders()


def loader_at_work():
    """Every epoch has the same workers, and waits for the same batch number."""
    loader = _loader(lambda _: time.sleep(1.5) or 0, size=1, persistent_workers=True)
    train(loader)
    ready()
    while True:
        train(loader)


class SlowToPickle:
    def __reduce__(self):
        time.sleep(2)
        return int, ()


def loader_sends_slowly():
    batches = iter(_loader(lambda _: SlowToPickle()))
    next(batches)
    ready()
    train(batches)


# joblib


def _in_parallel(function, items, **options):
    from joblib import Parallel, delayed

    return Parallel(2, **options)(delayed(function)(each) for each in items)


def joblib_threads_need_the_callers_lock():
    totals_lock = threading.Lock()

    def add_to_totals(number):
        ready()
        with totals_lock:
            return number

    def summarize():
        with totals_lock:
            _in_parallel(add_to_totals, range(8), prefer="threads")

    summarize()


def joblib_worker_reads_a_fifo():
    def read_part(number):
        if number == 3:
            ready()
            with open(os.open("part-3", os.O_RDWR), "rb", buffering=0) as part:
                part.read(1)

    os.mkfifo("part-3")
    _in_parallel(read_part, range(8), batch_size=1)


def joblib_idle():
    _in_parallel(abs, range(8))
    await_orders()


def joblib_at_work():
    _in_parallel(abs, range(8))
    ready()
    _in_parallel(time.sleep, [1.5] * 1000)


# One task of a pool is stuck while the others go on.


def convert(number):
    if number == 1:
        ready()
        with _index_lock:
            pass
    time.sleep(0.05)


def _collect(submit):
    global _index_lock
    _index_lock = forking.Lock()
    results = submit()
    with _index_lock:
        Path("locked").touch()
        list(results)


def _after_the_lock(number):
    await_files("locked")
    convert(number)


def pool_task_needs_the_callers_lock():
    _collect(lambda: forking.Pool(2).imap(_after_the_lock, range(3000)))


def executor_task_needs_the_callers_lock():
    _collect(lambda: futures.ProcessPoolExecutor(2, forking).map(_after_the_lock, range(3000)))


# Connection pools


class Slow(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        time.sleep(float(self.path[1:]))
        self.send_response(200)
        self.send_header("Content-Length", "10")
        self.end_headers()
        self.wfile.write(bytes(10))

    def log_message(self, *_):
        pass


def _server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        forking.Process(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"


def _httpx_client():
    import httpx

    return httpx.Client(limits=httpx.Limits(max_connections=2), timeout=None, trust_env=False)


def httpx_leaks_responses():
    url, client = _server(), _httpx_client()

    def peek():
        return client.send(client.build_request("GET", f"{url}/0"), stream=True)

    kept = [peek(), peek()]
    ready()
    kept.append(peek())


def _share(fetch):
    def download():
        while True:
            fetch()

    threads = [spawn(download) for _ in range(5)]
    ready()
    threads[-1].join()


def httpx_shares_its_pool():
    url, client = _server(), _httpx_client()
    _share(lambda: client.get(f"{url}/2"))


def urllib3_shares_its_pool():
    import urllib3

    url, pool = _server(), urllib3.PoolManager(maxsize=2, block=True)
    _share(lambda: pool.request("GET", f"{url}/2"))


def _sqlalchemy_workers(connections):
    import sqlalchemy

    def audit():
        with engine.connect() as inner:
            inner.execute(sqlalchemy.text("select 1"))

    def transfer():
        for _ in range(100_000):
            with engine.connect():
                both.wait()
                time.sleep(0.3)
                audit()

    engine = sqlalchemy.create_engine(
        "sqlite:///bank.db", pool_size=connections, max_overflow=0, pool_timeout=None
    )
    both = threading.Barrier(2)
    workers = [spawn(transfer) for _ in range(2)]
    ready()
    workers[0].join()


def sqlalchemy_nests_connections():
    _sqlalchemy_workers(2)


def sqlalchemy_has_one_to_spare():
    _sqlalchemy_workers(3)


def redis_worker_idle():
    import redis

    options = ("--port", "6390", "--bind", "127.0.0.1", "--save", "")
    server = subprocess.Popen(["redis-server", *options], stdout=subprocess.PIPE)
    next(line for line in server.stdout if b"Ready to accept" in line)
    client = redis.Redis("127.0.0.1", 6390, socket_timeout=None)
    client.rpush("jobs", "first")
    while client.blpop("jobs"):
        ready()


def _fill_a_simple_queue(read_first):
    def produce():
        while True:
            results.put(bytes(1000))

    def collect():
        workers[-1].join()
        results.get()

    results = forking.SimpleQueue()
    workers = [forking.Process(target=produce, daemon=True) for _ in range(3)]
    for worker in workers:
        worker.start()
        time.sleep(0.5)  # so that the first has the writers' lock, and the last is behind it
    ready()
    while read_first and results.get():
        time.sleep(0.02)
    collect()


def simple_queue_joined_before_it_is_read():
    _fill_a_simple_queue(read_first=False)


def simple_queue_read_slowly():
    _fill_a_simple_queue(read_first=True)


# Polled locks


@contextlib.contextmanager
def retried_flock():
    with open("index.lock", "w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.05)
        yield


def _filelock():
    import filelock

    return filelock.FileLock("index.lock")


@contextlib.contextmanager
def _transaction(journal="delete", timeout=3600):
    database = sqlite3.connect("index.db", timeout=timeout, isolation_level=None)
    database.execute(f"pragma journal_mode={journal}")
    database.execute("begin immediate")
    yield
    database.execute("commit")


@contextlib.contextmanager
def _retried_transaction(journal="wal"):
    database = sqlite3.connect("index.db", timeout=0, isolation_level=None)
    while True:
        try:
            database.execute(f"pragma journal_mode={journal}")
            database.execute("begin immediate")
            break
        except sqlite3.OperationalError:
            time.sleep(0.05)
    yield
    database.execute("commit")


def _parent_holds(lock):
    def update_index():
        await_files("locked")
        ready()
        with lock():
            pass

    def rebuild_index():
        with lock():
            Path("locked").touch()
            child.join()

    child = forking.Process(target=update_index)
    child.start()
    rebuild_index()


def parent_holds_a_retried_flock():
    _parent_holds(retried_flock)


def parent_holds_a_filelock():
    _parent_holds(_filelock)


def parent_holds_a_filelock_from_the_future():
    import filelock

    filelock.__version__ = "99.0.0"
    parent_holds_a_filelock()


def parent_writes_to_a_wal():
    _parent_holds(lambda: _transaction("wal"))


def parent_writes_while_the_child_retries():
    _parent_holds(_retried_transaction)


def parent_journals_while_the_child_retries():
    _parent_holds(lambda: _retried_transaction("delete"))


def diskcache_opened_during_a_transaction():
    import diskcache

    @contextlib.contextmanager
    def transaction():
        with diskcache.Cache("index") as cache, cache.transact():
            yield

    _parent_holds(transaction)


def parent_writes_until_the_child_gives_up():
    _parent_holds(lambda: _transaction(timeout=100))


def parent_keeps_a_cursor_open():
    def update_index():
        await_files("reading")
        database = sqlite3.connect("index.db", timeout=3600)
        database.execute("insert into words values (3)")
        ready()
        database.commit()

    def rebuild_index():
        database = sqlite3.connect("index.db")
        database.executescript("create table words (n); insert into words values (1), (2), (3)")
        for _ in database.execute("select * from words"):
            Path("reading").touch()
            child.join()

    child = forking.Process(target=update_index)
    child.start()
    rebuild_index()


def _take_turns(lock, start=forking.Process):
    def update_index():
        while True:
            with lock():
                for _ in range(15):
                    time.sleep(0.1)
            time.sleep(0.3)

    for _ in range(2):
        start(target=update_index, daemon=True).start()
    ready()
    update_index()


def turns_at_a_retried_flock():
    _take_turns(retried_flock)


def turns_at_a_filelock():
    _take_turns(_filelock)


def threads_take_turns_at_a_filelock():
    _take_turns(_filelock, threading.Thread)


def turns_at_a_database():
    _take_turns(_transaction)


def turns_at_a_retried_database():
    _take_turns(_retried_transaction)


def threads_take_turns_at_a_database():
    _take_turns(_transaction, threading.Thread)


def _killed_while_holding(acquire):
    def build():
        acquire()
        os.kill(os.getpid(), signal.SIGKILL)

    child = forking.Process(target=build)
    child.start()
    child.join()
    ready()


def stale_baton():
    from torch.utils.file_baton import FileBaton

    def load_extension():
        baton.wait()

    baton = FileBaton("build.lock")
    _killed_while_holding(baton.try_acquire)
    load_extension()


def stale_lock_folder():
    def load_extension(path="build.lock"):
        while True:
            try:
                return os.mkdir(path)
            except FileExistsError:
                time.sleep(0.1)

    _killed_while_holding(load_extension)
    load_extension()


def stale_lock_file():
    def load_extension():
        while os.path.exists("build.lock"):
            time.sleep(0.1)

    _killed_while_holding(Path("build.lock").touch)
    load_extension()


def soft_filelock_is_never_released():
    import filelock

    def load_extension():
        filelock.SoftFileLock("build.lock").acquire()

    def build():
        lock = filelock.SoftFileLock("build.lock")
        lock.acquire()
        signal.pause()

    forking.Process(target=build).start()
    await_files("build.lock")
    ready()
    load_extension()


def until_told_to_stop():
    stop = Path("stop")
    ready()
    while not stop.exists():
        time.sleep(0.1)


def works_while_a_file_exists():
    Path("running").touch()
    ready()
    while os.path.exists("running"):
        os.getloadavg()
        time.sleep(0.1)


def _work_under(lock):
    def load_rows():
        with lock():
            taken.set()
            while True:
                Path("rows").write_text("one more")
                time.sleep(0.5)

    taken = threading.Event()
    threading.Thread(target=load_rows, daemon=True).start()
    taken.wait()
    ready()
    with lock():
        pass


def thread_works_under_a_flock():
    @contextlib.contextmanager
    def flock():
        with open("index.lock", "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    _work_under(flock)


def thread_works_under_a_transaction():
    _work_under(_transaction)


if __name__ == "__main__":
    run(globals())
