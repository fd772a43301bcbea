"""Keeps compiled probes between runs. The kernel runs what is here, so only root may write it."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

FOLDER = Path("/var/cache/futextrace")


def read(name: str, newer_than: float = 0) -> bytes | None:
    """None unless the file and its folder are there, and are root's alone."""
    with (
        contextlib.suppress(OSError),
        _trusted(FOLDER, os.O_DIRECTORY) as folder,
        _trusted(name, os.O_NONBLOCK, folder) as fd,
        open(fd, "rb", closefd=False) as file,
    ):
        if os.fstat(fd).st_mtime >= newer_than:
            return file.read()
    return None


def write(name: str, content: bytes) -> None:
    """Does nothing where it cannot: the next run then compiles again."""
    if os.geteuid():
        return
    with contextlib.suppress(OSError):
        FOLDER.mkdir(0o755, exist_ok=True)
        with _trusted(FOLDER, os.O_DIRECTORY) as folder:
            partial = f".{name}.{os.urandom(8).hex()}"
            fd = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
            try:
                with open(fd, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(fd)
                os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(partial, dir_fd=folder)
                raise


@contextlib.contextmanager
def _trusted(path: Path | str, flags: int, folder: int | None = None) -> Iterator[int]:
    """The descriptor is what is checked, so nothing can be swapped in afterwards."""
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | flags, dir_fd=folder)
    try:
        status = os.fstat(fd)
        if status.st_uid or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"others than root can write {path}")
        yield fd
    finally:
        os.close(fd)
