"""Byte offsets in glibc's objects on 64-bit machines. Tests check them against its headers."""

from futextrace.tracee import arch

MUTEX = {"lock": 0, "count": 4, "owner": 8, "nusers": 12, "kind": 16}

RWLOCK = {"readers": 0, "wrphase_futex": 8, "writers_futex": 12, "cur_writer": 24}

# glibc 2.41 dropped two words from the middle, and distributions have backported that.
OLD_CONDVAR = {"g1_start": 8, "g_refs": 16, "g_size": 24, "wrefs": 36, "g_signals": 40}
NEW_CONDVAR = {"g1_start": 8, "g_size": 16, "wrefs": 28, "g_signals": 32}

FILE_LOCK = 136  # FILE's pointer to its lock

MAX_TID = 1 << 22


def has_self_pointer() -> bool:
    """Whether a thread descriptor starts with its own address, and has it again at 16."""
    return arch.current().name == "x86_64"
