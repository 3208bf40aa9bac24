"""A seeded sample of piglit's OpenCL tests. `make conformance` runs them all."""

import random

import pytest

from conformance import package, runner

FILES = 16


@pytest.fixture(scope="module")
def folder():
    try:
        return package.fetch()
    except package.Unavailable as reason:
        pytest.skip(str(reason))


def test_a_sample_passes(own_pool, folder):
    files = random.Random(1).sample(package.files(folder), FILES)
    results = [result for file in files for result in runner.run_file(own_pool, folder, file)]
    assert [result for result in results if result.status == "failed"] == []
    assert sum(result.status == "passed" for result in results) > FILES


@pytest.mark.parametrize(
    ("expected", "status"),
    [
        ("float[2] 1 nan", "passed"),
        ("float[2] 1.0000002 nan tolerance 2 ulp", "passed"),
        ("float[2] 1.0000004 nan tolerance 2 ulp", "failed"),
        ("float[2] 1 1 tolerance 9", "failed"),
        ("float[2] nan nan tolerance 9", "failed"),
        ("float[3] 1 nan 0", "failed"),
    ],
)
def test_the_runner_tells_right_from_wrong(pools, tmp_path, expected, status):
    (tmp_path / "own.cl").write_text(f"""/*!
        [config]
        [test]
        kernel_name: k
        arg_out: 0 buffer {expected}
        !*/
        kernel void k(global float *out) {{ out[0] = 1, out[1] = NAN; }}""")
    assert [result.status for result in runner.run_file(pools("cpu"), tmp_path, "own.cl")] == [status]
