import http.server
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import urllib3

SLOTS = 3
skipped = []


class Bucket(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "2000")
        if int(self.path[1:]) % 10 != 9:
            self.send_header("X-Checksum", "0")
        self.end_headers()
        self.wfile.write(bytes(2000))

    def log_message(self, *args):
        pass


def serve_bucket(server):
    server.serve_forever()


def report_memory():
    while True:
        Path("memory").write_text(Path("/proc/self/statm").read_text())
        time.sleep(2)


def download_shard(pool, number):
    response = pool.request("GET", f"/{number}", preload_content=False)
    if "X-Checksum" not in response.headers:
        skipped.append(response)
        if len(skipped) == SLOTS:
            Path("ready").touch()
        return 0
    return len(response.read())


def mirror_dataset(port):
    pool = urllib3.HTTPConnectionPool("127.0.0.1", port, maxsize=SLOTS, block=True)
    with ThreadPoolExecutor(3) as threads:
        return sum(threads.map(lambda number: download_shard(pool, number), range(100)))


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
multiprocessing.get_context("fork").Process(
    target=serve_bucket, args=(server,), daemon=True
).start()
server.socket.close()
threading.Thread(target=report_memory, daemon=True).start()
mirror_dataset(server.server_port)
