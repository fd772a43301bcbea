"""NVIDIA's own libraries, as tests/needs/parallel.sh fetches them."""

import pytest

from tests.support.jobs import CACHE

JUMPING_DRIVERS = ("470", "535", "550")  # their entry points end in a tail jump
DRIVERS = (*JUMPING_DRIVERS, "newest")
# As root, the driver makes its device files and tries to load its kernel module.
HARMLESS = ("setpriv", "--bounding-set=-mknod,-sys_module")


def libcuda(release="newest"):
    newest = release == "newest"
    return _fetched("compat/*/libcuda.so.1" if newest else f"debian/libcuda.so.{release}.*")


def libnccl():
    return _fetched("nccl-2.31.2/nvidia/nccl/lib/libnccl.so.2")


def _fetched(pattern):
    found = next(CACHE.glob(f"nvidia/{pattern}"), None)
    return found or pytest.skip(f"tests/needs/parallel.sh could not fetch {pattern}")
