"""Starts a command and polls it, as torchrun does. usage: launcher.py COMMAND..."""

import signal
import subprocess
import sys
import time


def supervise(child):
    signal.signal(signal.SIGTERM, lambda number, frame: child.terminate())
    while child.poll() is None:
        time.sleep(0.1)
    return child.returncode


sys.exit(supervise(subprocess.Popen(sys.argv[1:])))
