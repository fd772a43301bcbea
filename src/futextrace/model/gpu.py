"""Events about GPUs and collectives."""

from futextrace.model.events import Event
from futextrace.model.state import Fact


class DriverCall(Event, frozen=True):
    """A CUDA driver call: under way if `ended` is None."""

    pid: int
    tid: int
    function: str
    began: float
    ended: float | None = None
    stream: int | None = None
    result: int | None = None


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
