import functools
import math
import os

import pytest

import abreast
from abreast.plan.residency import balance


@functools.cache
def usable_devices():
    """Every device present, or those in ABREAST_TEST_DEVICES. Oclgrind is a simulator, too slow for most tests."""
    if named := os.environ.get("ABREAST_TEST_DEVICES"):
        return named.split(",")
    return [each.id for each in abreast.devices() if not each.problem and "oclgrind" not in each.name.lower()]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", usable_devices())


@pytest.fixture(scope="session")
def pools():
    """Gives the pool for some devices. Tests share it, so it must be left healthy."""
    started = {}

    def pool_of(*devices):
        if devices not in started:
            started[devices] = abreast.Pool(list(devices))
        return started[devices]

    yield pool_of
    for pool in started.values():
        pool.close()


@pytest.fixture
def pool(pools, device):
    """A pool of one worker, for each device."""
    return pools(device)


@pytest.fixture
def pair(pools, device):
    """A pool of two workers, for each device: one on it, and one on the cpu."""
    return pools(device, "cpu")


@pytest.fixture
def even_split(monkeypatch):
    """On a busy machine equal workers differ, and a new pool's split would follow them."""
    monkeypatch.setattr(balance, "_LEAST_LOSS_SECONDS", math.inf)


@pytest.fixture
def own_pool(pools, device):
    """A pool of one worker, for each device that runs abreast's own code and builtins."""
    if device.startswith("opencl"):
        pytest.skip("an OpenCL driver brings its own compiler and builtins")
    return pools(device)
