"""What real jobs have beside their work. None of it can end a wait of theirs."""

import concurrent.futures as futures
import http.server
import logging
import os
import signal
import socket
import threading
import time

from scenario import spawn

stopping = threading.Event()
kept = []


class Metrics(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"up 1\n")


def serve_metrics(server):
    server.serve_forever()


def await_admin(listener):
    while True:
        listener.accept()[0].close()


def tick_until_stopped():
    while not stopping.wait(0.2):
        pass


def log_heartbeat(log):
    while True:
        log.info("alive")
        time.sleep(0.25)


def on_sigterm(number, frame):
    stopping.set()


def open_idle_channel():
    # Its fork handlers wait for its threads, and the children of these jobs never use it.
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    import grpc

    server = grpc.server(futures.ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    grpc.channel_ready_future(channel).result()
    return server, channel


def start():
    log = logging.getLogger("bystander")
    log.propagate = False
    log.setLevel(logging.INFO)
    log.addHandler(logging.FileHandler("heartbeat.log"))
    pool = futures.ThreadPoolExecutor(2)
    list(pool.map(time.sleep, (0.01, 0.01)))
    kept.extend((pool, open_idle_channel()))
    signal.signal(signal.SIGTERM, on_sigterm)
    spawn(serve_metrics, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Metrics))
    spawn(await_admin, socket.create_server(("127.0.0.1", 0)))
    spawn(tick_until_stopped)
    spawn(log_heartbeat, log)
