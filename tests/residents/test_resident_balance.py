import pytest

from abreast.plan.residency.balance import Balance


def fractions_after(launches):
    """Each launch is the seconds that workers 0 and 1 would each take over the whole of it."""
    balance = Balance(lambda worker: 1)
    for seconds in launches:
        balance.observe({worker: (part, part * seconds[worker]) for worker, part in balance.split((0, 1))}, 1 << 20)
    return dict(balance.split((0, 1)))


def test_the_split_follows_the_speeds():
    assert fractions_after([(0.03, 0.01)] * 100) == pytest.approx({0: 0.25, 1: 0.75})
    assert fractions_after([(0.01, 0.01)] * 1000 + [(0.01, 0.03)] * 100) == pytest.approx({0: 0.75, 1: 0.25})


def test_noise_and_single_stalls_move_nothing():
    assert fractions_after([(0.0105, 0.01)] * 1000) == {0: 0.5, 1: 0.5}
    assert fractions_after([(2, 0.001), *[(0.001, 0.001)] * 2000] * 3) == {0: 0.5, 1: 0.5}


def test_a_worker_that_would_do_next_to_nothing_is_left_out():
    assert fractions_after([(1, 0.01)] * 10) == {1: 1}
