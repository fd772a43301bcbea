"""A kernel never ends on either rank. Only the libraries' keep-alive threads still talk."""

import ctypes
import os
import socket
import time
from pathlib import Path

cuda, nccl, torch_cuda = (
    ctypes.CDLL(f"./{name}") for name in ("libcuda.so.1", "libnccl.so.2", "libtorch_cuda.so")
)
rank = int(os.environ["RANK"])


def connect_to_other_rank():
    if rank == 0:
        with socket.create_server(("127.0.0.1", 0)) as server:
            os.symlink(str(server.getsockname()[1]), "ras-port")
            return server.accept()[0]
    while not os.path.islink("ras-port"):
        time.sleep(0.05)
    return socket.create_connection(("127.0.0.1", int(os.readlink("ras-port"))))


def start_keep_alives():
    store = socket.create_connection(("127.0.0.1", int(os.environ["MASTER_PORT"])))
    torch_cuda.start_heartbeat_monitor(store.detach())
    nccl.start_ras(connect_to_other_rank().detach())


def train_step():
    cuda.cuLaunchKernel()
    if rank == 0:
        Path("ready").touch()
    cuda.cuStreamSynchronize(None)


start_keep_alives()
train_step()
