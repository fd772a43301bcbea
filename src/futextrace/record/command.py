"""Starts the job's command as a shell would, but only once the probes are ready for it."""

import contextlib
import errno
import os
import signal
from collections.abc import Sequence
from typing import NoReturn

from futextrace.model.errors import FutextraceError
from futextrace.record import naming
from futextrace.record.user import User

_SET_ASIDE = b"FUTEXTRACE_SET_ASIDE_"  # by the bundle's launcher, from its own Python


class CannotStart(FutextraceError):
    def __init__(self, program: str, code: int, user: User | None) -> None:
        self.exit_status = 127 if code == errno.ENOENT else 126
        remedy = ""
        if code == errno.ENOENT and user and "/" not in program:
            remedy = 'sudo resets PATH: give the full path, or use `-- env PATH="$PATH" CMD`.'
        super().__init__(f"Cannot run {program}: {os.strerror(code)}.", remedy)


class Command:
    """A child process that waits until `release()`. It never runs if this process ends first.

    It is the recorder's child because Yama lets an ordinary user read only descendants.
    With `stdio` (three descriptors) it gets those, and a session of its own.
    """

    def __init__(
        self, arguments: Sequence[str], user: User | None, stdio: Sequence[int] | None = None
    ) -> None:
        self._program, self._user = arguments[0], user
        gate, self._gate = os.pipe()
        self._failure, failure = os.pipe()
        self.released = self._cancelled = False
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _run(arguments, user, stdio, gate, failure)
        os.close(gate)
        os.close(failure)
        if code := int(os.read(self._failure, 16) or errno.EINTR):
            self.cancel()
            raise CannotStart(self._program, code, user)

    def release(self) -> None:
        with contextlib.suppress(BrokenPipeError):  # a signal has ended it
            os.write(self._gate, b"!")
        failure = os.read(self._failure, 16)
        os.close(self._gate)
        os.close(self._failure)
        self.released = True
        if failure:
            raise CannotStart(self._program, int(failure), self._user)

    def cancel(self) -> None:
        """Do nothing if it has been released."""
        if not (self.released or self._cancelled):
            self._cancelled = True
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
            os.close(self._gate)
            os.close(self._failure)

    def ended(self, *, wait: bool = False) -> bool:
        """It is left as a zombie, so that whoever inherits it learns its status."""
        flags = os.WEXITED | os.WNOWAIT | (0 if wait else os.WNOHANG)
        try:
            return os.waitid(os.P_PID, self.pid, flags) is not None
        except ChildProcessError:
            return True

    def succeeded(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            result = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)
            return result is not None and result.si_status == 0
        return False


def original_environment(user: User | None) -> dict[bytes, bytes]:
    # Not os.environ, to which Python adds LC_CTYPE in the C locale.
    entries = (entry.partition(b"=") for entry in naming.environment_of(os.getpid()))
    found = {key: value for key, _, value in entries if key} or os.environb
    environment = {key.removeprefix(_SET_ASIDE): value for key, value in found.items()}
    return user.environment(environment) if user else environment


def _run(
    arguments: Sequence[str],
    user: User | None,
    stdio: Sequence[int] | None,
    gate: int,
    failure: int,
) -> NoReturn:
    try:
        for number in signal.valid_signals():
            ignored_by_python = number in (signal.SIGPIPE, signal.SIGXFSZ)
            if ignored_by_python or callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        environment = original_environment(user)
        if stdio:
            os.setsid()
            for standard, descriptor in enumerate([os.dup(each) for each in stdio]):
                os.dup2(descriptor, standard)
        if user:
            user.become()
        file = _find(arguments[0], environment)
        os.write(failure, b"0")
        if os.read(gate, 1):
            _execute(file, arguments, environment)
    except OSError as error:
        os.write(failure, str(error.errno).encode())
        os._exit(127 if error.errno == errno.ENOENT else 126)
    finally:
        os._exit(1)


def _find(program: str, environment: dict[bytes, bytes]) -> str:
    """As execvp does. Python's own imports a module, which the user may have no right to read."""
    path = os.fsdecode(environment.get(b"PATH", os.defpath.encode())).split(":")
    code = errno.ENOENT
    for file in [program] if "/" in program else [os.path.join(p or ".", program) for p in path]:
        if os.path.isfile(file) and os.access(file, os.X_OK):
            return file
        if "/" in program:
            os.stat(file)
        if "/" in program or os.path.isfile(file):
            code = errno.EACCES
    raise OSError(code, os.strerror(code))


def _execute(file: str, arguments: Sequence[str], environment: dict[bytes, bytes]) -> None:
    try:
        os.execve(file, list(arguments), environment)
    except OSError as error:
        if error.errno == errno.ENOEXEC and _is_text(file):  # a script with no #! line
            os.execve("/bin/sh", ["sh", file, *arguments[1:]], environment)
        raise


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.read(128)
