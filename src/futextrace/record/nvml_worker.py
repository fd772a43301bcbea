"""The child process that asks NVML. Each line it writes is every device, or why it cannot say."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable
from typing import Any

import msgspec
import pynvml

from futextrace.model.gpu import Gpu

_INTERVAL = 1.0
_PR_SET_PDEATHSIG = 1
_XIDS_KEPT = 8
_MAX_EVENTS_PER_ROUND = 64


def main(parent: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL), 0, 0, 0)
    if os.getppid() != parent:
        return
    # The answers get a descriptor of their own, since the library may print.
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)

        def answer(value: object) -> None:
            output.write(msgspec.json.encode(value) + b"\n")
            output.flush()

        try:
            devices = _Devices()
        except pynvml.NVMLError as error:
            answer(str(error))
            return
        while True:
            answer(devices.sample())
            time.sleep(_INTERVAL)


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """None where the device, its mode (MIG) or the driver's version has no answer."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


class _Devices:
    def __init__(self) -> None:
        pynvml.nvmlInit()
        handles = (
            (index, _optional(pynvml.nvmlDeviceGetHandleByIndex, index))
            for index in range(pynvml.nvmlDeviceGetCount())
        )
        self._handles = {index: handle for index, handle in handles if handle is not None}
        self._xids: dict[int, list[int]] = {index: [] for index in self._handles}
        # Asked once, so that a device that falls off the bus keeps its name.
        self._identities = {
            index: (
                _optional(pynvml.nvmlDeviceGetName, handle) or "unknown",
                _optional(pynvml.nvmlDeviceGetUUID, handle) or "",
            )
            for index, handle in self._handles.items()
        }
        self._events = _optional(pynvml.nvmlEventSetCreate)
        if self._events is not None:
            xid_errors = pynvml.nvmlEventTypeXidCriticalError
            for handle in self._handles.values():
                _optional(pynvml.nvmlDeviceRegisterEvents, handle, xid_errors, self._events)

    def sample(self) -> list[Gpu]:
        if self._events is not None:
            with contextlib.suppress(pynvml.NVMLError):  # a timeout, once there are no more
                self._collect_xids()
        return [self._describe(index, handle) for index, handle in self._handles.items()]

    def _collect_xids(self) -> None:
        for _ in range(_MAX_EVENTS_PER_ROUND):
            event = pynvml.nvmlEventSetWait_v2(self._events, 0)
            xids = self._xids.get(pynvml.nvmlDeviceGetIndex(event.device), [])
            xids.append(event.eventData)
            del xids[:-_XIDS_KEPT]

    def _describe(self, index: int, handle: object) -> Gpu:
        use = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        processes = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()
        return Gpu(
            index,
            *self._identities[index],
            utilization=use.gpu if use else None,
            memory_used=memory.used if memory else None,
            memory_total=memory.total if memory else None,
            pids=tuple(process.pid for process in processes),
            xids=tuple(self._xids[index]),
        )
