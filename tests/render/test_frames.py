import pytest

from futextrace.analysis.user_code import user_code
from futextrace.model.state import Frame
from futextrace.render.frames import location, short_stack
from futextrace.render.words import ranges
from tests.support.snapshots import BOOTSTRAP, THREADING, libc, python

MULTIPROCESSING = "/usr/lib/python3.11/multiprocessing"
TORCH = "/venv/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"

CASES = {
    "transfer > pthread_mutex_lock": (
        libc("0x8f0e0"),
        libc("pthread_mutex_lock"),
        Frame("transfer", "bank"),
        Frame("0xd44a3", "libstdc++.so.6"),
    ),
    "bank.cpp:7 main > std::thread::join": (
        libc("0x85f16"),
        Frame("std::thread::join", "libstdc++.so.6.0.30"),
        Frame("main", "bank", "/src/bank.cpp", 7),
        Frame("_start", "bank"),
    ),
    "Pool::run > zmq_ctx_term > poll": (
        libc("poll"),
        Frame("0x1234", "libzmq.so.5"),
        Frame("zmq_ctx_term", "libzmq.so.5"),
        Frame("Pool<std::pair<int, int>>::run", "app"),
    ),
    "solve > MPI_Barrier": (
        Frame("opal_progress", "libopen-pal.so.40"),
        Frame("MPI_Barrier", "libmpi.so.40"),
        Frame("solve", "app"),
    ),
    "pool.py:8 work > get": (
        libc("sem_wait"),
        python("wait", THREADING, 327),
        python("get", "/usr/lib/python3.11/queue.py", 171),
        python("work", "/app/pool.py", 8),
        *BOOTSTRAP,
    ),
    "train.py:44 step > all_reduce > c10d::Work::wait": (
        libc("pthread_cond_wait"),
        Frame("c10d::Work::wait", "libtorch_cpu.so"),
        python("all_reduce", TORCH, 2000),
        python("_exception_logger.<locals>.wrapper", TORCH, 81),
        python("step", "/app/train.py", 44),
    ),
    "threading.py:1590 _shutdown > sem_wait": (
        libc("sem_wait"),
        python("_shutdown", THREADING, 1590),
        libc("__libc_start_main"),
    ),
    "server.py:8 handle > recv": (
        libc("recv"),
        Frame("sock_recv", "_socket.cpython-311-x86_64-linux-gnu.so"),
        python("serve.<locals>.handle", "/app/server.py", 8),
    ),
    "pool.py:114 worker > SimpleQueue.get": (
        libc("read"),
        python("SimpleQueue.get", f"{MULTIPROCESSING}/queues.py", 365),
        python("worker", f"{MULTIPROCESSING}/pool.py", 114),
        python("BaseProcess.run", f"{MULTIPROCESSING}/process.py", 108),
        python("BaseProcess._bootstrap", f"{MULTIPROCESSING}/process.py", 314),
        python("parent_that_forked", "/app/main.py", 5),
    ),
    "stripped+0x11a9 > read": (libc("read"), Frame("0x11a9", "stripped"), libc("0x891f5")),
    "(no stack)": (),
}


@pytest.mark.parametrize("expected", CASES)
def test_location(expected):
    assert location(CASES[expected]) == expected


def test_a_short_stack_prefers_the_users_frames_to_a_librarys():
    own = [python("step", "/app/train.py", 44), python("main", "/app/train.py", 90)]
    library = [Frame(f"at::op{depth}", "libtorch_cpu.so") for depth in range(30)]
    rows = short_stack((libc("futex"), *library, *own, *BOOTSTRAP), limit=6)
    frames = [row for row in rows if isinstance(row, Frame)]
    assert frames == [library[0], library[-1], *own]


def test_ranges():
    assert ranges([7, 0, 1, 2, 4, 5, 6, 9]) == "0-2,4-7,9"
    assert ranges(range(0, 100, 2), limit=3) == "0,2,4,…"


def test_generated_code_does_not_hide_the_users_line():
    proxy = Frame("join", file="<string>", line=2, python=True)
    script = Frame("<module>", file="/job/feed.py", line=14, python=True)
    mark = user_code((), ()).mark
    assert location(mark((proxy, script))) == "feed.py:14 <module> > join"
    assert location(mark((proxy,))) == "<string>:2 join"
