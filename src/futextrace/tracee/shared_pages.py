"""What the kernel shows of the memory and the RDMA ports through which processes talk."""

import glob
import os

from futextrace.tracee import procfs
from futextrace.tracee.state import Mapping

PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
# In the top byte of a pagemap entry.
_PRESENT, _EXCLUSIVE = 0x80, 0x01
_IS_SHARED = bytes(flags & (_PRESENT | _EXCLUSIVE) == _PRESENT for flags in range(256))
_PACKETS = "/sys/class/infiniband/*/ports/*/counters/port_*_packets"


def read_shared_pages(tid: int, mapping: Mapping) -> bytes:
    pages = (mapping.end - mapping.start) // PAGE_SIZE
    with open(f"/proc/{tid}/pagemap", "rb", buffering=0) as file:
        entries = os.pread(file.fileno(), 8 * pages, 8 * (mapping.start // PAGE_SIZE))
    if len(entries) < 8 * pages:
        raise ProcessLookupError(tid)
    return entries[7::8].translate(_IS_SHARED)


def read_rdma_packets(root: str = "") -> int:
    counters = [int(procfs.read_text(path)) for path in glob.glob(root + _PACKETS)]
    # Some adapters count in 32 bits, and stop when those are full.
    if not counters or 0xFFFFFFFF in counters:
        raise OSError("the RDMA ports count no packets")
    return sum(counters)
