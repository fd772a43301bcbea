"""Events about GPUs and collectives."""

import re
from typing import Literal

from futextrace.model.events import Event
from futextrace.model.state import Fact, Wait

NCCL_ABORT = "ncclCommAbort"

_VARIANT = re.compile(r"(?:_v\d+)?(?:_pt[sd][sz])?$")
# The driver's names and the runtime's, without their prefixes.
_SCOPES = {
    "stream": re.compile(r"StreamSynchronize|Memcpy\w*"),
    "queue": re.compile(r"Launch\w*|GraphLaunch"),  # a launch blocks once the queue is full
    "event": re.compile(r"EventSynchronize"),
    "device": re.compile(
        r"(?:Ctx|Device)(?:Synchronize|Destroy|Reset)|DevicePrimaryCtx(?:Release|Reset)"
        r"|(?:Mem)?(?:Free|FreeHost|HostUnregister)|ArrayDestroy|IpcCloseMemHandle"
        r"|(?:Module|Library)Unload"
    ),
}


def plain_name(function: str) -> str:
    """A driver call without its version and its per-thread suffix."""
    return _VARIANT.sub("", function)


def call_scope(function: str) -> str | None:
    """What a call waits for: a "stream", an "event", the launch "queue" or the whole "device"."""
    name = plain_name(function).removeprefix("cuda").removeprefix("cu")
    return next((scope for scope, names in _SCOPES.items() if names.fullmatch(name)), None)


class DriverCall(Event, frozen=True):
    """A CUDA driver call: `ended` is None until it is seen to return."""

    pid: int
    tid: int
    function: str
    began: float
    ended: float | None = None
    stream: int | None = None
    result: int | None = None
    site: int | None = None  # names its caller's frame, if it ends in a jump and has no return

    def is_under_way(self, wait: Wait) -> bool:
        """`wait` is its thread's, some time after it began."""
        return self.ended is None and self.site in (None, wait.facts.get("site"))

    @property
    def is_query(self) -> bool:
        """Polling for the device's work does not advance it."""
        return plain_name(self.function).endswith("Query")


class Collective(Fact, frozen=True, array_like=True):
    """One NCCL collective, as it was enqueued."""

    number: int  # from 1, on its communicator
    operation: str
    elements: int
    data_type: int  # an ncclDataType_t
    stream: int
    at: float


class Communicator(Event, frozen=True):
    """One rank's NCCL communicator, from uprobes."""

    pid: int
    handle: int
    # Equal in all the members. None if it was made before the attach: its numbers then count
    # from the attach, and cannot be compared.
    identity: str | None = None
    rank: int | None = None
    size: int | None = None
    state: Literal["open", "destroyed", "aborted"] = "open"  # from the start of that call
    recent: tuple[Collective, ...] = ()  # oldest first
    transfers: int = 0  # sends and receives, which are not numbered

    def key(self) -> tuple[int, int]:
        return self.pid, self.handle

    @property
    def count(self) -> int:
        return self.recent[-1].number if self.recent else 0


class Gpu(Fact, frozen=True):
    """One device, as NVML reports it."""

    index: int
    name: str
    uuid: str
    utilization: int | None = None  # percent
    memory_used: int | None = None
    memory_total: int | None = None
    pids: tuple[int, ...] = ()
    xids: tuple[int, ...] = ()


class GpuSample(Event, frozen=True):
    """Every device of the host."""

    devices: tuple[Gpu, ...]
