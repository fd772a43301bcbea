"""The installed product, outside the checkout: as root, as an ordinary user and under sudo."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from futextrace.record.rights import yama_scope
from tests.support.bank import await_deadlock, bank_program, deadlocked_bank
from tests.support.cli import Report, report
from tests.support.installs import (
    AS_USER,
    USER,
    build_wheel,
    committed_copy,
    demo_report,
    install,
    run,
    with_mounts,
)

pytestmark = pytest.mark.live
HIDE_BCC = "mount -t tmpfs none /usr/lib/python3/dist-packages; mount -t tmpfs none /var/cache"


@pytest.fixture(scope="module")
def public():
    """Pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="futextrace-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def installed(public):
    sources = committed_copy(public / "sources")
    wheel = build_wheel(sources, public)
    shutil.rmtree(sources)
    return install(wheel, public / "venv")


@pytest.fixture
def home(public):
    """A folder that belongs to the ordinary user."""
    folder = Path(tempfile.mkdtemp(dir=public))
    os.chown(folder, USER.pw_uid, USER.pw_gid)
    return folder


@pytest.mark.ebpf
def test_the_wheel_runs_the_demo(installed, home):
    assert demo_report(installed, cwd=home)[0]["backend"] == "ebpf"


@pytest.mark.ebpf
def test_an_install_from_git_runs_the_demo(tmp_path):
    sources = committed_copy(tmp_path / "sources")
    command = install(f"git+file://{sources}", tmp_path / "venv")
    shutil.rmtree(sources)
    assert demo_report(command, cwd=tmp_path)[0]["backend"] == "ebpf"


def test_an_ordinary_user_falls_back_to_ptrace_with_one_line(installed, home):
    found, errors = demo_report(*AS_USER, installed, cwd=home)
    assert found["backend"] == "ptrace"
    notice, _ = errors.splitlines()
    assert "no history" in notice
    assert "sudo" in notice


def test_what_ebpf_lacks_is_named_with_its_remedy(installed, home):
    record = (installed, "record", "--backend", "ebpf", "--", "touch", "ran")
    for prefix, words in (AS_USER, "CAP_BPF"), (with_mounts(HIDE_BCC), "install python3-bpfcc"):
        result = run(*prefix, *record, cwd=home)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
        assert words in result.stderr
        assert words in run(*prefix, installed, "doctor", cwd=home).stdout
    assert not list(home.iterdir())


def test_without_libdw_the_remedy_is_given_and_the_rest_is_read(installed, home):
    hidden = with_mounts('for f in /usr/lib/*/libdw.so.1; do mount --bind /dev/null "$f"; done')
    doctor = run(*hidden, installed, "doctor", cwd=home)
    assert doctor.returncode == 0
    assert "\nok  stacks          read the Python frames" in doctor.stdout
    assert "\nno  libdw" in doctor.stdout
    assert "`sudo apt install libdw1`" in doctor.stdout
    result = run(*hidden, installed, "demo", "locks", "--backend", "ptrace", "--json", cwd=home)
    assert result.returncode == 0, result.stderr
    found = Report(json.loads(result.stdout))
    found.expect("deadlock", "deposit", "withdraw")
    assert any(".[libdw]" in spot for spot in found["blind_spots"])


def test_why_as_an_ordinary_user_with_no_bcc(jobs, installed, home):
    if yama_scope():
        pytest.skip("Yama forbids ordinary users to read running jobs here")
    job = jobs.start(*AS_USER, shutil.copy(bank_program(), home), "deadlock")
    job.tell()
    await_deadlock(job.pid)
    command = [*with_mounts(HIDE_BCC), *AS_USER, installed, "why", "-p", job.pid, "--json"]
    found = Report.of(run(*command, cwd=home))
    assert found.expect("deadlock", "deposit", "withdraw")["confidence"] == "proven"
    assert found["blind_spots"] == []


@pytest.mark.parametrize(
    ("prefix", "remedy"),
    [(AS_USER, "sudo"), (("setpriv", "--bounding-set=-sys_ptrace"), "--cap-add SYS_PTRACE")],
    ids=["another user", "root without the capability"],
)
def test_without_the_right_to_ptrace_procfs_is_still_reported(
    jobs, installed, home, prefix, remedy
):
    job = deadlocked_bank(jobs)
    command = [*prefix, installed, "why", "-p", job.pid, "--window", 1]
    result = run(*command, "--json", cwd=home)
    (spot,) = json.loads(result.stdout)["blind_spots"]
    assert (result.returncode, remedy in spot) == (1, True)
    assert "9 threads" in run(*command, "--verbose", cwd=home).stdout


@pytest.mark.ebpf
def test_report_needs_no_root_no_bcc_and_no_binaries(jobs, installed, home):
    program = shutil.copy(bank_program(), home)
    job = deadlocked_bank(jobs, program)
    record = ["record", "-p", job.pid, "--backend", "ebpf", "--kill", "-o", "job.ftx"]
    printed = Report.of(run(installed, *record, "--json", cwd=home))
    printed.expect("deadlock", "deposit", "withdraw")
    job.process.wait(60)
    os.unlink(program)
    os.chown(home / "job.ftx", USER.pw_uid, USER.pw_gid)
    command = [*with_mounts(HIDE_BCC), *AS_USER, installed, "report", "job.ftx", "--json"]
    assert Report.of(run(*command, cwd=home)) == printed


@pytest.fixture
def sudo(installed, tmp_path):
    """Real sudo, run by the user. Its rule and the user's extra group exist only for it."""
    rules = tmp_path / "sudoers.d"
    rules.mkdir()
    (rules / "test").write_text(
        f"Defaults !fqdn\n{USER.pw_name} ALL=(root) NOPASSWD: {installed}\n"
    )
    (rules / "test").chmod(0o440)
    groups = tmp_path / "group"
    groups.write_text(Path("/etc/group").read_text() + f"lab:x:54321:{USER.pw_name}\n")
    script = f"mount --bind {rules} /etc/sudoers.d; mount --bind {groups} /etc/group"
    return (*with_mounts(script), *AS_USER, "sudo", "--non-interactive", installed)


@pytest.mark.ebpf
def test_under_sudo_the_command_the_hook_and_the_trace_are_the_users(sudo, home):
    shutil.copy(bank_program(), home)
    script = 'id -u; id -G; echo "$USER $HOME"; exec ./bank deadlock </dev/null'
    flags = ["--backend", "ebpf", "--kill", "--on-hang", "touch hooked", "-o", "job.ftx"]
    result = run(*sudo, "record", *flags, "--", "sh", "-c", script, cwd=home)
    assert result.returncode == 3, result.stderr
    identity = [str(USER.pw_uid), f"{USER.pw_gid} 54321", f"{USER.pw_name} {USER.pw_dir}"]
    assert result.stdout.splitlines()[:3] == identity
    assert {(home / name).stat().st_uid for name in ("job.ftx", "hooked")} == {USER.pw_uid}
    report(home / "job.ftx").expect("deadlock", "deposit", "withdraw")


def test_under_sudo_the_trace_is_written_with_the_users_rights(sudo, home, public):
    result = run(*sudo, "record", "-o", public / "job.ftx", "--", "true", cwd=home)
    assert result.returncode == 1
    assert "Permission denied" in result.stderr
    assert not (public / "job.ftx").exists()
