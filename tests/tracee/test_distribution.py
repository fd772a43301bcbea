import platform

import pytest

from futextrace.tracee.distribution import install_advice


@pytest.mark.parametrize(
    ("release", "bcc", "libdw"),
    [
        ("ID=debian", "apt install python3-bpfcc", "apt install libdw1"),
        ("ID=ubuntu\nID_LIKE=debian", "apt install python3-bpfcc", "apt install libdw1"),
        ('ID="rocky"\nID_LIKE="rhel centos fedora"', "dnf install python3-bcc", "elfutils-libs"),
        ('ID="sles"\nID_LIKE="suse"', "zypper install python3-bcc", "zypper install libdw1"),
        ("ID=nixos", "distribution's package of BCC", "distribution's package of libdw"),
        (None, "distribution's package of BCC", "distribution's package of libdw"),
    ],
)
def test_the_advice_is_for_the_distribution(monkeypatch, tmp_path, release, bcc, libdw):
    if release:
        (tmp_path / "os-release").write_text(release)
    monkeypatch.setattr(platform, "_os_release_candidates", [f"{tmp_path}/os-release"])
    monkeypatch.setattr(platform, "_os_release_cache", None)
    assert bcc in install_advice("BCC")
    assert libdw in install_advice("libdw")
