"""The ways that bytes take to a GPU, with no GPU: the runtime is told that the cpu back end drives one."""

import numpy as np
import pytest
from msgspec.structs import replace
from runtime_kernels import CASES, integers, program

import abreast
from abreast.runtime import discovery


@pytest.fixture(scope="module", params=[1, 2])
def gpus(request):
    as_gpu = replace(discovery._cpu(), kind="gpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(discovery, "_cpu", lambda: as_gpu)
        pool = abreast.Pool(["cpu"] * request.param)
    with pool:
        yield pool


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("items", [5_003, 3_000_017])
def test_every_kind_of_array_gives_the_same_answer(gpus, case, items):
    for keep in np.copy, abreast.share, gpus.put:
        kernel, arguments, output, expected = CASES[case](keep, items)
        assert not gpus.run(kernel, *arguments, global_size=items).incidents
        np.testing.assert_array_equal(output.get() if isinstance(output, abreast.Resident) else output, expected)


def test_a_scattered_read_goes_through_a_buffer(gpus):
    side = 1024
    x, y = integers(side * side).reshape(side, side), np.zeros((side, side), np.int32)
    report = gpus.run(program.transpose, x, y, side, side, global_size=(side, side))
    np.testing.assert_array_equal(y, x.T)
    assert {"upload", "download"} & {span.activity for share in report.shares for span in share.spans}


def test_residents_change_hands_launch_after_launch(gpus):
    side = 600
    plate = integers(side * side).reshape(side, side)
    x, y = gpus.put(plate), gpus.empty(plate.shape, plate.dtype)
    for _ in range(25):
        gpus.submit(program.transpose, x, y, side, side, global_size=(side, side))
        gpus.submit(program.twice, y, x, global_size=plate.size)
        plate = 2 * plate.T + 1
    np.testing.assert_array_equal(x.get(), plate)
