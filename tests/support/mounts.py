"""Mounts for tests. `./dev isolated` gives them a mount namespace of their own."""

import contextlib
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.jobs import wait_until


@contextlib.contextmanager
def small_disk(folder, size="1m"):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], capture_output=True)


def fill(folder):
    """Use up all the room, and return the file that holds it."""
    filler = folder / "filler"
    with contextlib.suppress(OSError), filler.open("wb", 0) as file:
        while file.write(bytes(4096)):
            pass
    return filler


class FileServer:
    """A FUSE mount of `store` at `mount`. Once stopped, it is as dead as a lost NFS server."""

    def __init__(self, jobs):
        if not shutil.which("bindfs") or not os.access("/dev/fuse", os.R_OK | os.W_OK):
            pytest.skip("it needs bindfs and /dev/fuse")
        self.store, self.mount = jobs.folder / "store", jobs.folder / "mount"
        self.store.mkdir()
        self.mount.mkdir()
        self._server = jobs.start("bindfs", "-f", self.store, self.mount, ready=None).process
        wait_until(self.mount.is_mount, "the mount")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.kill()
        self._server.wait()
        subprocess.run(["umount", "--lazy", "--no-canonicalize", self.mount], check=True)

    def stop(self):
        self._server.send_signal(signal.SIGSTOP)
        server = psutil.Process(self._server.pid)
        wait_until(lambda: server.status() == psutil.STATUS_STOPPED, "the server to stop")

    def resume(self):
        self._server.send_signal(signal.SIGCONT)
