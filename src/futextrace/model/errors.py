"""Errors that are shown to the user as one message, with no traceback."""


class FutextraceError(Exception):
    """Something futextrace cannot do: what went wrong, and what mends it."""

    exit_status = 1

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}".strip())
        self.cause = cause
        self.remedy = remedy


class UsageError(FutextraceError):
    """The command line asks for something that makes no sense."""

    exit_status = 2


class ProbesUnavailable(FutextraceError):
    """eBPF cannot be used here, so only the ptrace backend can."""


class TraceError(FutextraceError):
    """A trace cannot be read or written."""


class CoreError(FutextraceError):
    """A core file cannot be read."""
