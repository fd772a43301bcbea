"""Runs each program named on its input in place of the last one, with the same pid."""

import ctypes
import os
import signal
import sys
import time

CLONE3 = 435


def fork_as(pid):
    wanted = ctypes.c_int(pid)
    arguments = (ctypes.c_uint64 * 10)()
    arguments[4], arguments[8], arguments[9] = signal.SIGCHLD, ctypes.addressof(wanted), 1
    return ctypes.PyDLL(None).syscall(CLONE3, arguments, ctypes.c_size_t(ctypes.sizeof(arguments)))


pid = None
for line in sys.stdin:
    if pid:
        time.sleep(0.05)  # start times count in ticks
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    pid = fork_as(pid) if pid else os.fork()
    if pid == 0:
        os.execl(line.strip(), "program")
    print(f"\nstarted {pid}")
