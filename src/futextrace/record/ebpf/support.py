"""Cheap checks of whether the probes can load here."""

import os
import platform

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf import btf, compiler, layout, programs
from futextrace.tracee import procfs

REFUSED = (
    "Run as root outside any user namespace; in a container, add the BPF and PERFMON capabilities."
)
TOO_OLD = "The probes need the eBPF features of Linux 5.15 or later."

_SYSFS_KERNEL = "/sys/kernel"
_SYS_ADMIN = 21
_NEEDED = {"CAP_BPF": 39, "CAP_PERFMON": 38}


def problems() -> list[ProbesUnavailable]:
    found = []
    for check in (layout.current, _check_rights, _check_programs, _check_btf):
        try:
            check()
        except ProbesUnavailable as problem:
            found.append(problem)
    return found


def _check_rights() -> None:
    status = procfs.read_text("/proc/self/status")
    held = int(status.partition("\nCapEff:")[2].split()[0], 16)
    missing = [name for name, bit in _NEEDED.items() if not held & (1 << bit | 1 << _SYS_ADMIN)]
    if missing:
        raise ProbesUnavailable(
            f"Loading probes needs {' and '.join(missing)}.",
            "Run futextrace with sudo." if os.geteuid() else REFUSED,
        )


def _check_programs() -> None:
    if platform.machine() in layout.LAYOUTS and not programs.Program("job.c").find():
        compiler.find_bcc()


def _check_btf() -> None:
    if not os.path.isdir(_SYSFS_KERNEL):
        raise ProbesUnavailable(
            "/sys is not mounted, and the kernel describes its types there.",
            "Mount it: mount -t sysfs sysfs /sys",
        )
    if not os.path.exists(btf.PATH):
        raise ProbesUnavailable(
            f"This kernel does not describe its types in {btf.PATH}.",
            "Boot one built with CONFIG_DEBUG_INFO_BTF, as distributions' kernels are.",
        )
