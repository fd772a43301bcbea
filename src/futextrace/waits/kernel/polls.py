"""poll, select and epoll: any one of a set of descriptors ends the wait."""

import re
import select
import struct
import zlib
from collections.abc import Iterator

from futextrace.model.state import FileWait, Nature, Owner, Wait
from futextrace.tracee.state import MAX_DESCRIPTORS, Syscall
from futextrace.waits.kernel import signals, sleeps, timeouts
from futextrace.waits.kernel.calls import blocked_in
from futextrace.waits.kernel.streams import awaited, socket_of
from futextrace.waits.sample import Sample, SampledThread

# poll and epoll give these bits the same values.
_INPUT = 0x001 | 0x002 | 0x040 | 0x080 | 0x2000
_OUTPUT = 0x004 | 0x100 | 0x200
_ALWAYS_REPORTED = 0x008 | 0x010
_EPOLL_ENTRY = re.compile(r"(\d+) events: +([0-9a-f]+) data: +[0-9a-f]+(?:.* ino:([0-9a-f]+))?")
_UNKNOWN = FileWait(-1, "read")  # a member that the process no longer has under its number


def decode(thread: SampledThread) -> Wait | None:
    sample = thread.sample
    if call := blocked_in(thread, "poll", "ppoll"):
        members, timeout = _poll_set(sample, call), _timeout(thread, call, 2)
    elif call := blocked_in(thread, "select", "pselect6"):
        members, timeout = _select_set(sample, call), _timeout(thread, call, 4)
    elif call := blocked_in(thread, "epoll_wait", "epoll_pwait", "epoll_pwait2"):
        members = iter([FileWait(timeouts.as_int(call.args[0]), "read")])
        timeout = _timeout(thread, call, 3)
    else:
        return None
    outermost = tuple(members)
    if not outermost:
        return signals.pause(thread) if timeout is None else sleeps.sleep(thread, timeout)
    # An epoll's members come and go, and other threads may add them, so it is known by its number.
    identity = zlib.crc32(repr(outermost).encode())
    return _wait_for(sample, f"poll:{sample.process.pid}:{identity:x}", outermost, timeout)


def _timeout(thread: SampledThread, call: Syscall, position: int) -> float | None:
    if call.name in ("poll", "epoll_wait", "epoll_pwait"):
        return timeouts.milliseconds(call.args[position])
    return timeouts.relative(thread, call.args[position], 1e6 if call.name == "select" else 1e9)


def _directions(fd: int, events: int) -> Iterator[FileWait]:
    if events & _INPUT or not events & _OUTPUT:  # with no events it waits for a hang-up
        yield FileWait(fd, "read")
    if events & _OUTPUT:
        yield FileWait(fd, "write")


def _poll_set(sample: Sample, call: Syscall) -> Iterator[FileWait]:
    if count := min(call.args[1] & 0xFFFFFFFF, MAX_DESCRIPTORS):
        entries = sample.process.memory.read(call.args[0], 8 * count)
        for fd, events in struct.iter_unpack("iH2x", entries):
            if fd >= 0:
                yield from _directions(fd, events)


def _select_set(sample: Sample, call: Syscall) -> Iterator[FileWait]:
    count = min(timeouts.as_int(call.args[0]), MAX_DESCRIPTORS)
    for address, events in zip(call.args[1:3], (_INPUT, _OUTPUT), strict=True):
        if address and count > 0:
            bits = sample.process.memory.read_some(address, (count + 7) // 8)
            for fd in range(min(count, 8 * len(bits))):
                if bits[fd // 8] >> fd % 8 & 1:
                    yield from _directions(fd, events)


def _epoll_sets(_: Sample) -> dict[int, tuple[FileWait, ...]]:
    return {}


def _epoll_set(sample: Sample, epoll: int) -> Iterator[FileWait]:
    for name, value in sample.target.file_info(sample.process.live_tid, epoll):
        if name != "tfd" or not (entry := _EPOLL_ENTRY.match(value)):
            continue
        fd, events = int(entry[1]), int(entry[2], 16)
        if not events & _ALWAYS_REPORTED:  # a one-shot entry that has fired
            continue
        end = socket_of(sample, fd)
        if end and entry[3] and end.inode != int(entry[3], 16):
            yield _UNKNOWN
            continue
        # Edge-triggered loops register both directions once, whether or not they need to write.
        blocked = end and (end.unsent or end.state == "syn-sent")
        if events & select.EPOLLET and events & _INPUT and not blocked:
            events &= ~_OUTPUT
        yield from _directions(fd, events)


def _flatten(sample: Sample, outermost: tuple[FileWait, ...]) -> tuple[FileWait, ...]:
    known = sample.once(_epoll_sets)
    pending, seen, members = list(outermost), set(), []
    while pending:
        member = pending.pop()
        if member in seen:
            continue
        seen.add(member)
        if (file := sample.files.get(member.fd)) and file.kind == "epoll":
            if file.fd not in known:
                known[file.fd] = tuple(_epoll_set(sample, file.fd))
            pending += known[file.fd]
        else:
            members.append(member)
    return tuple(sorted(members, key=lambda member: (member.fd, member.direction)))


def _wait_for(
    sample: Sample, key: str, outermost: tuple[FileWait, ...], limit: float | None
) -> Wait:
    members = _flatten(sample, outermost)
    files = [sample.files[member.fd] for member in members if member.fd in sample.files]
    limits = [time for time in (limit, *(file.timer for file in files)) if time is not None]
    timeout = min(limits, default=None)
    fds = sorted({member.fd for member in members or outermost})
    label = f"any of {len(fds)} descriptors"
    if len(fds) == 1:
        label = awaited(sample, (members or outermost)[0])
    if members and len(files) == len(members) and all(file.pid for file in files):
        owners = tuple(Owner(file.pid) for file in files)
        return Wait("child", "end", key, label, owners, False, "kernel", timeout=timeout)
    nature: Nature = "signal"
    if not members:  # an epoll to which another thread may yet add something
        nature = "work" if timeout is None else "sleep"
    elif all((end := socket_of(sample, fd)) and end.state == "listen" for fd in fds):
        nature = "work"
    elif all(member.direction == "write" for member in members):
        nature = "result"
    return Wait("poll", nature, key, label, (), False, "kernel", members, timeout)
