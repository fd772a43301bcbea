"""The main thread reads from a server that never answers, while idle gRPC threads wake up."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc


def start_control_plane():
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_insecure_port("127.0.0.1:9001")
    server.start()
    channel = grpc.insecure_channel("127.0.0.1:9001", [("grpc.enable_http_proxy", 0)])
    grpc.channel_ready_future(channel).result()
    return server, channel


def download_shard():
    with socket.create_connection(("127.0.0.1", 9472)) as connection:
        connection.sendall(b"GET shard-0\n")
        Path("ready").touch()
        return connection.recv(4096)


store = subprocess.Popen(
    [sys.executable, Path(__file__).with_name("store.py")], stdout=subprocess.PIPE
)
store.stdout.readline()
control_plane = start_control_plane()
download_shard()
