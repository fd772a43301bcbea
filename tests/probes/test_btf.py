import ctypes
import struct
from pathlib import Path

import pytest

from futextrace.model.errors import ProbesUnavailable
from futextrace.record.ebpf import btf
from futextrace.record.ebpf.btf import KernelTypes

STRUCT, FUNCTION = 4, 12


@pytest.mark.ebpf
def test_ids_agree_with_libbpf():
    libbpf = ctypes.CDLL("libbpf.so.1")
    libbpf.btf__parse_raw.restype = ctypes.c_void_p
    theirs = ctypes.c_void_p(libbpf.btf__parse_raw(btf.PATH.encode()))
    ours = KernelTypes()
    for name in ("inet_sendmsg", "unix_stream_recvmsg", "schedule", "vfs_write"):
        assert ours.function_id(name) == libbpf.btf__find_by_name_kind(
            theirs, name.encode(), FUNCTION
        )
    libbpf.btf__free(theirs)
    assert ours.function_id("task_struct") is ours.function_id("no such name") is None


def write(path, *words):
    names, types = b"\0pair\0left\0right\0", struct.pack(f"{len(words)}I", *words)
    header = struct.pack("HBB5I", 0xEB9F, 1, 0, 24, 0, len(types), len(types), len(names))
    Path(path).write_bytes(header + types + names)


def test_a_newer_kind_of_type_hides_none_before_it(monkeypatch, tmp_path):
    monkeypatch.setattr(btf, "PATH", str(tmp_path / "vmlinux"))
    pair = (1, STRUCT << 24 | 2, 16, *(6, 0, 0), *(0, 2, 64))
    anonymous = (0, STRUCT << 24 | 1, 8, *(11, 0, 32))
    write(btf.PATH, *pair, *anonymous, 0, 99 << 24, 0, 7)
    types = KernelTypes()
    assert (types.size("pair"), types.offsets("pair")) == (16, {"left": 0, "right": 12})


@pytest.mark.parametrize("kept", [0, 10, 40])
def test_btf_that_is_cut_short_is_refused(monkeypatch, tmp_path, kept):
    path = tmp_path / "vmlinux"
    monkeypatch.setattr(btf, "PATH", str(path))
    write(path, 1, STRUCT << 24, 0)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ProbesUnavailable, match=r"Cannot read .*vmlinux"):
        KernelTypes()
