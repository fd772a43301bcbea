"""A private file that is created exclusively, and replaces another only when told to."""

import contextlib
import errno
import os
import re
import stat
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from futextrace.model.errors import TraceError
from futextrace.trace.rights import file_rights_of

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NFS_DELETED = re.compile(r"/\.nfs[0-9a-f]{16,}$")


class DiskFull(TraceError):
    """There is no room for more. What was written before is whole."""


class File(Protocol):
    """What a TraceWriter needs of an OutputFile, which may be in another process."""

    path: Path

    def successor(self) -> "File": ...
    def append(self, data: bytes) -> None: ...
    def read(self, position: int, size: int) -> bytes: ...
    def is_published(self) -> bool: ...
    def locate(self) -> str | None: ...
    def sync(self) -> None: ...
    def publish(self) -> None: ...
    def remove(self) -> None: ...


def file_path(path: str | os.PathLike[str]) -> Path:
    """Path() would quietly turn the name of a folder, such as `new/`, into that of a file."""
    name = os.fspath(path)
    if os.path.basename(name) in ("", ".", ".."):
        remedy = (
            f"Name a file with -o, such as {os.path.join(name, 'NAME')}, in a folder that exists."
        )
        raise TraceError(f"Will not write to {name or repr(name)}: it is a folder.", remedy)
    return Path(path)


class OutputFile:
    """With `force`, an existing file stays as it is until `publish()`.

    As a context manager it is published on success and removed on failure. It stays readable
    for as long as this object lives, whatever becomes of its name.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        force: bool = False,
        owner: tuple[int, int] | None = None,
        folder: int | None = None,
    ) -> None:
        self.path = file_path(path)
        self.size = self._shown = 0
        self._owner = owner
        with self._explained(), file_rights_of(owner):
            # Held open, so that nobody can swap a folder on the path while the file is written.
            flags = os.O_PATH | os.O_DIRECTORY
            self._folder = os.open(self.path.parent, flags) if folder is None else os.dup(folder)
            weakref.finalize(self, os.close, self._folder)
            self._name = self.path.name
            if self._must_replace(force):
                self._name = f".futextrace-{os.urandom(6).hex()}.partial"
            flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
            self._descriptor = os.open(self._name, flags, 0o600, dir_fd=self._folder)
            weakref.finalize(self, os.close, self._descriptor)

    def __enter__(self) -> "OutputFile":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with contextlib.ExitStack() as undo:
            undo.callback(self.remove)
            if failure is None:
                self.sync()
                self.publish()
                undo.pop_all()

    def is_published(self) -> bool:
        return self._name == self.path.name

    def locate(self) -> str | None:
        """Its name now, since it or its folder may have been moved. None if it has been deleted."""
        with contextlib.suppress(OSError):
            own = os.fstat(self._descriptor)
            for name in (str(self.path), os.readlink(f"/proc/self/fd/{self._descriptor}")):
                with contextlib.suppress(OSError), file_rights_of(self._owner):
                    # NFS keeps a deleted file under such a name until it is closed.
                    if os.path.samestat(own, os.lstat(name)) and not _NFS_DELETED.search(name):
                        return name
        return None

    def successor(self) -> "OutputFile":
        """A new file that takes this one's name when it is published."""
        with self._explained(), file_rights_of(self._owner), contextlib.suppress(FileNotFoundError):
            if not self._has_its_name():
                raise TraceError(
                    f"{self.path} is now another file, and will not be replaced.",
                    "Do not move a trace, or reuse its name, while it is being recorded.",
                )
        return OutputFile(self.path, force=True, owner=self._owner, folder=self._folder)

    def append(self, data: bytes) -> None:
        """Write all of `data`, or none."""
        with self._explained():
            try:
                view, done = memoryview(data), 0
                while done < len(data):
                    done += os.pwrite(self._descriptor, view[done:], self.size + done)
            except OSError:
                with contextlib.suppress(OSError):
                    os.ftruncate(self._descriptor, self.size)
                raise
        self.size += len(data)

    def read(self, position: int, size: int) -> bytes:
        with self._explained():
            return os.pread(self._descriptor, size, position)

    def sync(self) -> None:
        with self._explained():
            os.fdatasync(self._descriptor)

    def publish(self) -> None:
        """Let others see it, under its name."""
        # This starts the write-back, without which NFS can hide it from other nodes for 30 s.
        with contextlib.suppress(OSError):
            os.posix_fadvise(self._descriptor, self._shown, 0, os.POSIX_FADV_DONTNEED)
        self._shown = self.size
        if self.is_published():
            return
        with self._explained(), file_rights_of(self._owner):
            self._must_replace(force=True)
            os.rename(self._name, self.path.name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self._name = self.path.name

    def remove(self) -> None:
        with contextlib.suppress(OSError), file_rights_of(self._owner):
            if self._has_its_name():
                os.unlink(self._name, dir_fd=self._folder)

    def _has_its_name(self) -> bool:
        named = os.lstat(self._name, dir_fd=self._folder)
        return os.path.samestat(named, os.fstat(self._descriptor))

    def _must_replace(self, force: bool) -> bool:
        try:
            existing = os.lstat(self.path.name, dir_fd=self._folder)
        except FileNotFoundError:
            return False
        if not stat.S_ISREG(existing.st_mode):
            kinds = {stat.S_IFLNK: "a symbolic link", stat.S_IFDIR: "a folder"}
            kind = kinds.get(stat.S_IFMT(existing.st_mode), "not a regular file")
            raise TraceError(
                f"Will not write to {self.path}: it is {kind}.", "Name a file with -o."
            )
        if not force:
            remedy = "Choose another name with -o, or replace it with --force."
            raise TraceError(f"{self.path} already exists.", remedy)
        # The rename would be refused too, but only once the recording is under way.
        folder, user = os.fstat(self._folder), self._owner[0] if self._owner else os.geteuid()
        if folder.st_mode & stat.S_ISVTX and user not in (0, folder.st_uid, existing.st_uid):
            raise TraceError(
                f"{self.path} belongs to another user.", "Choose another name with -o."
            )
        return True

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"Cannot write {self.path}: {error.strerror}."
            if error.errno in _NO_ROOM:
                raise DiskFull(cause, "Free some space, or choose another disk with -o.") from error
            remedy = "Choose a place that exists and that you can write to with -o."
            if self._owner and error.errno in (errno.EACCES, errno.EPERM):
                remedy = (
                    f"It is written as user {self._owner[0]}, who ran sudo. Choose a place open to"
                    " that user with -o, or put `env -u SUDO_UID` before futextrace."
                )
            raise TraceError(cause, remedy) from error
