"""The ways to install with pip that tests/cli/test_installed.py leaves out."""

import sys

import pytest

from tests.support import pythons
from tests.support.installs import (
    SYSTEM_PYTHON,
    build_wheel,
    committed_copy,
    demo_report,
    install,
    run,
)
from tests.support.jobs import CACHE
from tests.support.roots import DEBIAN, fetched, inside

pytestmark = [pytest.mark.slow, pytest.mark.ebpf]
WHEELS, INSTALLERS = CACHE / "wheels", CACHE / "installers"
OFFLINE = ("PIP_NO_INDEX=1", f"PIP_FIND_LINKS={WHEELS}", "PIP_CONFIG_FILE=/dev/null")


def succeed(*command, cwd=None):
    result = run(*command, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def expect_working(*command):
    doctor = succeed(*command, "doctor")
    for check in ("stacks", "libdw", "eBPF probes"):
        assert f"\nok  {check}" in doctor, doctor
    assert demo_report(*command, cwd="/")[0]["backend"] == "ebpf"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    fetched(INSTALLERS)
    return committed_copy(tmp_path_factory.mktemp("pip") / "sources")


@pytest.fixture(scope="module")
def wheel(sources, tmp_path_factory):
    return build_wheel(sources, tmp_path_factory.mktemp("wheel"))


def test_an_sdist(sources, tmp_path):
    succeed("env", *OFFLINE, sys.executable, "-m", "build", "--sdist", "-o", tmp_path, sources)
    (sdist,) = tmp_path.glob("*.tar.gz")
    expect_working(install(sdist, tmp_path / "venv"))


def test_pipx(wheel, tmp_path):
    places = (f"HOME={tmp_path}", f"PIPX_BIN_DIR={tmp_path}/bin", f"PYTHONPATH={INSTALLERS}")
    succeed(
        "env", *OFFLINE, *places, SYSTEM_PYTHON, "-m", "pipx", "install", "--backend", "pip", wheel
    )
    expect_working(tmp_path / "bin/futextrace")


def test_uv(sources, tmp_path):
    uv = ("env", f"HOME={tmp_path}", f"UV_TOOL_BIN_DIR={tmp_path}/bin", INSTALLERS / "bin/uv")
    offline = ("--offline", "--no-index", "--find-links", WHEELS, "--python", SYSTEM_PYTHON)
    succeed(*uv, "tool", "install", *offline, sources)
    expect_working(tmp_path / "bin/futextrace")


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13", "3.14", "3.15"])
def test_each_python(wheel, tmp_path, monkeypatch, version):
    """From 3.13 on they are conda-forge's, which lack os.memfd_create."""
    # The pip that came with the tests' own Python does not run on 3.15.
    monkeypatch.setenv("PYTHONPATH", str(max(WHEELS.glob("pip-*.whl"))))
    command = install(wheel, tmp_path / "venv", pythons.python(version))
    expect_working(command)
    script = """
import os, pkgutil, futextrace
for module in pkgutil.walk_packages(futextrace.__path__, "futextrace."):
    if "__main__" not in module.name and ".demos." not in module.name:
        __import__(module.name)
from futextrace.tracee import images, live
process = live.live_process(os.getpid())
process.refresh()
vdso = next(mapping for mapping in process.mappings if mapping.path == "[vdso]")
print(os.pread(images.copy_image(process, vdso), 3, 1).decode())
"""
    assert succeed(command.with_name("python"), "-Ic", script) == "ELF\n"


@pytest.mark.parametrize("release", DEBIAN)
def test_on_another_debian_with_its_own_bcc(wheel, tmp_path, release):
    """Debian 11's Python is 3.9, too old. Neither root has libdw, so the extra gives it."""
    conda = fetched(CACHE / "pythons/3.13")
    binds = {"/wheels": WHEELS, "/dist": wheel.parent, "/conda": conda}
    chroot = inside(tmp_path, DEBIAN[release], binds)
    python = "/conda/bin/python" if release == 11 else "/usr/bin/python3"
    succeed(*chroot, python, "-m", "venv", "--without-pip", "/tmp/venv")
    pip = ("/tmp/venv/bin/python", "/conda/lib/python3.13/site-packages/pip/__pip-runner__.py")
    offline = ("--no-compile", "--no-index", "--find-links", "/wheels")
    succeed(*chroot, *pip, "install", *offline, f"/dist/{wheel.name}[libdw]")
    assert not list(tmp_path.rglob("job-*.json")), "BCC would have nothing to compile"
    expect_working(*chroot, "/tmp/venv/bin/futextrace")
