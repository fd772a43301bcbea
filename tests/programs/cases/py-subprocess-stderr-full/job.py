import socket
import subprocess
import sys
import threading
from pathlib import Path


def await_control_client(listener):
    while True:
        listener.accept()[0].close()


def read_audio_chunk(decoder):
    return decoder.stdout.read(4096)


listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=await_control_client, args=(listener,), daemon=True).start()
decoder = subprocess.Popen(
    [sys.executable, Path(__file__).with_name("decoder.py")],
    stdout=subprocess.PIPE,
    stderr=subprocess.PIPE,
)
read_audio_chunk(decoder)
Path("ready").touch()
while read_audio_chunk(decoder):
    pass
