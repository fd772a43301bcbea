"""Programs that fail, or only seem to. The first argument names one."""

import atexit
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

FORK = multiprocessing.get_context("fork")


class BadBatch(ValueError):
    pass


class Trainer:
    def validate(self):
        try:
            raise BadBatch("secret-in-the-message")  # the failure
        finally:
            self.checked = True


def linger():
    print("ready", os.getpid(), flush=True)
    time.sleep(1000)


def linger_after_main():
    threading.main_thread().join()
    linger()


def joins_a_thread():
    threading.Thread(target=linger_after_main).start()
    Trainer().validate()


def runs_atexit():
    atexit.register(linger)
    Trainer().validate()


def handled_as_pytest_does():
    atexit.register(linger)
    try:
        Trainer().validate()
    except BadBatch:
        sys.last_type, sys.last_value, sys.last_traceback = sys.exc_info()


def in_child(work):
    def target():
        multiprocessing.util.Finalize(None, linger, exitpriority=0)
        work()

    FORK.Process(target=target).start()
    time.sleep(1000)


def child_raises():
    in_child(Trainer().validate)


def child_turns_it_into_exit():
    def wrapped():
        try:
            Trainer().validate()
        except BadBatch:
            sys.exit(1)

    in_child(wrapped)


def child_returns():
    in_child(lambda: None)


def child_exits():
    in_child(sys.exit)


def reaps_children():
    workers = [FORK.Process(target=time.sleep, args=(seconds,)) for seconds in (1000, 0)]
    for worker in workers:
        worker.start()
    tools = {name: subprocess.Popen([name]) for name in ("false", "true")}
    print("ready", workers[0].pid, tools["false"].pid, flush=True)
    input()
    os.kill(workers[0].pid, signal.SIGKILL)
    for worker in workers:
        worker.join()
    for tool in tools.values():
        tool.wait()
    print("reaped", flush=True)
    time.sleep(1000)


def load_model():
    raise FileNotFoundError("model.bin")


def score(item):
    return item


def collect_scores(pool, count):
    print("ready", flush=True)
    return pool.map(score, range(count), chunksize=1)


def initializer_raises():
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    collect_scores(FORK.Pool(2, load_model), 8)


def recycles_workers():
    collect_scores(FORK.Pool(2, maxtasksperchild=1), 20_000)


def crashes():
    print("ready", flush=True)
    input()
    Trainer().validate()


globals()[sys.argv[1]]()
