import pytest


@pytest.fixture
def own_pool(pools, device):
    """A pool for each device that runs abreast's library."""
    if device.startswith("opencl"):
        pytest.skip("an OpenCL driver brings its own builtins")
    return pools(device)
