import json
import subprocess
import sys

import footprint_fuzz
import pytest


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("0 16 20", {"split", "merge", "single", "refused"}), ("40 4 8 cpu,cpu", {"split, and on the pool"})],
)
def test_plans_hold_for_random_kernels(arguments, expected):
    # In a process of its own, since it loads a driver.
    done = subprocess.run([sys.executable, footprint_fuzz.__file__, *arguments.split()], capture_output=True, text=True)
    if done.returncode == footprint_fuzz.NO_POCL:
        pytest.skip("PoCL is not installed")
    assert done.returncode == 0, done.stdout + done.stderr
    assert expected <= set(json.loads(done.stdout))
