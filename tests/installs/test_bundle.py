"""The bundle, on machines that have nothing else."""

import re
import shutil

import pytest

from tests.support.installs import AS_USER, CLEAN, demo_report, run
from tests.support.roots import DEBIAN, GLIBC_ALONE, inside

pytestmark = [pytest.mark.slow, pytest.mark.live]
PLACE = "/shared/my tools/größe"


@pytest.mark.ebpf
@pytest.mark.parametrize(
    "user_space", [GLIBC_ALONE, *DEBIAN.values()], ids=["glibc 2.28", "Debian 11", "Debian 13"]
)
def test_read_only_in_another_user_space_it_records_with_ebpf(bundle, tmp_path, user_space):
    command = (*inside(tmp_path, user_space, {PLACE: bundle}), f"{PLACE}/bin/futextrace")
    doctor = run(*command, "doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    assert re.findall(r"^no  (\w+)", doctor.stdout, re.MULTILINE) == ["sudo"], doctor.stdout
    assert f"ln -s '{PLACE}/bin/futextrace'" in doctor.stdout
    assert demo_report(*command)[0]["backend"] == "ebpf"


def test_every_module_and_both_demanglers_load_on_glibc_alone(bundle, tmp_path):
    script = """
import pkgutil, futextrace, pynvml, prometheus_client, ClusterShell.Task
for module in pkgutil.walk_packages(futextrace.__path__, "futextrace."):
    if "__main__" not in module.name and ".demos." not in module.name:
        __import__(module.name)
from futextrace.tracee.sandbox import demangle
print(demangle("_ZN4bank7depositEv"), demangle("_RNvCs1234_4bank8withdraw"))
"""
    chroot = inside(tmp_path, GLIBC_ALONE, {PLACE: bundle})
    result = run(*chroot, f"{PLACE}/libexec/python3", "-Ivc", script)
    assert result.returncode == 0, re.sub(r"(?m)^(#|import) .*\n", "", result.stderr)
    assert re.fullmatch(r"bank::deposit\(\) bank(\[\w+\])?::withdraw\n", result.stdout)
    assert "code object from" in result.stderr
    assert not re.findall(r"code object from .*\.py$", result.stderr, re.MULTILINE), "no bytecode"


def test_an_ordinary_user_runs_it_through_a_link(bundle):
    link = bundle.with_name("link")
    link.symlink_to(bundle / "bin/futextrace")
    assert demo_report(*AS_USER, link, cwd="/")[0]["backend"] == "ptrace"


def test_the_job_s_environment_neither_breaks_it_nor_is_changed(bundle, tmp_path):
    for name in ("json.py", "libdw.so.1", "libffi.so.8", "libz.so.1"):
        (tmp_path / name).write_text("broken!")
    added = dict.fromkeys(("PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH"), tmp_path)
    added |= dict.fromkeys(("PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__"), "/usr/bin/python3")
    prefix = ("env", *(f"{name}={value}" for name, value in added.items()))
    command = (*prefix, bundle / "bin/futextrace")
    assert "\nok  libdw" in run(*command, "doctor", cwd=tmp_path).stdout
    result = run(*command, "record", "--backend", "ptrace", "--", "env", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    variables = set(re.findall(r"^\w+=.*", result.stdout, re.MULTILINE))
    assert variables == {f"{name}={value}" for name, value in (CLEAN | added).items()}


def test_it_looks_for_nothing_in_a_folder_that_others_could_make(bundle):
    assert run("grep", "-rl", "futextrace-bundle-", bundle).stdout == ""
    script = "import ssl; paths = ssl.get_default_verify_paths(); print(paths.openssl_cafile)"
    assert run(bundle / "libexec/python3", "-Ic", script).stdout.startswith("/dev/null/")


def test_a_library_in_a_folder_above_it_is_not_taken_for_its_own(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/python313.zip").touch()
    result = run(copy / "libexec/python3", "-Ic", "import sys; print(sys.prefix)")
    assert result.stdout == f"{copy}\n", result.stderr


def test_the_launcher_copied_alone_says_what_is_missing(bundle, tmp_path):
    result = run(shutil.copy(bundle / "bin/futextrace", tmp_path), "doctor")
    assert (result.returncode, "Copy the whole folder" in result.stderr) == (1, True)


def test_it_carries_its_components_licences(bundle):
    listed = re.findall(
        r"^\| (\S+) \| \d", (bundle / "licences/README.md").read_text(), re.MULTILINE
    )
    assert {"python", "elfutils", "libstdcxx", "musl", "openssl", "futextrace"} <= set(listed)
    wheels = {path.name.split("-")[0] for path in bundle.rglob("*.dist-info")}
    assert wheels <= {name.lower().replace("-", "_") for name in listed}
    for name in listed:
        texts = [
            path.read_text(errors="replace") for path in (bundle / "licences" / name).iterdir()
        ]
        assert re.search("(?i)copyright|licen[sc]e", "".join(texts)), name
