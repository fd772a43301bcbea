import os
import signal

import pytest

from tests.support.jobs import Jobs


def pytest_configure():
    # Under nohup or in the background these are ignored, and the jobs would inherit that.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("ebpf") or "jobs" in item.fixturenames:
            item.add_marker(pytest.mark.live)


def pytest_runtest_setup(item):
    if item.get_closest_marker("live") and not os.environ.get("FUTEXTRACE_ISOLATED"):
        pytest.fail("live tests need their own namespaces: use ./dev pytest", pytrace=False)
    if item.get_closest_marker("ebpf") and not os.path.exists("/sys/kernel/btf/vmlinux"):
        reason = "this kernel has no BTF, so the probes cannot load"
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


@pytest.fixture
def jobs(tmp_path):
    """Starts programs, and ends them and their descendants after the test."""
    started = Jobs(tmp_path)
    yield started
    started.end_all()
