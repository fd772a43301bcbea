"""Real Apptainer, with an image that holds a C++ job, its libraries and a shell, and no Python."""

import os
import re
import shutil
import subprocess

import psutil
import pytest

from tests.support.bank import await_deadlock, bank_program
from tests.support.cli import Recorder, Report, report, why
from tests.support.installs import AS_USER, USER, demo_report, run
from tests.support.jobs import CACHE
from tests.support.roots import fetched

pytestmark = [pytest.mark.slow, pytest.mark.live]
# For root Apptainer asks for every capability, and this one is often withheld from a test machine.
EXEC = ("exec", "--drop-caps", "CAP_SYS_RESOURCE")
GLIBC = ("libpthread.so.0", "libdl.so.2", "libutil.so.1", "librt.so.1")  # what the job leaves out


@pytest.fixture(scope="module")
def apptainer(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    folder = fetched(CACHE / "apptainer/bin")
    return ("env", f"HOME={home}", f"PATH={folder}:/usr/bin:/usr/sbin", folder / "apptainer")


@pytest.fixture(scope="module")
def image(apptainer, tmp_path_factory):
    root = tmp_path_factory.mktemp("image") / "root"
    programs = {"app/bank": bank_program(), "bin/sh": "/bin/sh"}
    linked = subprocess.check_output(["ldd", *programs.values()], text=True)
    libraries = set(re.findall(r"(/\S+) \(0x", linked))
    libc = next(path for path in libraries if path.endswith("/libc.so.6"))
    libraries |= {libc.replace("libc.so.6", name) for name in GLIBC}
    for name, source in (programs | {path[1:]: path for path in libraries}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    built = run(*apptainer, "build", root.with_name("job.sif"), root)
    assert built.returncode == 0, built.stderr
    shutil.rmtree(root)
    return root.with_name("job.sif")


def bank_under(job):
    family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    (bank,) = [each for each in family if each.cmdline()[:1] == ["/app/bank"]]
    return bank.pid


@pytest.mark.parametrize("flags", [(), ("--containall",)], ids=["plain", "containall"])
def test_why_reads_a_job_from_the_host(jobs, apptainer, image, flags):
    job = jobs.start(*apptainer, *EXEC, *flags, image, "/app/bank", "deadlock")
    job.tell()
    await_deadlock(bank_under(job))
    assert why(job).expect("deadlock", "deposit", "withdraw")["confidence"] == "proven"


@pytest.mark.ebpf
def test_record_follows_a_job_from_the_host(jobs, apptainer, image):
    job = jobs.start(*apptainer, *EXEC, "--containall", image, "/app/bank", "deadlock")
    recorder = Recorder(jobs, "-p", job.pid, "--until-hang")
    job.tell()
    assert recorder.job.process.wait(120) == 3
    report(recorder.trace).expect("deadlock", "deposit", "withdraw")


@pytest.mark.ebpf
def test_the_bundle_bound_into_the_container(apptainer, image, bundle, tmp_path):
    mount = ("--bind", f"{bundle}:/tool:ro")
    command = (*apptainer, *EXEC, "--containall", *mount, image, "/tool/bin/futextrace")
    assert demo_report(*command, cwd=tmp_path)[0]["backend"] == "ebpf"
    job = ("sh", "-c", "exec /app/bank deadlock </dev/null")
    flags = ("--bind", f"{tmp_path}:/out", image, "/tool/bin/futextrace", "record", "--kill")
    result = run(*apptainer, *EXEC, *mount, *flags, "-o", "/out/job.ftx", "--", *job)
    assert result.returncode == 3, result.stderr
    assert (
        report(tmp_path / "job.ftx").expect("deadlock", "deposit", "withdraw")["confidence"]
        == "proven"
    )


def test_an_ordinary_user_s_container_from_outside_and_inside(jobs, image, bundle):
    """With --unsquash, since /dev/fuse is often closed to users."""
    if run(*AS_USER, "unshare", "--user", "test", "-x", CACHE / "apptainer", cwd="/").returncode:
        pytest.skip("an ordinary user cannot make a user namespace here, or reach the checkout")
    home, folder = bundle.with_name("home"), CACHE / "apptainer/bin"
    home.mkdir()
    os.chown(home, USER.pw_uid, USER.pw_gid)
    user = (*AS_USER, "env", f"HOME={home}", f"TMPDIR={home}", f"PATH={folder}:/usr/bin")
    flags = ("--unsquash", "--no-home", "--bind", f"{bundle}:/tool:ro", shutil.copy(image, home))
    container = (*user, folder / "apptainer", "exec", *flags)
    assert demo_report(*container, "/tool/bin/futextrace", cwd=home)[0]["backend"] == "ptrace"
    job = jobs.start(*container, "/app/bank", "deadlock", cwd=home)
    job.tell()
    await_deadlock(bank_under(job))
    found = Report.of(
        run(*user, bundle / "bin/futextrace", "why", "-p", job.pid, "--json", cwd=home)
    )
    assert found.expect("deadlock", "deposit", "withdraw")["confidence"] == "proven"
