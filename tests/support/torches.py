"""`python -m tests.support.torches [RELEASE...]` installs PyTorch under .cache, for slow tests."""

import subprocess
import sys

import pytest

from tests.support.jobs import CACHE

OWN = "2.13.0"  # the tests' own environment has it
# conda-forge's CPU builds. The wheels are built for CUDA, and take 5 GB each.
FOR_CPU = ("2.8.0", "2.9.1", "2.10.0")
WHEELS = ("2.5.1", "2.14.1")


def python_with_torch(release):
    if release == OWN:
        return sys.executable
    if not (_prefix(release) / "installed").exists():
        pytest.skip(f"first run, outside the tests' namespaces: python -m {__name__} {release}")
    return _prefix(release) / "bin" / "python"


def _prefix(release):
    return CACHE / "torch" / release


def _install(release):
    prefix = _prefix(release)
    if release in FOR_CPU:
        where = ("--root-prefix", CACHE / "mamba", "--prefix", prefix)
        source = ("--override-channels", "--channel", "conda-forge")
        packages = ("python=3.11", f"pytorch={release}=cpu_generic*")
        subprocess.run(("micromamba", "create", "-qy", *where, *source, *packages), check=True)
    else:
        subprocess.run((sys.executable, "-m", "venv", "--without-pip", prefix), check=True)
        pip = (sys.executable, "-m", "pip", "--python", prefix / "bin" / "python", "install")
        subprocess.run((*pip, "--quiet", "--no-compile", f"torch=={release}"), check=True)
        # Only what is used is compiled. A dump with stacks imports this.
        command = (prefix / "bin" / "python", "-I", "-c", "import torch._inductor")
        subprocess.run(command, check=True)
    (prefix / "installed").touch()


if __name__ == "__main__":
    for each in sys.argv[1:] or (*FOR_CPU, *WHEELS):
        if not (_prefix(each) / "installed").exists():
            _install(each)
