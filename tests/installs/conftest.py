"""These tests run on what `./dev installs` has built and fetched."""

import platform
import subprocess
import tempfile
from pathlib import Path

import pytest

from futextrace import __version__
from tests.support.jobs import ROOT
from tests.support.roots import fetched


@pytest.fixture(scope="session")
def bundle():
    """The unpacked folder, where every user can run it."""
    archive = fetched(ROOT / f"dist/futextrace-{__version__}-{platform.machine()}.tar.gz")
    with tempfile.TemporaryDirectory(prefix="futextrace-test-") as name:
        Path(name).chmod(0o755)
        # --touch, as after a copy that keeps no times
        subprocess.run(["tar", "xf", archive, "--touch", "-C", name], check=True, timeout=240)
        (folder,) = Path(name).iterdir()
        yield folder
