"""Rank 0 waits for a reply with the GIL held, and its sender needs the GIL to make the request."""

import ctypes
import os
import sys
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
holding_the_gil = ctypes.PyDLL("libmpi.so.40")


def handle(value):
    return ctypes.c_void_p(MPI._handleof(value))


def await_reply():
    reply = ctypes.c_int()
    holding_the_gil.MPI_Recv(ctypes.byref(reply), 1, handle(MPI.INT), 1, 2, handle(world), None)


def send_requests():
    while threading.main_thread().ident not in awaiting():
        time.sleep(0.01)
    world.Send(bytearray(4), dest=1, tag=1)


def awaiting():
    frames = sys._current_frames().items()
    return {ident for ident, frame in frames if frame.f_code is await_reply.__code__}


def serve():
    world.Recv(bytearray(4), source=0, tag=1)
    world.Send(bytearray(4), dest=0, tag=2)


sys.setswitchinterval(100)  # the GIL changes hands only when a thread blocks
world.Barrier()
os.write(1, f"ready {world.rank} {os.getpid()}\n".encode())
if world.rank == 0:
    threading.Thread(target=send_requests, name="sender").start()
    await_reply()
else:
    serve()
