import pytest


@pytest.fixture
def own_pool(pool, device):
    """A pool on each device that runs abreast's own code."""
    if device.startswith("opencl"):
        pytest.skip("the vendor's compiler makes the code for this device")
    return pool
