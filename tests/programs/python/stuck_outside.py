"""Jobs that wait for a file server, a FIFO, a terminal or a Rust library's threads."""

import contextlib
import ctypes
import mmap
import multiprocessing
import os
import struct
import subprocess
import sys

_LOOKUP, _GETATTR, _OPEN, _READ, _INIT = 1, 3, 14, 15, 26


def serve_all_but_reads(device):
    """A FUSE server with one file, which takes each request to read it and never answers."""

    def attributes(node):
        mode = 0o40755 if node == 1 else 0o100644
        return struct.pack("6Q10I", node, 8192, 16, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)

    while True:
        _, code, unique, node = struct.unpack_from("IIQQ", os.read(device, 1 << 20))
        body = {
            _INIT: struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096),
            _LOOKUP: struct.pack("4Q2I", 2, 0, 600, 600, 0, 0) + attributes(2),
            _GETATTR: struct.pack("Q2I", 600, 0, 0) + attributes(node),
            _OPEN: struct.pack("Q2I", 0, 1 if sys.argv[1] == "dead_read" else 0, 0),  # direct I/O
        }.get(code, b"")
        if code != _READ:
            with contextlib.suppress(FileNotFoundError):  # some requests take no answer
                os.write(
                    device, struct.pack("IiQ", 16 + len(body), 0 if body else -38, unique) + body
                )


def open_shard():
    """The mount is in a namespace of its own, and goes when the job does."""
    libc, new_namespace, private = ctypes.CDLL(None), 0x20000, 0x44000
    assert libc.unshare(new_namespace) == 0 and libc.mount(None, b"/", None, private, None) == 0
    os.mkdir("data set")
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert libc.mount(b"storage:/sets", b"data set", b"fuse", 0, options) == 0
    if os.fork() == 0:
        serve_all_but_reads(device)
    os.close(device)
    shard = os.open("data set/shard.bin", os.O_RDONLY)
    print("ready", flush=True)
    return shard


def dead_read():
    os.read(open_shard(), 100)


def dead_page():
    mmap.mmap(open_shard(), 4096, prot=mmap.PROT_READ).read(1)


def lonely_fifo():
    os.mkfifo("results")
    print("ready", flush=True)
    os.open("results", os.O_RDONLY)


def ask_on_a_terminal():
    master, terminal = os.openpty()
    command = ["sh", "-c", "echo 'Overwrite?'; read answer"]
    child = subprocess.Popen(command, stdin=terminal, stdout=terminal)
    os.close(terminal)
    print("ready", flush=True)
    return master, child


def unanswered_prompt():
    ask_on_a_terminal()[1].wait()


def attended_prompt():
    master, child = ask_on_a_terminal()
    os.write(master, sys.stdin.buffer.readline())
    child.wait()


def summarise():
    import polars

    table = polars.DataFrame({"key": [row % 7 for row in range(100_000)], "value": range(100_000)})
    return table.group_by("key").agg(polars.col("value").sum()).sort("key").height


def polars_after_fork():
    summarise()
    worker = multiprocessing.get_context("fork").Process(target=summarise)
    worker.start()
    print("ready", flush=True)
    worker.join()


globals()[sys.argv[1]]()
