import platform
import subprocess
import sys

import pytest

from futextrace.model.errors import ProbesUnavailable
from futextrace.model.events import LongWait
from futextrace.record.ebpf import btf, cache, compiler, layout, records, support
from futextrace.record.ebpf.probes import Probes
from futextrace.record.ebpf.stream import Stream
from futextrace.tracee import arch


def test_missing_bcc_gives_the_install_command_and_ignores_its_namesake(monkeypatch, tmp_path):
    (tmp_path / "bcc").mkdir()
    (tmp_path / "bcc/__init__.py").touch()
    monkeypatch.setattr(cache, "FOLDER", tmp_path / "cache")
    monkeypatch.setattr(compiler, "_SYSTEM_FOLDERS", ())
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert any("apt install python3-bpfcc" in p.remedy for p in support.problems())


@pytest.mark.ebpf
def test_a_compile_error_is_one_message(capfd):
    with pytest.raises(ProbesUnavailable, match=r"cannot compile condvar\.c: .*error: "):
        compiler.compile_source("condvar.c", {})
    assert capfd.readouterr() == ("", "")


def test_a_kernel_without_btf_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(btf, "PATH", str(tmp_path / "vmlinux"))
    assert any("CONFIG_DEBUG_INFO_BTF" in p.remedy for p in support.problems())
    with pytest.raises(ProbesUnavailable):
        Probes()


def test_a_kernel_without_a_member_is_refused_by_name():
    with pytest.raises(ProbesUnavailable, match=r"no task_struct\.__state"):
        layout.member_offsets(layout.current(), lambda struct: {})


def test_another_architecture_is_refused(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    monkeypatch.setattr(arch, "current", arch.current.__wrapped__)
    with pytest.raises(ProbesUnavailable, match="riscv64"):
        layout.current.__wrapped__()


@pytest.mark.ebpf
def test_missing_rights_are_named():
    script = "from futextrace.record.ebpf.support import problems; print(*problems())"
    command = ["setpriv", "--bounding-set=-bpf,-sys_admin", sys.executable, "-c", script]
    assert "needs CAP_BPF." in subprocess.check_output(command, text=True)


@pytest.mark.ebpf
def test_a_missing_sys_is_not_blamed_on_the_kernel():
    script = "from futextrace.record.ebpf.support import problems; print(*problems())"
    hidden = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none /sys; exec "$@"', "sh"]
    said = subprocess.check_output([*hidden, sys.executable, "-c", script], text=True)
    assert "mount -t sysfs" in said and "CONFIG_DEBUG_INFO_BTF" not in said


def test_a_big_job_stores_few_long_waits_and_prefers_the_longest():
    def long_wait(tid, ended, seconds):
        times = int((ended - seconds) * 1e9), int(ended * 1e9)
        header = records.HEADER.pack(records.LONG_WAIT, times[1], 1, tid)
        return header + records.WAIT.pack(*[0] * 7, *times, 0)

    stream = Stream(records.Decoder())
    for second in range(100, 160):
        for tid in range(1000):
            stream.add(long_wait(tid, second + tid / 1000, 0.1))
    assert 1000 < len(stream.events) < 2000
    stream.add(long_wait(5000, 160, 30))
    assert isinstance(stream.events[-1], LongWait) and stream.events[-1].tid == 5000
