import numpy as np
import pytest

from tests.classics.cases import CASES, program

each_classic = pytest.mark.parametrize("name", CASES)


def run(pool, name, **options):
    case = CASES[name]()
    report = pool.run(program()[name], *case.arguments, **case.sizes, **options)
    for position, expected in case.results.items():
        np.testing.assert_allclose(case.arguments[position] + 0, np.asarray(expected) + 0, rtol=0, atol=0.01)
    return report


def test_every_kernel_has_a_case():
    assert set(program()) == set(CASES)


@each_classic
def test_strategy(name):
    case = CASES[name]()
    assert program()[name].explain(*case.arguments, **case.sizes).strategy == case.strategy


@each_classic
def test_on_one_worker(pool, name):
    run(pool, name)


@each_classic
def test_in_chunks_on_two_workers(pair, name):
    case = CASES[name]()
    report = run(pair, name, max_chunk=int(np.prod(case.global_size)) // 7)
    chunks = sum(share.chunks for share in report.shares)
    assert chunks == 1 if case.strategy == "single" else chunks >= 7
