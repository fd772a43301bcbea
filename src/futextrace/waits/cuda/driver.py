"""Threads inside the CUDA driver or NCCL. They spin there, so only the stack shows the wait."""

import re

from futextrace.model.gpu import call_scope, plain_name
from futextrace.model.ranks import RankCall
from futextrace.model.state import Wait
from futextrace.waits.cuda.communicators import GPU_LIBRARY, read_communicators
from futextrace.waits.parallel import calls
from futextrace.waits.runtime import has_library
from futextrace.waits.sample import Sample, SampledThread
from futextrace.waits.torch.recorder import device_activity

_DRIVER = re.compile(r"libcuda\.so")
_DRIVER_CALL = re.compile(r"cu[A-Z]\w+")
_RUNTIME_CALL = re.compile(r"cuda[A-Z]\w+")
_NCCL_CALL = re.compile(
    r"p?(nccl(?:Comm(?:Init(?:All|Rank\w*?)|Split|Shrink|Grow|Abort|Revoke|Destroy|Finalize"
    r"|WindowRegister|Suspend|Resume)|DevCommCreate|GroupEnd|PutSignal|Signal|WaitSignal"
    r"|AllReduce|AllGather|AlltoAll|ReduceScatter|Reduce|Broadcast|Bcast|Gather|Scatter|Send|Recv)"
    r"(?:Config|Scalable)?)(?<!Func)(?<!Dev)"
)
_NCCL_SETUP = ("ncclCommInitRank", "ncclCommGrow")
_NCCL_SERVICES = (
    *("ncclProxyProgress", "ncclProxyService", "rasThreadMain", "ncclIbAsyncThread"),
    *("ncclGinProgress", "ncclRmaProxyProgressThread"),
)
_NCCL_TEARDOWN = "commReclaim"  # newer releases destroy and abort on a thread of their own
_TORCH_WAITS = ("c10d::ProcessGroupNCCL::WorkNCCL::wait", "c10d::ProcessGroupNCCL::WorkNCCL::sync")
_SCOPES = {
    "stream": "a stream",
    "event": "an event",
    "queue": "room in the launch queue",
    "device": "the whole device",
}


def is_present(sample: Sample) -> bool:
    """NCCL may be linked statically."""
    return has_library(sample, GPU_LIBRARY) or any(map(_is_in_nccl, sample.threads))


def _is_in_nccl(thread: SampledThread) -> bool:
    return any("nccl" in native.frame.function.lower() for native in thread.native)


def decode(thread: SampledThread) -> Wait | None:
    driver = [i for i, n in enumerate(thread.native) if _DRIVER.match(n.frame.module or "")]
    if not driver and not _is_in_nccl(thread):
        return _service(thread)
    names = calls.function_names(thread)
    if any(name.startswith(_NCCL_SERVICES) for name in names) or calls.is_thread_of(
        thread, _DRIVER
    ):
        return _service(thread, known=True)
    nccl_depth, nccl = _nccl_call(names)
    depth = driver[-1] if driver else nccl_depth
    if depth is None:
        return _service(thread)
    if calls.waits_for_something_else(thread, depth):
        return None
    pid = thread.sample.process.pid
    if not driver and nccl and nccl.startswith(_NCCL_SETUP):
        call = RankCall("NCCL", nccl, "rooted")  # which ranks it is for is not on the stack
        key = f"ranks:{pid}:{nccl}"
        return Wait("collective", "ranks", key, nccl, evidence="stack", restless=True, call=call)
    function = _driver_call(names, depth) if driver else nccl or ""
    facts: dict[str, int | str] = {"function": function}
    label = f"the GPU, in {function}"
    if scope := call_scope(function):
        facts["scope"] = scope
        label = f"{_SCOPES[scope]}, in {function}"
    if nccl:
        facts["nccl"] = nccl
    if driver and (site := _site(thread, depth)):
        facts["site"] = site
    return Wait(
        kind="cuda",
        nature="device",
        key=f"cuda:{pid}:{plain_name(function)}",
        label=label,
        evidence="stack",
        version=_version(thread, max(depth, nccl_depth or 0)),
        restless=True,
        facts=facts,
    )


def _version(thread: SampledThread, depth: int) -> int | None:
    """Moves with the caller's locals and with each collective. A loop of this rank's own kernels
    may move neither, so the wait is not `counted`."""
    locals_ = calls.fingerprint(thread.sample.process, thread.native, depth)
    counts = (each.group.entered for each in thread.sample.once(read_communicators))
    parts = locals_, thread.sample.once(device_activity), *counts
    known = [part for part in parts if part is not None]
    return sum(known) if known else None


def _site(thread: SampledThread, depth: int) -> int | None:
    """As probes/gpu.c computes it. Under libffi every function is called from the same one."""
    caller = thread.native[depth + 1] if depth + 1 < len(thread.native) else None
    if caller is None or caller.sp is None or caller.frame.function.startswith("ffi_call"):
        return None
    return None if (caller.frame.module or "").startswith("libffi") else caller.sp ^ caller.pc


def _service(thread: SampledThread, known: bool = False) -> Wait | None:
    if not known and not calls.is_thread_of(thread, GPU_LIBRARY):
        return None
    if calls.waits_for_something_else(thread, len(thread.native)):
        return None
    if _runs_a_callback(thread):
        return None
    return calls.service_thread(thread, "the GPU's libraries")


def _runs_a_callback(thread: SampledThread) -> bool:
    """The driver runs host functions on its own threads."""
    modules = {native.frame.module or "" for native in thread.native}
    system = ("libc.", "libc-", "libpthread", "libcuda.", "[vdso", "linux-vdso")
    return calls.is_thread_of(thread, _DRIVER) and any(
        module and not module.startswith(system) for module in modules
    )


def _nccl_call(names: list[str]) -> tuple[int | None, str | None]:
    for depth, name in reversed(list(enumerate(names))):
        if match := _NCCL_CALL.fullmatch(name):
            return depth, match[1]
    for depth, name in enumerate(names):
        if name.startswith(_TORCH_WAITS):
            return depth, "ProcessGroupNCCL's wait"
        if name == _NCCL_TEARDOWN:
            return depth, name
    return None, None


def _driver_call(names: list[str], depth: int) -> str:
    """An entry point that ends in a jump leaves no frame, but the runtime's call says as much."""
    for name in reversed(names[: depth + 1]):
        if _DRIVER_CALL.fullmatch(name):
            return name
    return next((n for n in names[depth:] if _RUNTIME_CALL.fullmatch(n)), "a driver call")
