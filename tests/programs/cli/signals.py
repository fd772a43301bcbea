"""Prints each signal that it gets, and exits with the number on the first line of its input."""

import os
import signal
import sys
import threading

wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN}
wanted.add(signal.SIGABRT)
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
threading.Thread(target=lambda: os._exit(int(sys.stdin.readline())), daemon=True).start()
os.write(1, f"ready {os.getpid()}\n".encode())
while True:
    os.write(1, f"got {signal.Signals(signal.sigwait(wanted)).name}\n".encode())
