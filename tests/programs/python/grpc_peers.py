"""A gRPC client that waits for its server to be ready."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from scenario import ready, run

ADDRESS = "127.0.0.1:5592"


def serve():
    handlers = {"Get": grpc.unary_unary_rpc_method_handler(lambda request, context: request)}
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Store", handlers)])
    server.add_insecure_port(ADDRESS)
    server.start()
    server.wait_for_termination()


def connect():
    return grpc.insecure_channel(ADDRESS, [("grpc.enable_http_proxy", 0)])


def fetch(channel):
    return channel.unary_unary("/Store/Get")(b"key", wait_for_ready=True)


def server_is_killed():
    server = subprocess.Popen([sys.executable, "-B", __file__, "serve"])
    with connect() as channel:
        fetch(channel)
    ready()
    input()
    server.kill()
    server.wait()
    print("calling")
    fetch(connect())


def server_is_absent():
    ready()
    fetch(connect())


if __name__ == "__main__":
    run(globals())
